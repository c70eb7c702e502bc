package kinds

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestServiceWarnings(t *testing.T) {
	plain := edits{"ports": []edits{{"port": 80}}, "type": "NodePort", "sessionAffinity": "ClientIP"}
	for want, changes := range map[string]edits{
		"": {"spec": plain},
		"spec.type spec.loadBalancerSourceRanges": nil,
		"spec.loadBalancerIP spec.loadBalancerSourceRanges spec.loadBalancerClass spec.trafficDistribution": {
			"spec/loadBalancerIP": "192.0.2.1", "spec/loadBalancerClass": "example.com/lb", "spec/trafficDistribution": "PreferSameNode",
		},
		"metadata.annotations[service.kubernetes.io/topology-mode]": {"spec": plain, "metadata/annotations": edits{"service.kubernetes.io/topology-mode": "Auto"}},
	} {
		var paths []string
		for _, warning := range Service().Warnings(created(t, Service(), changes)) {
			path, _, _ := strings.Cut(warning, ": ")
			paths = append(paths, path)
		}
		if diff := cmp.Diff(want, strings.Join(paths, " ")); diff != "" {
			t.Error(diff)
		}
	}
}

func TestBalancerStatusGoesWithTheType(t *testing.T) {
	k := Service()
	old := created(t, k, edits{"spec/loadBalancerSourceRanges": nil})
	given := edited(t, k, old, edits{"status/loadBalancer/ingress": []edits{{"ip": "192.0.2.5"}}, "spec/type": "NodePort"})
	expectFaults(t, write(k, "status", given, old), nil)
	expectValues(t, given, edits{"spec/type": "LoadBalancer", "status/loadBalancer/ingress/0/ipMode": "VIP"})
	changed := edited(t, k, given, edits{"spec/type": "NodePort"})
	expectFaults(t, write(k, "", changed, given), nil)
	expectValues(t, changed, edits{"status/loadBalancer": edits{}})
}
