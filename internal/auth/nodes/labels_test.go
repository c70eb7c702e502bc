package nodes

import "testing"

func TestCheckLabel(t *testing.T) {
	for key, allowed := range map[string]bool{
		"site": true, "kubernetes.io": true, "example.com/kubernetes.io": true, "notkubernetes.io/x": true, "kubernetes.io/hostname": true,
		"topology.kubernetes.io/zone": true, "node.kubernetes.io/instance-type": true, "a.kubelet.kubernetes.io/x": true,
		"kubernetes.io/role": false, "node-role.kubernetes.io/control-plane": false, "node-restriction.kubernetes.io/x": false,
		"a.node-restriction.kubernetes.io/x": false, "k8s.io/x": false, "mynode.kubernetes.io/x": false, "topology.kubernetes.io/rack": false,
	} {
		if err := CheckLabel(key); (err == nil) != allowed {
			t.Errorf("%s: %v", key, err)
		}
	}
}
