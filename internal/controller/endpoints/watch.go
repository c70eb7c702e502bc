package endpoints

import (
	"cmp"
	"context"
	"maps"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"mini/internal/podstate"
	"mini/internal/reconcile"
)

func (c *controller) serviceChanged(ctx context.Context, old, service *corev1.Service, add func(reconcile.Key)) {
	key := reconcile.KeyOf(cmp.Or(service, old))
	var selector labels.Set
	if selects(service) {
		selector = service.Spec.Selector
	}
	c.index.set(key, selector)
	if service != nil {
		c.abandoned.Delete(key)
	} else if legacy, err := c.endpoints.Get(ctx, key.Namespace, key.Name); err == nil {
		c.abandoned.Store(key, legacy.UID)
	}
	c.rests.end(key)
	add(key)
}

func (c *controller) podChanged(_ context.Context, old, pod *corev1.Pod, add func(reconcile.Key)) {
	if old != nil && pod != nil && sameEndpoint(old, pod) {
		return
	}
	gain := grows(old, pod)
	// A pod that only grows keeps its Services.
	if !gain {
		c.index.selecting(old, func(key reconcile.Key) {
			c.rests.end(key)
			add(key)
		})
	}
	if pod == nil || pod.Status.PodIP == "" {
		return
	}
	c.index.selecting(pod, func(key reconcile.Key) {
		if !gain {
			c.rests.end(key)
		} else if serves(pod) {
			c.rests.arrive(key)
		}
		add(key)
	})
}

// grows reports whether a change only brings a pod an address, or makes it ready.
func grows(old, pod *corev1.Pod) bool {
	if old == nil {
		return true
	}
	// Even without an address, since a rest may be waiting for it.
	if pod == nil || !podstate.Live(pod) {
		return false
	}
	_, ready := podstate.ReadySince(pod)
	return old.Status.PodIP == "" || ready && old.UID == pod.UID && old.Status.PodIP == pod.Status.PodIP && maps.Equal(old.Labels, pod.Labels)
}

// sameEndpoint looks at all that endpoints are made of and that can change in a pod.
func sameEndpoint(a, b *corev1.Pod) bool {
	_, wasReady := podstate.ReadySince(a)
	_, isReady := podstate.ReadySince(b)
	return a.UID == b.UID && wasReady == isReady && a.Status.PodIP == b.Status.PodIP && len(a.Status.PodIPs) == len(b.Status.PodIPs) &&
		a.Spec.NodeName == b.Spec.NodeName && podstate.Finished(a) == podstate.Finished(b) &&
		(a.DeletionTimestamp == nil) == (b.DeletionTimestamp == nil) && maps.Equal(a.Labels, b.Labels)
}

func zoneOf(node *corev1.Node) string {
	if node == nil {
		return ""
	}
	return node.Labels[corev1.LabelTopologyZone]
}

func (c *controller) nodeChanged(_ context.Context, old, node *corev1.Node, add func(reconcile.Key)) {
	if old == nil {
		c.rests.addNodes(1)
	} else if node == nil {
		c.rests.addNodes(-1)
	}
	if zoneOf(old) != zoneOf(node) {
		c.index.all(add)
	}
}

func (c *controller) sliceChanged(_ context.Context, old, slice *discoveryv1.EndpointSlice, queue func(reconcile.Key)) {
	add := func(key reconcile.Key) {
		if slice == nil {
			c.rests.end(key)
		}
		queue(key)
	}
	for _, version := range []*discoveryv1.EndpointSlice{old, slice} {
		if version == nil || !managed(version) {
			continue
		}
		if name := version.Labels[discoveryv1.LabelServiceName]; name != "" {
			add(reconcile.Key{Namespace: version.Namespace, Name: name})
		}
		if owner := metav1.GetControllerOfNoCopy(version); owner != nil {
			add(reconcile.Key{Namespace: version.Namespace, Name: owner.Name})
		}
	}
}

type label struct{ namespace, key, value string }

// selectorIndex finds the Services of a pod without looking at the others. Each is filed under
// one label of its selector, the one with the fewest so far, so a label that many share costs nothing.
type selectorIndex struct {
	mu      sync.Mutex
	filed   map[reconcile.Key]label
	byLabel map[label]map[string]labels.Set
}

func newSelectorIndex() *selectorIndex {
	return &selectorIndex{filed: map[reconcile.Key]label{}, byLabel: map[label]map[string]labels.Set{}}
}

// set forgets a Service that has no selector.
func (x *selectorIndex) set(service reconcile.Key, selector labels.Set) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if under, known := x.filed[service]; known {
		delete(x.filed, service)
		if delete(x.byLabel[under], service.Name); len(x.byLabel[under]) == 0 {
			delete(x.byLabel, under)
		}
	}
	if len(selector) == 0 {
		return
	}
	var rarest label
	for key, value := range selector {
		if l := (label{service.Namespace, key, value}); rarest.key == "" || len(x.byLabel[l]) < len(x.byLabel[rarest]) {
			rarest = l
		}
	}
	if x.byLabel[rarest] == nil {
		x.byLabel[rarest] = map[string]labels.Set{}
	}
	x.filed[service], x.byLabel[rarest][service.Name] = rarest, selector
}

func (x *selectorIndex) selecting(pod *corev1.Pod, add func(reconcile.Key)) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for key, value := range pod.Labels {
		for name, selector := range x.byLabel[label{pod.Namespace, key, value}] {
			if labels.ValidatedSetSelector(selector).Matches(labels.Set(pod.Labels)) {
				add(reconcile.Key{Namespace: pod.Namespace, Name: name})
			}
		}
	}
}

func (x *selectorIndex) all(add func(reconcile.Key)) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for service := range x.filed {
		add(service)
	}
}
