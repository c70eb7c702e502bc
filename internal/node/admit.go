package node

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/node/eviction"
	"mini/internal/node/lifecycle"
	"mini/internal/node/podconfig"
	"mini/internal/pause"
)

// preemptionGrace is the most that a pod gets to stop in while a critical one waits.
const preemptionGrace = 30 * time.Second

// admit checks a new pod against the node, once.
func (w *worker) admit(ctx context.Context) error {
	a := w.agent
	a.mu.Lock()
	w.admitted = w.admitted || w.sandbox.ID != ""
	settled := w.admitted
	a.mu.Unlock()
	if settled || w.state.Failure != nil || w.state.Finished() || w.pod.DeletionTimestamp != nil {
		return nil
	}
	// Read now, so that the labels are no older than those that the scheduler saw.
	callCtx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	node, err := a.self(callCtx)
	if apierrors.IsNotFound(err) {
		node, err = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: a.config.Name}}, nil
	}
	if err != nil {
		return fmt.Errorf("admit the pod: %w", err)
	}
	current := *node
	current.Status.Capacity, current.Status.Allocatable = a.capacityOf(node)
	if a.registered.Load() == nil {
		current.Labels = merged(node.Labels, a.labels())
	}

	victims := w.takePlace(&current)
	request(a.resources.checks)
	for _, victim := range victims {
		a.fail(victim.UID, lifecycle.Failure{Reason: "Preempting", Message: "Preempted in order to admit critical pod", Disruption: true}, preemptionGrace)
	}
	// The pod starts when they have gone, or should have.
	deadline := time.Now().Add(preemptionGrace + minGrace)
	for _, victim := range victims {
		for a.hasSandbox(victim.UID) && time.Now().Before(deadline) && pause.For(ctx, 50*time.Millisecond) {
		}
	}
	return ctx.Err()
}

// takePlace admits or rejects the pod, and names those that must go for it.
func (w *worker) takePlace(node *corev1.Node) (victims []*corev1.Pod) {
	a := w.agent
	a.mu.Lock()
	defer a.mu.Unlock()
	var others []*corev1.Pod
	for _, other := range a.workers {
		// As the scheduler counts, or its choices would be refused here.
		if other.admitted && other.wanted != nil && !lifecycle.Terminal(other.wanted.Status.Phase) {
			others = append(others, other.wanted)
		}
	}
	reason, message := podconfig.Admit(w.pod, node, others)
	if refusal := a.resources.pressure.Load().Refusal(w.pod); refusal != "" {
		reason, message = lifecycle.ReasonEvicted, refusal
	} else if reason != "" {
		victims = eviction.Preempt(w.pod, others, func(beside []*corev1.Pod) bool {
			reason, _ := podconfig.Admit(w.pod, node, beside)
			return reason == ""
		})
	}
	if w.admitted = reason == "" || len(victims) > 0; !w.admitted {
		w.state.Failure = &lifecycle.Failure{Reason: reason, Message: "Pod was rejected: " + message, Rejected: true}
		w.about(nil).warn(reason, "%s", message)
	}
	return victims
}
