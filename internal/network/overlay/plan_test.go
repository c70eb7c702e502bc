package overlay

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestComputeKeepsOnlyRoutablePeersInAnyOrder(t *testing.T) {
	node := func(name, pods, internal, external string) Node {
		n := &corev1.Node{Spec: corev1.NodeSpec{PodCIDR: pods}, Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{
			{Type: corev1.NodeHostName, Address: name}, {Type: corev1.NodeInternalIP, Address: "fd00::1"},
			{Type: corev1.NodeInternalIP, Address: internal}, {Type: corev1.NodeExternalIP, Address: external},
		}}}
		n.Name = name
		return NodeOf(n)
	}
	self := node("self", "10.42.0.0/24", "192.168.1.1", "")
	nodes := []Node{
		self,
		node("lan", "10.42.1.0/24", "192.168.1.2", ""),
		node("vpn", "10.42.2.0/24", "192.168.9.2", "100.64.0.2"),
		node("no-range", "", "192.168.1.3", ""),
		node("no-address", "10.42.3.0/24", "", ""),
		node("loopback", "10.42.4.0/24", "127.0.0.1", ""),
		node("outside", "192.168.1.0/24", "192.168.1.4", ""),
		node("everything", "10.42.0.0/15", "192.168.1.5", ""),
		node("ours", "10.42.0.128/25", "192.168.1.6", ""),
		node("taken", "10.42.1.0/24", "192.168.1.7", ""),
		node("in-the-overlay", "10.42.5.0/24", "10.42.1.9", ""),
		node("a-service", "10.42.6.0/24", "10.43.0.1", ""),
	}
	settings := Settings{ClusterCIDR: netip.MustParsePrefix("10.42.0.0/16"), ServiceCIDR: netip.MustParsePrefix("10.43.0.0/16")}
	for seed := range uint64(20) {
		rand.New(rand.NewPCG(seed, 0)).Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
		plan := Compute(settings, self, nodes)
		got := fmt.Sprint(plan.Senders())
		for _, peer := range plan.Peers {
			got += fmt.Sprint(", ", peer.Name, " ", peer.Tunnel(), " ", hardwareAddress(peer.Pods))
		}
		if want := "[100.64.0.2 192.168.1.2 192.168.9.2], lan 192.168.1.2 0a:02:0a:2a:01:00, vpn 100.64.0.2 0a:02:0a:2a:02:00"; got != want {
			t.Fatalf("seed %d: got %s, want %s", seed, got, want)
		}
	}
}
