package trafficstate

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"mini/internal/client"
)

// Lean gives a Node, a Service or an EndpointSlice without the large parts that no traffic goes by,
// and any other object as it is. Every agent holds all objects of these kinds, in this form. One
// that comes to need a part that is left out here must ask for another form: its server may be older.
func Lean(obj client.Object) client.Object {
	switch obj := obj.(type) {
	case *corev1.Node:
		return &corev1.Node{TypeMeta: obj.TypeMeta, ObjectMeta: leanMeta(obj.ObjectMeta), Spec: obj.Spec, Status: corev1.NodeStatus{Addresses: obj.Status.Addresses}}
	case *corev1.Service:
		lean := *obj
		lean.ObjectMeta = leanMeta(obj.ObjectMeta)
		return &lean
	case *discoveryv1.EndpointSlice:
		return leanSlice(*obj)
	}
	return obj
}

// Placeholder is true of what is not worth sending to a node yet: an EndpointSlice that has never had an
// endpoint, as each new Service's is, and another Node that has no status and no say in which nodes balance.
// An agent that skips versions keeps no stale slice, since no later version is a placeholder. A Node
// whose status is wiped stays as it was, until it reports again or is given up.
func Placeholder(obj client.Object, node string) bool {
	switch obj := obj.(type) {
	case *discoveryv1.EndpointSlice:
		return obj.Generation == 1 && len(obj.Endpoints) == 0
	case *corev1.Node:
		return len(obj.Status.Conditions) == 0 && len(obj.Status.Addresses) == 0 && obj.Name != node && !Chooses(obj)
	}
	return false
}

func leanSlice(slice discoveryv1.EndpointSlice) *discoveryv1.EndpointSlice {
	slice.ObjectMeta = metav1.ObjectMeta{Namespace: slice.Namespace, Name: slice.Name, UID: slice.UID, ResourceVersion: slice.ResourceVersion, Labels: leanLabels(slice.Labels)}
	slice.Endpoints = slices.Clone(slice.Endpoints)
	for i := range slice.Endpoints {
		e := &slice.Endpoints[i]
		e.Zone = nil
		// A node without its server looks for its own pods among those that are not ready.
		if is := e.Conditions; ptr.Deref(is.Ready, true) {
			if e.TargetRef = nil; ptr.Deref(is.Serving, true) && !ptr.Deref(is.Terminating, false) {
				// That is what no conditions mean.
				e.Conditions = discoveryv1.EndpointConditions{}
			}
		}
	}
	return &slice
}

func leanMeta(meta metav1.ObjectMeta) metav1.ObjectMeta {
	meta.ManagedFields, meta.OwnerReferences, meta.Labels = nil, nil, leanLabels(meta.Labels)
	if _, applied := meta.Annotations[corev1.LastAppliedConfigAnnotation]; applied {
		meta.Annotations = maps.Clone(meta.Annotations)
		delete(meta.Annotations, corev1.LastAppliedConfigAnnotation)
	}
	return meta
}

func leanLabels(all map[string]string) (kept map[string]string) {
	for _, name := range []string{discoveryv1.LabelServiceName, OtherProxy, EnableLabel, PoolLabel, corev1.LabelNodeExcludeBalancers} {
		if value, has := all[name]; has {
			if kept == nil {
				kept = map[string]string{}
			}
			kept[name] = value
		}
	}
	return kept
}
