package trafficstate

import (
	"maps"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"mini/internal/client"
)

func TestALeanSliceMeansWhatTheWholeOneDoes(t *testing.T) {
	whole := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{
		Namespace: "shop", Name: "web-abcde", GenerateName: "web-", UID: "u", ResourceVersion: "7",
		Labels: map[string]string{discoveryv1.LabelServiceName: "web", "team": "a"},
	}, Ports: []discoveryv1.EndpointPort{{Port: new(int32(80))}}}
	states := []*bool{nil, new(true), new(false)}
	for i := range 27 {
		whole.Endpoints = append(whole.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{"10.42.0.2"}, Hostname: new("h"), NodeName: new("n"), Zone: new("z"),
			Conditions: discoveryv1.EndpointConditions{Ready: states[i%3], Serving: states[i/3%3], Terminating: states[i/9]},
		})
	}
	meaning := func(e discoveryv1.Endpoint) []any {
		return []any{e.Addresses, *e.Hostname, *e.NodeName, ptr.Deref(e.Conditions.Ready, true), ptr.Deref(e.Conditions.Serving, true), ptr.Deref(e.Conditions.Terminating, false)}
	}
	before := whole.DeepCopy()
	lean := Lean(whole).(*discoveryv1.EndpointSlice)
	for i, e := range whole.Endpoints {
		if got := meaning(lean.Endpoints[i]); !reflect.DeepEqual(got, meaning(e)) {
			t.Errorf("%v became %v", meaning(e), got)
		}
	}
	if usual := lean.Endpoints[1+3+18]; usual.Conditions != (discoveryv1.EndpointConditions{}) || usual.Zone != nil {
		t.Errorf("an endpoint that is ready, serving and not terminating has %v", usual)
	}
	want := metav1.ObjectMeta{Namespace: "shop", Name: "web-abcde", UID: "u", ResourceVersion: "7", Labels: map[string]string{discoveryv1.LabelServiceName: "web"}}
	if !reflect.DeepEqual(lean.ObjectMeta, want) || !reflect.DeepEqual(lean.Ports, whole.Ports) || !reflect.DeepEqual(whole, before) {
		t.Errorf("got %v from %v", lean, whole)
	}
}

func TestLeanNodesAndServicesKeepTheLabelsThatTrafficGoesBy(t *testing.T) {
	wanted := map[string]string{
		"svccontroller.k3s.cattle.io/enablelb": "true", "svccontroller.k3s.cattle.io/lbpool": "a",
		"node.kubernetes.io/exclude-from-external-load-balancers": "", "service.kubernetes.io/service-proxy-name": "other",
	}
	meta := metav1.ObjectMeta{Labels: map[string]string{corev1.LabelOSStable: "linux", "app": "web"}}
	maps.Copy(meta.Labels, wanted)
	for _, whole := range []client.Object{&corev1.Node{ObjectMeta: meta}, &corev1.Service{ObjectMeta: meta}} {
		if got := Lean(whole).GetLabels(); !maps.Equal(got, wanted) || len(whole.GetLabels()) != 6 {
			t.Errorf("a lean %T has %v, and the whole one %v", whole, got, whole.GetLabels())
		}
	}
}
