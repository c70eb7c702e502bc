package kubernetesservice

import (
	"context"
	"fmt"
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"mini/internal/admission/service"
	"mini/internal/client"
	"mini/internal/controller/endpoints"
	"mini/internal/reconcile"
	"mini/internal/testenv/cluster"
	"mini/internal/testenv/fixture"
)

func TestTheServiceFollowsTheServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, services, meta := cluster.New(t), netip.MustParsePrefix("10.43.0.0/16"), new(fixture.Meta(name))
		fixture.Create(t, client.Services(c), &corev1.Service{ObjectMeta: *meta, Spec: corev1.ServiceSpec{ClusterIP: "10.96.0.1", Ports: []corev1.ServicePort{{Port: 443}}}})
		allocator, err := service.New(c.Registry, service.Config{ServiceCIDR: services})
		fixture.Must(t, err)
		c.Registry.AddMutator(allocator)
		var address atomic.Value
		address.Store(netip.MustParseAddr("192.0.2.1"))
		notify := make(chan func(struct{}), 1)
		c.Go("endpoints", endpoints.New)
		c.Go("kubernetesservice", func(c client.Interface) reconcile.Runner {
			return New(c, Config{
				ServiceCIDR: services, Port: 6443, Address: func() netip.Addr { return address.Load().(netip.Addr) },
				Changed: func(ctx context.Context, add func(struct{}), synced func()) error {
					notify <- add
					synced()
					<-ctx.Done()
					return ctx.Err()
				},
			})
		})
		changed := <-notify
		expect := func(when string, want ...string) {
			t.Helper()
			fixture.Settle()
			spec := fixture.Current(t, client.Services(c), meta).Spec
			fixture.Same(t, when, fmt.Sprintln(spec.ClusterIP, spec.Type, spec.Ports[0].Name, spec.Ports[0].Port, spec.Ports[0].TargetPort.IntVal), "10.43.0.1 ClusterIP https 443 6443\n")
			var inSlices, inLegacy []string
			for _, slice := range fixture.All(t, client.EndpointSlices(c)) {
				fixture.Same(t, "the slice's Service", slice.Labels[discoveryv1.LabelServiceName], name)
				for _, e := range slice.Endpoints {
					inSlices = append(inSlices, fmt.Sprint(e.Addresses[0], ":", *slice.Ports[0].Port))
				}
			}
			for _, subset := range fixture.Current(t, client.Endpoints(c), meta).Subsets {
				inLegacy = append(inLegacy, fmt.Sprint(subset.Addresses[0].IP, ":", subset.Ports[0].Port))
			}
			fixture.Same(t, when, [][]string{inSlices, inLegacy}, [][]string{want, want})
		}
		expect("after a change of range", "192.0.2.1:6443")
		fixture.Delete(t, client.Services(c), meta, "")
		fixture.Delete(t, client.EndpointSlices(c), meta, "")
		fixture.Edit(t, client.Endpoints(c), meta, func(e *client.LegacyEndpoints) { e.Labels, e.Subsets = nil, nil })
		fixture.Edit(t, client.Services(c), meta, func(s *corev1.Service) { s.Spec.Type = corev1.ServiceTypeNodePort })
		expect("after meddling", "192.0.2.1:6443")
		for _, unusable := range []netip.Addr{{}, netip.MustParseAddr("127.0.0.1")} {
			address.Store(unusable)
			changed(struct{}{})
			expect("on " + unusable.String())
		}
		address.Store(netip.MustParseAddr("192.0.2.2"))
		changed(struct{}{})
		expect("on a new address", "192.0.2.2:6443")
	})
}
