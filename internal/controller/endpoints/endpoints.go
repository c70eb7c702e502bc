// Package endpoints says where each Service leads. A Service with a selector gets EndpointSlices
// and an Endpoints object from its pods. One without gets slices that mirror the user's Endpoints.
//
// One loop does all three, so that the pods are read once, the writes share a commit, and a
// Service that gains or loses its selector has no two loops working against each other.
package endpoints

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"mini/internal/batch"
	"mini/internal/client"
	"mini/internal/reconcile"
)

// The managers have Kubernetes' names, by which tools know them.
const (
	podManager    = "endpointslice-controller.k8s.io"
	mirrorManager = "endpointslicemirroring-controller.k8s.io"
	// workers lets the Services of one pod, or of one lost node, share commits.
	workers = 64
)

type controller struct {
	services  client.Resource[*corev1.Service]
	endpoints client.Resource[*client.LegacyEndpoints]
	slices    client.Resource[*discoveryv1.EndpointSlice]
	pods      client.Resource[*corev1.Pod]
	nodes     client.Resource[*corev1.Node]
	index     *selectorIndex
	// abandoned holds, by Key, the UID of Endpoints whose Service was seen to go.
	abandoned sync.Map
	rests     rests
}

// New gives the loop.
func New(api client.Interface) reconcile.Runner {
	c := &controller{
		services: client.Services(api), endpoints: client.Endpoints(api), slices: client.EndpointSlices(api),
		pods: client.Pods(api), nodes: client.Nodes(api), index: newSelectorIndex(), rests: rests{of: map[reconcile.Key]*rest{}},
	}
	return &reconcile.Loop[reconcile.Key]{
		Workers: workers,
		Sources: []reconcile.Source[reconcile.Key]{
			reconcile.Watch(c.services, client.Selector{}, c.serviceChanged),
			reconcile.Watch(c.pods, client.Selector{}, c.podChanged),
			reconcile.Watch(c.nodes, client.Selector{}, c.nodeChanged),
			reconcile.Watch(c.slices, client.Selector{}, c.sliceChanged),
			reconcile.Each(c.endpoints, client.Selector{}),
		},
		Reconcile: c.reconcile,
	}
}

// step is one write.
type step func(context.Context) error

func (c *controller) reconcile(ctx context.Context, key reconcile.Key) (_ time.Duration, err error) {
	service, err := c.services.Get(ctx, key.Namespace, key.Name)
	if client.IgnoreNotFound(err) != nil {
		return 0, err
	}
	legacy, err := c.endpoints.Get(ctx, key.Namespace, key.Name)
	if client.IgnoreNotFound(err) != nil {
		return 0, err
	}
	if left := c.rests.begin(key, addressesIn(legacy)); left > 0 {
		return left, nil
	}
	defer func() {
		// What has not been written may be a loss.
		if err != nil {
			c.rests.end(key)
		}
	}()

	var want wantedSlices
	var steps []step
	switch {
	case selects(service):
		pods, err := c.pods.List(ctx, client.Selector{Namespace: service.Namespace, Labels: labels.SelectorFromValidatedSet(service.Spec.Selector)})
		if err != nil {
			return 0, err
		}
		members, err := c.members(ctx, service, pods)
		if err != nil {
			return 0, err
		}
		c.rests.await(key, awaited(service, pods))
		want, steps = slicesOfPods(service, members), c.keepLegacy(service, members, legacy)
	case legacy == nil:
	case service == nil || service.Spec.Type == corev1.ServiceTypeExternalName:
		// Endpoints that a user has made ahead of their Service stay.
		if uid, _ := c.abandoned.Load(key); legacy.Labels[legacyManagerLabel] == legacyManager || service == nil && uid == legacy.UID {
			steps = append(steps, remove(c.endpoints, legacy))
		}
	case mirrored(legacy):
		want = slicesOfEndpoints(legacy)
	}
	if legacy == nil {
		c.abandoned.Delete(key)
	}
	have, err := c.slicesOf(ctx, key, want.manager, want.owner.UID)
	if err != nil {
		return 0, err
	}
	plan := planSlices(want, have)
	for _, slice := range plan.write {
		steps = append(steps, save(c.slices, slice))
	}
	if len(steps) == 0 || !selects(service) {
		c.rests.end(key)
	}
	run := func(s step) error { return s(ctx) }
	if err := batch.Each(steps, run); err != nil {
		return 0, err
	}
	// Last, so that an endpoint that moves between slices is not missing meanwhile.
	return 0, batch.Each(plan.remove, func(slice *discoveryv1.EndpointSlice) error { return run(remove(c.slices, slice)) })
}

func addressesIn(legacy *client.LegacyEndpoints) (count int) {
	if legacy != nil {
		for _, subset := range legacy.Subsets {
			count += len(subset.Addresses) + len(subset.NotReadyAddresses)
		}
	}
	return count
}

func selects(service *corev1.Service) bool {
	return service != nil && len(service.Spec.Selector) > 0 && service.Spec.Type != corev1.ServiceTypeExternalName
}

func managed(slice *discoveryv1.EndpointSlice) bool {
	manager := slice.Labels[discoveryv1.LabelManagedBy]
	return manager == podManager || manager == mirrorManager
}

// slicesOf also finds, by their owner, the slices that have lost their Service's label. One
// without an owner may be a user's copy, and counts only where its manager is at work.
func (c *controller) slicesOf(ctx context.Context, key reconcile.Key, manager string, owner types.UID) ([]*discoveryv1.EndpointSlice, error) {
	selectors := []client.Selector{{Namespace: key.Namespace, Labels: labels.SelectorFromValidatedSet(labels.Set{discoveryv1.LabelServiceName: key.Name})}}
	if owner != "" {
		selectors = append(selectors, client.Selector{Namespace: key.Namespace, Owner: owner})
	}
	var all []*discoveryv1.EndpointSlice
	seen := map[string]bool{}
	for _, selector := range selectors {
		found, err := c.slices.List(ctx, selector)
		if err != nil {
			return nil, err
		}
		for _, slice := range found {
			ours := managed(slice) && (len(slice.OwnerReferences) > 0 || slice.Labels[discoveryv1.LabelManagedBy] == manager)
			if ours && slice.DeletionTimestamp == nil && !seen[slice.Name] {
				all, seen[slice.Name] = append(all, slice), true
			}
		}
	}
	return all, nil
}

// save ignores an object or namespace that is going: if that matters, a watch brings the key back.
func save[T client.Object](r client.Resource[T], obj T) step {
	return func(ctx context.Context) error {
		write := r.Update
		if obj.GetUID() == "" {
			write = r.Create
		}
		_, err := write(ctx, obj)
		if namespaceClosed(err) {
			return nil
		}
		return client.IgnoreNotFound(err)
	}
}

func remove[T client.Object](r client.Resource[T], obj T) step {
	return func(ctx context.Context) error {
		options := client.Only(obj)
		options.Preconditions.ResourceVersion = new(obj.GetResourceVersion())
		return client.IgnoreNotFound(r.Delete(ctx, obj.GetNamespace(), obj.GetName(), options))
	}
}

func namespaceClosed(err error) bool {
	return apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
}
