package remote_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"mini/internal/apiserver"
	"mini/internal/auth"
	"mini/internal/auth/nodes"
	"mini/internal/client"
	"mini/internal/client/remote"
	"mini/internal/kinds"
	"mini/internal/kinds/wire"
	"mini/internal/podstate"
	"mini/internal/testenv/cluster"
	"mini/internal/testenv/fixture"
	"mini/internal/trafficstate"
)

// asNode is a node that may do everything, unless the authorizer is the nodes' own.
type asNode struct{}

func (asNode) Authenticate(*http.Request) (*auth.User, error) {
	return &auth.User{Name: auth.NodeUserPrefix + "n", Groups: []string{auth.GroupNodes, auth.GroupMasters}}, nil
}

// newAgentRig has an old server answer as one does that knows nothing of package wire's additions.
func newAgentRig(t *testing.T, old, confined bool) *rig {
	r := &rig{local: cluster.New(t)}
	config := apiserver.Config{Registry: r.local.Registry, Authenticator: asNode{}, Authorizer: auth.MastersOnly{}, Log: r.local.Log}
	if confined {
		config.Authorizer = nodes.Authorizer{Registry: r.local.Registry}
	}
	handler := apiserver.New(config)
	r.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if query := request.URL.Query(); old {
			query.Del(wire.Lean)
			query.Del(wire.ChangedAfter)
			if request.URL.RawQuery = query.Encode(); request.URL.Path == wire.BundlePath {
				w.WriteHeader(http.StatusForbidden)
				return
			}
		}
		handler.ServeHTTP(w, request)
	}))
	r.server.EnableHTTP2 = true
	r.server.StartTLS()
	t.Cleanup(r.server.Close)
	r.remote = remote.New(r.server.Listener.Addr().String(), r)
	r.remote.AsAgent()
	return r
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("waited in vain for " + what)
		}
	}
}

// latest follows a resource, and gives the version of an object that it has, or nil.
func latest[T client.Object](t *testing.T, r client.Resource[T], s client.Selector) func(name string) T {
	var seen sync.Map
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		if err := r.Metadata().Subscribe(t.Context(), s, func(old, obj client.Object) {
			if obj == nil {
				seen.Delete(old.GetName())
			} else {
				seen.Store(obj.GetName(), obj)
			}
		}, func() {}); !errors.Is(err, context.Canceled) {
			t.Error(err)
		}
	})
	return func(name string) T {
		obj, _ := seen.Load(name)
		typed, _ := obj.(T)
		return typed
	}
}

func TestAnAgentCatchesUpWithANewServerAndAnOld(t *testing.T) {
	for _, old := range []bool{false, true} {
		t.Run(fmt.Sprint("old=", old), func(t *testing.T) {
			r := newAgentRig(t, old, false)
			catchesUp(t, r)
			if bundled := r.watches.Load() == 0; bundled == old {
				t.Errorf("it made %d watches as requests of their own", r.watches.Load())
			}
		})
	}
}

func TestEachWatchOfABundleIsAuthorizedAndEndsAlone(t *testing.T) {
	r := newAgentRig(t, false, true)
	slices, pods := latest(t, client.EndpointSlices(r.remote), client.Selector{}), latest(t, client.Pods(r.remote), podstate.OnNode("n"))
	ctx, leave := context.WithCancel(t.Context())
	go func() {
		_ = client.Services(r.remote).Subscribe(ctx, client.Selector{}, func(_, _ *corev1.Service) {}, func() {})
	}()
	await(t, "three watches", func() bool { return r.remote.Watching() == 3 })
	leave()
	await(t, "two watches", func() bool { return r.remote.Watching() == 2 })

	// The list is let through, so that it is the watch that is refused.
	r.rewrite.Store(new(func(request *http.Request) {
		if request.URL.Path == "/api/v1/secrets" {
			request.URL.Path = "/api/v1/persistentvolumes"
			request.URL.RawQuery = "fieldSelector=" + kinds.HolderField + "%3Dn"
		}
	}))
	if err := client.Secrets(r.remote).Subscribe(t.Context(), client.Selector{}, nil, func() {}); !apierrors.IsForbidden(err) {
		t.Errorf("a watch of all Secrets: %v", err)
	}

	target := &corev1.ObjectReference{Kind: "Pod", Name: "p"}
	fixture.Create(t, client.Pods(r.local), fixture.PodOn("theirs", "other"))
	fixture.Create(t, client.Pods(r.local), fixture.PodOn("ours", "n"))
	fixture.Create(t, client.EndpointSlices(r.local), &discoveryv1.EndpointSlice{ObjectMeta: named("s"), AddressType: discoveryv1.AddressTypeIPv4, Endpoints: []discoveryv1.Endpoint{
		{Addresses: []string{"10.0.0.1"}, TargetRef: target},
		{Addresses: []string{"10.0.0.2"}, TargetRef: target, Conditions: discoveryv1.EndpointConditions{Ready: new(false)}},
	}})
	await(t, "the others to go on", func() bool { return slices("s") != nil && pods("ours") != nil })
	if e := slices("s").Endpoints; pods("theirs") != nil || e[0].TargetRef != nil || e[1].TargetRef == nil {
		t.Errorf("it has another node's pod, or the endpoints %v", e)
	}
}

