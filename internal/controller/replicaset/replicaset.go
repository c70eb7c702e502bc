// Package replicaset keeps the number of pods that each ReplicaSet asks for.
//
// A status is counted after the pass's creations and deletions have returned. So once
// observedGeneration is current, nothing is in flight for an earlier spec: the Deployment
// controller's bounds rest on that.
package replicaset

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"mini/internal/batch"
	"mini/internal/client"
	"mini/internal/controller/claim"
	"mini/internal/podstate"
	"mini/internal/reconcile"
)

const workers = 16

type controller struct {
	sets     client.Resource[*appsv1.ReplicaSet]
	pods     client.Resource[*corev1.Pod]
	relation claim.Relation[*appsv1.ReplicaSet, *corev1.Pod]
	events   *client.Recorder
}

// New gives the ReplicaSet loop.
func New(c client.Interface) reconcile.Runner {
	r := &controller{sets: client.ReplicaSets(c), pods: client.Pods(c), events: client.NewRecorder(c, "replicaset-controller", "")}
	r.relation = claim.Relation[*appsv1.ReplicaSet, *corev1.Pod]{
		Kind: appsv1.SchemeGroupVersion.WithKind("ReplicaSet"), Owners: r.sets, Dependents: r.pods,
		Selector:  func(rs *appsv1.ReplicaSet) *metav1.LabelSelector { return rs.Spec.Selector },
		Adoptable: podstate.Live,
	}
	return &reconcile.Loop[reconcile.Key]{
		Sources:   []reconcile.Source[reconcile.Key]{reconcile.Each(r.sets, client.Selector{}), r.relation.Source()},
		Reconcile: r.reconcile,
		Workers:   workers,
	}
}

func (c *controller) reconcile(ctx context.Context, key reconcile.Key) (time.Duration, error) {
	rs, err := c.sets.Get(ctx, key.Namespace, key.Name)
	if err != nil {
		return 0, client.IgnoreNotFound(err)
	}
	pods, err := c.relation.Claim(ctx, rs)
	if err != nil {
		return 0, err
	}

	step := decide(rs, pods, time.Now())
	var failed failure
	switch {
	case step.create > 0:
		failed = failure{reasonFailedCreate, c.create(ctx, rs, step.create)}
	case step.remove > 0:
		failed = failure{reasonFailedDelete, c.remove(ctx, rs, pods, step.remove)}
	}
	if step.create+step.remove > 0 {
		if pods, err = c.relation.Claim(ctx, rs); err != nil {
			return 0, batch.Worse(failed.err, err)
		}
	}

	status, again := statusOf(rs, pods, failed, time.Now())
	if !equality.Semantic.DeepEqual(&status, &rs.Status) {
		updated := *rs
		updated.Status = status
		_, err = c.sets.UpdateStatus(ctx, &updated)
	}
	return sooner(again, step.wait), batch.Worse(failed.err, client.IgnoreNotFound(err))
}

func (c *controller) create(ctx context.Context, rs *appsv1.ReplicaSet, count int) error {
	prefix := rs.Name + "-"
	template := &rs.Spec.Template
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: rs.Namespace, GenerateName: prefix[:min(len(prefix), validation.DNS1123SubdomainMaxLength)],
			Labels: template.Labels, Annotations: template.Annotations, Finalizers: template.Finalizers,
			OwnerReferences: []metav1.OwnerReference{c.relation.Reference(rs)},
		},
		Spec: template.Spec,
	}
	err := batch.Growing(slices.Repeat([]*corev1.Pod{pod}, count), func(pod *corev1.Pod) error {
		created, err := c.pods.Create(ctx, pod)
		if err == nil {
			c.events.Normal(ctx, rs, "SuccessfulCreate", "Created pod: %s", created.Name)
		}
		return err
	})
	if err == nil || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil
	}
	// Without the random name a lasting refusal reads the same each time, and is counted as one.
	if refusal, is := errors.AsType[*apierrors.StatusError](err); is && refusal.ErrStatus.Details != nil && !apierrors.IsNotFound(err) {
		err = errors.New(strings.Replace(err.Error(), strconv.Quote(refusal.ErrStatus.Details.Name), strconv.Quote(pod.GenerateName), 1))
	}
	c.events.Warning(ctx, rs, reasonFailedCreate, "Error creating: %v", err)
	return err
}

func (c *controller) remove(ctx context.Context, rs *appsv1.ReplicaSet, pods []*corev1.Pod, count int) error {
	cousins, err := c.cousins(ctx, rs)
	if err != nil {
		return err
	}
	err = batch.Growing(victims(pods, cousins, rs.Spec.MinReadySeconds, time.Now())[:count], func(pod *corev1.Pod) error {
		err := c.pods.Delete(ctx, pod.Namespace, pod.Name, client.Only(pod))
		if err == nil {
			c.events.Normal(ctx, rs, "SuccessfulDelete", "Deleted pod: %s", pod.Name)
		}
		if apierrors.IsConflict(err) {
			return nil // The name has passed to another pod.
		}
		return client.IgnoreNotFound(err)
	})
	if err != nil {
		c.events.Warning(ctx, rs, reasonFailedDelete, "Error deleting: %v", err)
	}
	return err
}

// cousins gives the pods of the other ReplicaSets that have the same controller.
func (c *controller) cousins(ctx context.Context, rs *appsv1.ReplicaSet) ([]*corev1.Pod, error) {
	parent := metav1.GetControllerOfNoCopy(rs)
	if parent == nil {
		return nil, nil
	}
	siblings, err := c.sets.List(ctx, client.Selector{Namespace: rs.Namespace, Owner: parent.UID})
	if err != nil {
		return nil, err
	}
	var all []*corev1.Pod
	for _, sibling := range siblings {
		if sibling.UID == rs.UID {
			continue
		}
		pods, err := c.pods.List(ctx, client.Selector{Namespace: rs.Namespace, Owner: sibling.UID})
		if err != nil {
			return nil, err
		}
		all = append(all, pods...)
	}
	return all, nil
}
