package endpoints

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"mini/internal/client"
	"mini/internal/podstate"
	"mini/internal/testenv/cluster"
	"mini/internal/testenv/fixture"
)

// meddle changes a random object of a kind, if there is one and it stays long enough.
func meddle[T client.Object](t *testing.T, random *rand.Rand, r client.Resource[T], change func(T)) {
	all := slices.DeleteFunc(fixture.All(t, r), func(obj T) bool { return obj.GetName() == "foreign" })
	if len(all) == 0 {
		return
	}
	var err error
	if obj := all[random.IntN(len(all))]; change == nil {
		err = r.Delete(t.Context(), obj.GetNamespace(), obj.GetName(), metav1.DeleteOptions{})
	} else {
		_, err = r.Modify(t.Context(), obj, "", change)
	}
	fixture.Must(t, client.IgnoreNotFound(err))
}

func TestSlicesConvergeToTheSelectedPods(t *testing.T) {
	for seed := range uint64(25) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { converge(t, rand.New(rand.NewPCG(seed, 1))) })
		})
	}
}

func converge(t *testing.T, random *rand.Rand) {
	c := cluster.New(t)
	stop := c.Go("endpoints", New)
	pods, services, all := client.Pods(c), client.Services(c), client.EndpointSlices(c)
	foreign := &discoveryv1.EndpointSlice{ObjectMeta: fixture.Meta("foreign"), AddressType: discoveryv1.AddressTypeIPv4}
	foreign.Labels = map[string]string{discoveryv1.LabelServiceName: "s0", discoveryv1.LabelManagedBy: "example.com"}
	foreign = fixture.Create(t, all, foreign)
	app := func() string { return fmt.Sprint("app", random.IntN(2)) }
	for step := range 150 {
		switch random.IntN(14) {
		case 0, 1, 2:
			// Addresses repeat, as those of hostNetwork pods do.
			run(t, c, newPod(fmt.Sprint("p", step), app(), []int32{0, 80, 81}[random.IntN(3)]), fmt.Sprint("10.42.0.", 1+random.IntN(20)))
		case 3, 4:
			if have := fixture.All(t, pods); len(have) > 0 {
				pod := have[random.IntN(len(have))]
				[]func(){
					func() { fixture.SetReady(t, c, pod, false) }, func() { fixture.SetReady(t, c, pod, true) },
					func() { fixture.Fail(t, c, pod) }, func() { fixture.Remove(t, c, pod) },
				}[random.IntN(4)]()
			}
		case 5:
			meddle(t, random, pods, nil)
		case 6:
			relabelled := map[string]string{"app": app(), "track": "new"}
			meddle(t, random, pods, func(pod *corev1.Pod) { pod.Labels = relabelled })
		case 7:
			_, _ = services.Create(t.Context(), newService(fmt.Sprint("s", random.IntN(3)), app()))
		case 8:
			selector := []map[string]string{{"app": app()}, {"track": "new"}, {"app": app(), "track": "new"}}[random.IntN(3)]
			meddle(t, random, services, []func(*corev1.Service){nil, func(s *corev1.Service) { s.Spec.Selector = selector }}[min(random.IntN(3), 1)])
		case 9, 10:
			meddle(t, random, all, []func(*discoveryv1.EndpointSlice){
				nil,
				func(s *discoveryv1.EndpointSlice) { s.Endpoints = append(s.Endpoints, s.Endpoints...) },
				func(s *discoveryv1.EndpointSlice) {
					s.Endpoints = []discoveryv1.Endpoint{{Addresses: []string{"192.0.2.1"}}}
				},
				func(s *discoveryv1.EndpointSlice) { s.Ports = []discoveryv1.EndpointPort{{}} },
				func(s *discoveryv1.EndpointSlice) { s.Labels[discoveryv1.LabelServiceName] = "s1" },
				func(s *discoveryv1.EndpointSlice) { delete(s.Labels, discoveryv1.LabelServiceName) },
			}[random.IntN(6)])
		case 11:
			meddle(t, random, client.Endpoints(c), []func(*client.LegacyEndpoints){nil, func(e *client.LegacyEndpoints) { e.Subsets = nil }}[random.IntN(2)])
		case 12:
			stop()
			synctest.Wait()
			meddle(t, random, pods, nil)
			stop = c.Go("endpoints", New)
		default:
			expectSelectedPods(t, c)
		}
	}
	expectSelectedPods(t, c)
	fixture.Same(t, "another manager's slice", fixture.Current(t, all, foreign), foreign)
}

func expectSelectedPods(t *testing.T, c client.Interface) {
	for _, service := range fixture.All(t, client.Services(c)) {
		var want, wantLegacy []string
		for _, pod := range fixture.All(t, client.Pods(c)) {
			if !labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(pod.Labels)) || pod.Status.Phase == corev1.PodFailed {
				continue
			}
			var port int32
			if ports := pod.Spec.Containers[0].Ports; len(ports) > 0 {
				port = ports[0].ContainerPort
			}
			_, serving := podstate.ReadySince(pod)
			leaving := pod.DeletionTimestamp != nil
			want = append(want, describe(pod.Status.PodIP, port, serving && !leaving, serving, leaving))
			if port != 0 && !leaving {
				wantLegacy = append(wantLegacy, describe(pod.Status.PodIP, port, serving, false, false))
			}
		}
		fixture.Same(t, "slices of "+service.Name, inSlices(t, c, service.Name), slices.Sorted(slices.Values(want)))
		fixture.Same(t, "Endpoints of "+service.Name, inLegacy(t, c, service.Name), slices.Sorted(slices.Values(wantLegacy)))
		for _, slice := range slicesFor(t, c, service.Name) {
			fixture.Same(t, "owned, and empty only if the Service is", metav1.IsControlledBy(slice, service) && (len(slice.Endpoints) == 0) == (len(want) == 0), true)
		}
	}
}

// BenchmarkPodChange is the time from a pod's status to its slice, on a store in memory.
func BenchmarkPodChange(b *testing.B) {
	for _, size := range []int{1, 1000} {
		b.Run(fmt.Sprint(size, "-services"), func(b *testing.B) {
			c := cluster.New(b)
			var pod *corev1.Pod
			for i := range size {
				name := fmt.Sprint("s", i)
				service := newService(name, name)
				pod = newPod(name, name, 80)
				service.Spec.Selector["part-of"], pod.Labels["part-of"] = "all", "all"
				fixture.Create(b, client.Services(c), service)
				pod = run(b, c, pod, "10.42.0.2")
			}
			changed := make(chan struct{}, size)
			ctx, cancel := context.WithCancel(b.Context())
			defer cancel()
			go func() {
				_ = client.EndpointSlices(c).Subscribe(ctx, client.Selector{}, func(_, _ *discoveryv1.EndpointSlice) { changed <- struct{}{} }, func() {})
			}()
			c.Go("endpoints", New)
			for range size {
				<-changed
			}
			for ready := false; b.Loop(); ready = !ready {
				fixture.SetReady(b, c, pod, ready)
				<-changed
			}
		})
	}
}
