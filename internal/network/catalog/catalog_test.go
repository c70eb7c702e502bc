package catalog

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestChangesEqualAFreshCatalogAndAreReported(t *testing.T) {
	for seed := range uint64(20) {
		random, c := rand.New(rand.NewPCG(seed, 0)), New()
		services, all := map[Key]*corev1.Service{}, map[Key]*discoveryv1.EndpointSlice{}
		for range 200 {
			key := Key{Namespace: fmt.Sprint(random.IntN(2)), Name: fmt.Sprint(random.IntN(4))}
			before, reported := maps.Collect(c.All()), []Key{key}
			switch old := all[key]; random.IntN(5) {
			case 0:
				services[key] = &corev1.Service{}
				c.SetService(key, services[key])
			case 1:
				delete(services, key)
				c.SetService(key, nil)
			case 2:
				delete(all, key)
				reported = c.SetSlice(old, nil)
			default: // The slice may move to another Service, or to none.
				all[key] = &discoveryv1.EndpointSlice{
					ObjectMeta:  metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, Labels: map[string]string{discoveryv1.LabelServiceName: []string{"", "0", "1"}[random.IntN(3)]}},
					AddressType: []discoveryv1.AddressType{"IPv4", "IPv4", "IPv6"}[random.IntN(3)],
				}
				reported = c.SetSlice(old, all[key])
			}
			fresh := New()
			for key, service := range services {
				fresh.SetService(key, service)
			}
			for _, slice := range all {
				fresh.SetSlice(nil, slice)
			}
			if !reflect.DeepEqual(c.namespaces, fresh.namespaces) || len(c.entries) != len(fresh.entries) {
				t.Fatalf("seed %d: got %v, want %v", seed, c, fresh)
			}
			for _, key := range slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(c.entries)) {
				if got, want := c.Get(key), fresh.Get(key); got.Service != want.Service || !slices.Equal(got.Slices, want.Slices) {
					t.Fatalf("seed %d: %s is %v, want %v", seed, key, got, want)
				} else if !slices.Equal(got.Slices, before[key].Slices) && !slices.Contains(reported, key) {
					t.Fatalf("seed %d: the change of %s was not reported", seed, key)
				}
			}
		}
	}
}
