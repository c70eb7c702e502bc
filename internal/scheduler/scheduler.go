// Package scheduler assigns pods to nodes: filter, score, bind.
//
// Pods are placed one at a time, each counted on its node before the next is looked at, and are
// then bound together. So no node is overcommitted, and the bindings share commits.
package scheduler

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/batch"
	"mini/internal/client"
	"mini/internal/podstate"
	"mini/internal/reconcile"
)

const (
	// roundSize is how many pods are placed before they are bound.
	roundSize = 128
	// queueKey is the loop's only key: the order among pods matters, so they are taken together.
	queueKey = "pending pods"
)

type scheduler struct {
	client  client.Interface
	events  *client.Recorder
	profile profile

	mu    sync.Mutex
	state *state
}

// New gives the scheduler.
func New(c client.Interface) reconcile.Runner { return newLoop(c, defaultProfile()) }

func newLoop(c client.Interface, p profile) reconcile.Runner {
	s := &scheduler{client: c, events: client.NewRecorder(c, corev1.DefaultSchedulerName, ""), profile: p, state: newState()}
	return &reconcile.Loop[string]{
		Sources:   []reconcile.Source[string]{follow(s, client.Nodes(c), s.state.nodeChanged), follow(s, client.Pods(c), s.state.podChanged)},
		Reconcile: s.reconcile,
	}
}

// follow feeds the changes of one kind into the state.
func follow[T client.Object](s *scheduler, r client.Resource[T], apply func(old, obj T) (work bool)) reconcile.Source[string] {
	return reconcile.Watch(r, client.Selector{}, func(_ context.Context, old, obj T, add func(string)) {
		s.locked(func() {
			if apply(old, obj) {
				add(queueKey)
			}
		})
	})
}

func (s *scheduler) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

// decision is the outcome for one pod: a node, or else the reason why there is none.
type decision struct {
	pod           *corev1.Pod
	node, refusal string
}

func (s *scheduler) reconcile(ctx context.Context, _ string) (time.Duration, error) {
	var due []*corev1.Pod
	s.locked(func() { due = s.state.duePods() })
	var worst error
	for round := range slices.Chunk(due, roundSize) {
		var decisions []decision
		for _, pod := range round {
			// A pod that fails here stays due, and does not hold up the others.
			worst = batch.Worse(worst, reconcile.Recovering(func() error {
				d, err := s.decide(ctx, pod)
				if d != nil {
					decisions = append(decisions, *d)
				}
				return err
			}))
		}
		worst = batch.Worse(worst, batch.Each(decisions, func(d decision) error { return s.carryOut(ctx, d) }))
	}
	return 0, worst
}

// decide gives nil for a pod that needs no decision now.
func (s *scheduler) decide(ctx context.Context, pod *corev1.Pod) (*decision, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if pod = s.state.due[pod.UID]; pod == nil {
		return nil, nil
	}
	c := newCandidate(pod)
	node, refusal := s.profile.place(c, s.state.nodes, rand.IntN)
	if node == nil {
		s.state.park(pod)
		return &decision{pod: pod, refusal: refusal}, nil
	}
	// Nodes and pods come through separate watches, so a pod can overtake a cordon that was
	// written before it. It then stays due, and the node's change wakes the loop.
	current, err := client.Nodes(s.client).Get(ctx, "", node.Name)
	if err != nil || !sameOffer(current, node.Node) {
		return nil, client.IgnoreNotFound(err)
	}
	s.state.reserve(c, node.Name)
	return &decision{pod: pod, node: node.Name}, nil
}

func (s *scheduler) carryOut(ctx context.Context, d decision) error {
	done := false
	defer func() {
		if !done {
			s.locked(func() { s.state.retry(d.pod.UID) })
		}
	}()
	write := s.bind
	if d.node == "" {
		write = s.explain
	}
	err := write(ctx, d)
	done = err == nil
	if apierrors.IsNotFound(err) {
		// The pod is gone. As a conflict this is not reported, yet brings a pass for the room it leaves.
		return apierrors.NewConflict(corev1.Resource("pods"), d.pod.Name, err)
	}
	return err
}

func (s *scheduler) bind(ctx context.Context, d decision) error {
	err := s.client.Bind(ctx, &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Namespace: d.pod.Namespace, Name: d.pod.Name, UID: d.pod.UID},
		Target:     corev1.ObjectReference{Kind: "Node", Name: d.node},
	})
	switch {
	case err == nil:
		s.events.Normal(ctx, d.pod, "Scheduled", "Successfully assigned %s/%s to %s", d.pod.Namespace, d.pod.Name, d.node)
	case !apierrors.IsNotFound(err) && !apierrors.IsConflict(err):
		s.events.Warning(ctx, d.pod, "FailedScheduling", "Binding rejected: %v", err)
	}
	return err
}

func (s *scheduler) explain(ctx context.Context, d decision) error {
	s.events.Warning(ctx, d.pod, "FailedScheduling", "%s", d.refusal)
	_, err := client.Pods(s.client).Modify(ctx, d.pod, "status", func(pod *corev1.Pod) {
		if pod.Spec.NodeName != "" {
			return
		}
		c := podstate.Condition(pod, corev1.PodScheduled)
		if c == nil {
			pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: corev1.PodScheduled})
			c = podstate.Condition(pod, corev1.PodScheduled)
		}
		if c.Status != corev1.ConditionFalse {
			c.Status, c.LastTransitionTime = corev1.ConditionFalse, metav1.Now()
		}
		c.Reason, c.Message, c.ObservedGeneration = corev1.PodReasonUnschedulable, d.refusal, d.pod.Generation
	})
	return err
}
