// Package overlay routes a node's traffic to the pods of other nodes, and to the service range.
// Compute decides from the Nodes, and Apply changes only what differs on the host.
package overlay

import (
	"cmp"
	"net"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Mode says how packets travel between nodes.
type Mode string

const (
	// VXLAN wraps them in UDP, and works wherever the nodes reach each other.
	VXLAN Mode = "vxlan"
	// Direct routes them as they are, and needs all nodes on one LAN.
	Direct Mode = "direct"
)

// Node is what the network needs of a Node. Any address may be missing.
type Node struct {
	Name               string
	Pods               netip.Prefix
	Internal, External netip.Addr
}

// NodeOf reads a Node's first IPv4 addresses.
func NodeOf(node *corev1.Node) Node {
	n := Node{Name: node.Name}
	if pods, err := netip.ParsePrefix(node.Spec.PodCIDR); err == nil && pods.Addr().Is4() {
		n.Pods = pods.Masked()
	}
	for _, entry := range node.Status.Addresses {
		address, _ := netip.ParseAddr(entry.Address)
		switch {
		case !address.Is4() || !address.IsGlobalUnicast():
		case entry.Type == corev1.NodeInternalIP:
			n.Internal = cmp.Or(n.Internal, address)
		case entry.Type == corev1.NodeExternalIP:
			n.External = cmp.Or(n.External, address)
		}
	}
	return n
}

// Tunnel is where other nodes send this node's packets.
func (n Node) Tunnel() netip.Addr { return cmp.Or(n.External, n.Internal) }

// Settings are the same for as long as mini runs.
type Settings struct {
	Mode Mode
	// Interface, if set, is the only link that the overlay uses.
	Interface                string
	ClusterCIDR, ServiceCIDR netip.Prefix
}

// Plan is what a host should have.
type Plan struct {
	Settings
	Self Node
	// Peers have a tunnel address and a pod range of their own, and are in the order of those ranges.
	Peers []Node
}

// Compute leaves out nodes that cannot be routed to, and those whose range or address would take
// traffic that is not theirs.
func Compute(settings Settings, self Node, nodes []Node) Plan {
	plan := Plan{Settings: settings, Self: self}
	nodes = slices.SortedFunc(slices.Values(nodes), func(a, b Node) int {
		return cmp.Or(a.Pods.Compare(b.Pods), cmp.Compare(a.Name, b.Name))
	})
	var last netip.Prefix
	for _, n := range nodes {
		inCluster := settings.ClusterCIDR.Contains(n.Pods.Addr()) && n.Pods.Bits() >= settings.ClusterCIDR.Bits()
		tunnel := n.Tunnel()
		reachable := tunnel.IsValid() && !settings.ClusterCIDR.Contains(tunnel) && !settings.ServiceCIDR.Contains(tunnel)
		if n.Name != self.Name && inCluster && reachable && !n.Pods.Overlaps(self.Pods) && !n.Pods.Overlaps(last) {
			plan.Peers, last = append(plan.Peers, n), n.Pods
		}
	}
	return plan
}

// Senders are the addresses from which the overlay port takes packets.
func (p Plan) Senders() []netip.Addr {
	var senders []netip.Addr
	for _, peer := range p.Peers {
		senders = append(senders, peer.Tunnel(), cmp.Or(peer.Internal, peer.External))
	}
	slices.SortFunc(senders, netip.Addr.Compare)
	return slices.Compact(senders)
}

// hardwareAddress follows from a node's range, so no node has to publish its own.
func hardwareAddress(pods netip.Prefix) net.HardwareAddr {
	return append(net.HardwareAddr{0x0a, 2}, pods.Addr().AsSlice()...)
}