func TestASliceComesOnlyOnceItHasHadAnEndpoint(t *testing.T) {
	r := newAgentRig(t, false, true)
	local := client.EndpointSlices(r.local)
	create := func(name string) *discoveryv1.EndpointSlice {
		return fixture.Create(t, local, &discoveryv1.EndpointSlice{ObjectMeta: named(name), AddressType: discoveryv1.AddressTypeIPv4})
	}
	create("listed")
	seen := latest(t, client.EndpointSlices(r.remote), client.Selector{})
	await(t, "the watch", func() bool { return r.remote.Watching() == 1 })
	create("watched")
	used := create("used")
	must(local.Modify(t.Context(), used, "", func(s *discoveryv1.EndpointSlice) {
		s.Endpoints = []discoveryv1.Endpoint{{Addresses: []string{"10.0.0.1"}}}
	}))
	await(t, "the endpoint", func() bool { return seen("used") != nil })
	if seen("listed") != nil || seen("watched") != nil {
		t.Errorf("it was sent %v and %v", seen("listed"), seen("watched"))
	}
	must(local.Modify(t.Context(), used, "", func(s *discoveryv1.EndpointSlice) { s.Endpoints = nil }))
	await(t, "its loss", func() bool { return len(seen("used").Endpoints) == 0 })
	fixture.Same(t, "slices in a plain list", len(must(client.EndpointSlices(r.remote).List(t.Context(), client.Selector{}))), 3)
}

func TestAnotherNodeComesOnlyOnceItHasReported(t *testing.T) {
	r := newAgentRig(t, false, true)
	local := client.Nodes(r.local)
	create := func(name string) *corev1.Node {
		return fixture.Create(t, local, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	create("listed")
	seen := latest(t, client.Nodes(r.remote), client.Selector{})
	await(t, "the watch", func() bool { return r.remote.Watching() == 1 })
	create("watched")
	create("n")
	fixture.Create(t, local, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "balancer", Labels: map[string]string{trafficstate.EnableLabel: "true"}}})
	must(local.Modify(t.Context(), create("addressed"), "status", func(node *corev1.Node) {
		node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "192.0.2.1"}}
	}))
	must(local.Modify(t.Context(), create("silent"), "status", func(node *corev1.Node) {
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
	}))
	await(t, "those that matter", func() bool {
		return seen("n") != nil && seen("balancer") != nil && seen("addressed") != nil && seen("silent") != nil
	})
	if seen("listed") != nil || seen("watched") != nil {
		t.Errorf("it was sent %v and %v", seen("listed"), seen("watched"))
	}
}

func TestAgentsGetAllNodesLeanAndTheirOwnWhole(t *testing.T) {
	r := newAgentRig(t, false, false)
	agent, second := latest(t, client.Nodes(r.remote), client.Selector{}), r.remote.Sibling(r, remote.Unmarshal)
	other, own := latest(t, client.Nodes(second), client.Selector{}), latest(t, client.Nodes(r.remote), client.Selector{Fields: fields.OneTermEqualSelector("metadata.name", "n")})
	await(t, "the watches", func() bool { return r.remote.Watching() == 2 && second.Watching() == 1 })
	fixture.Create(t, client.Nodes(r.local), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n", Labels: map[string]string{"rack": "1"}}})
	await(t, "the Node", func() bool { return agent("n") != nil && other("n") != nil && own("n") != nil })
	fixture.Same(t, "the label", []string{agent("n").Labels["rack"], other("n").Labels["rack"], own("n").Labels["rack"]}, []string{"", "", "1"})
}

func TestAfterALostHistoryOnlyWhatHasChangedIsSent(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	things, decoded := client.ConfigMaps(r.local), make(chan string, 1000)
	for i := range 10 {
		must(things.Create(ctx, &corev1.ConfigMap{ObjectMeta: named(fmt.Sprint("c", i))}))
	}
	counting := r.remote.Sibling(r, func(k *kinds.Kind, message []byte) (client.Object, error) {
		decoded <- k.Resource
		return remote.Unmarshal(k, message)
	})
	seen := latest(t, client.ConfigMaps(counting), client.Selector{})
	await(t, "the listing", func() bool { return seen("c9") != nil })
	outage := func(change func(), arrived func() bool) (sent int) {
		await(t, "a watch", func() bool { return counting.Watching() == 1 })
		r.cut.Store(true)
		r.server.CloseClientConnections()
		await(t, "its end", func() bool { return counting.Watching() == 0 })
		before := len(decoded)
		r.expired.Store(true)
		change()
		r.cut.Store(false)
		await(t, "the change", arrived)
		return len(decoded) - before
	}
	fixture.Same(t, "objects sent after an update", outage(
		func() {
			must(things.Update(ctx, &corev1.ConfigMap{ObjectMeta: named("c3"), Data: map[string]string{"k": "v"}}))
		},
		func() bool { return seen("c3") != nil && seen("c3").Data != nil }), 1)
	fixture.Same(t, "objects sent after a deletion", outage(
		func() { must(0, things.Delete(ctx, "default", "c4", metav1.DeleteOptions{})) },
		func() bool { return seen("c4") == nil }), 9)
}
