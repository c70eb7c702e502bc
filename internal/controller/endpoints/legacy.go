package endpoints

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"mini/internal/client"
)

const (
	legacyManagerLabel = "endpoints.kubernetes.io/managed-by"
	legacyManager      = "endpoint-controller"
	maxLegacyAddresses = 1000
)

// keepLegacy gives the write, if any, that brings a Service's Endpoints up to date. have may be nil.
func (c *controller) keepLegacy(service *corev1.Service, members []member, have *client.LegacyEndpoints) []step {
	want := &client.LegacyEndpoints{ObjectMeta: metav1.ObjectMeta{Namespace: service.Namespace, Name: service.Name}}
	if have != nil {
		want.ObjectMeta = *have.ObjectMeta.DeepCopy()
	}
	want.Labels = inherited(service)
	want.Labels[legacyManagerLabel] = legacyManager
	var truncated bool
	if want.Subsets, truncated = subsetsOf(service, members); truncated {
		metav1.SetMetaDataAnnotation(&want.ObjectMeta, corev1.EndpointsOverCapacity, "truncated")
	} else {
		delete(want.Annotations, corev1.EndpointsOverCapacity)
	}
	if have != nil && maps.Equal(want.Labels, have.Labels) && maps.Equal(want.Annotations, have.Annotations) && equality.Semantic.DeepEqual(want.Subsets, have.Subsets) {
		return nil
	}
	return []step{save(c.endpoints, want)}
}

// subsetsOf keeps the ready addresses first when there are too many.
func subsetsOf(service *corev1.Service, members []member) (subsets []client.LegacySubset, truncated bool) {
	members = slices.DeleteFunc(slices.Clone(members), func(m member) bool {
		leaving := *m.endpoint.Conditions.Terminating && !service.Spec.PublishNotReadyAddresses
		return leaving || len(m.ports) == 0 && len(service.Spec.Ports) > 0
	})
	unready := func(m member) int {
		if *m.endpoint.Conditions.Ready {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(members, func(a, b member) int {
		return cmp.Or(cmp.Compare(unready(a), unready(b)), cmp.Compare(a.endpoint.Addresses[0], b.endpoint.Addresses[0]))
	})
	place := map[string]int{}
	for _, m := range members[:min(len(members), maxLegacyAddresses)] {
		key := portsKey(m.ports)
		if _, known := place[key]; !known {
			place[key], subsets = len(subsets), append(subsets, client.LegacySubset{Ports: m.ports})
		}
		subset, e := &subsets[place[key]], m.endpoint
		address := corev1.EndpointAddress{IP: e.Addresses[0], Hostname: ptr.Deref(e.Hostname, ""), NodeName: e.NodeName, TargetRef: e.TargetRef}
		if *e.Conditions.Ready {
			subset.Addresses = append(subset.Addresses, address)
		} else {
			subset.NotReadyAddresses = append(subset.NotReadyAddresses, address)
		}
	}
	return subsets, len(members) > maxLegacyAddresses
}
