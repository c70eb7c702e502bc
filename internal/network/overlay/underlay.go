package overlay

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"mini/internal/network/kernel"
)

const (
	ethernetMTU = 1500
	// vxlanOverhead is 20 bytes of IP, 8 of UDP, 8 of VXLAN and 14 of Ethernet.
	vxlanOverhead = 50
)

// underlay is how the host reaches other nodes.
type underlay struct {
	// link is that of --node-iface, or 0.
	link int
	// source is the node's own address, if the host holds it.
	source netip.Addr
	// podMTU is the largest packet that crosses to a peer in one piece.
	podMTU int
}

// PodMTU gives the MTU for pods, in the caller's namespace.
func (p Plan) PodMTU() (int, error) {
	u, err := p.underlay()
	return u.podMTU, err
}

// underlay's podMTU is usable even with an error.
func (p Plan) underlay() (underlay, error) {
	u := underlay{podMTU: ethernetMTU}
	links, err := p.carriers(&u)
	for _, index := range links {
		if link, err := netlink.LinkByIndex(index); err == nil {
			u.podMTU = min(u.podMTU, link.Attrs().MTU)
		}
	}
	if p.Mode != Direct {
		u.podMTU -= vxlanOverhead
	}
	return u, err
}

// carriers gives the links that traffic to peers takes, or is likely to take once there are peers.
func (p Plan) carriers(u *underlay) ([]int, error) {
	addresses, err := kernel.Addresses()
	if err != nil {
		return nil, err
	}
	var links []int
	// An external address may be a router's, and then the host does not hold it. A node with no
	// link goes by its gateway, which is no source for a tunnel.
	for _, own := range []netip.Addr{p.Self.External, p.Self.Internal} {
		if i := slices.IndexFunc(addresses, func(a netlink.Addr) bool { return kernel.Addr(a.IP) == own }); i >= 0 && !p.ClusterCIDR.Contains(own) {
			u.source, links = own, []int{addresses[i].LinkIndex}
			break
		}
	}
	if p.Interface != "" {
		link, err := netlink.LinkByName(p.Interface)
		if err != nil {
			return nil, fmt.Errorf("find the link %q of --node-iface: %w", p.Interface, err)
		}
		u.link = link.Attrs().Index
		return []int{u.link}, nil
	}
	for _, peer := range p.Peers {
		if routes, err := netlink.RouteGet(peer.Tunnel().AsSlice()); err == nil && len(routes) > 0 && !slices.Contains(links, routes[0].LinkIndex) {
			links = append(links, routes[0].LinkIndex)
		}
	}
	if len(links) > 0 {
		return links, nil
	}
	routes, err := kernel.Routes(unix.RT_TABLE_MAIN)
	for _, route := range routes {
		if kernel.Prefix(route.Dst).Bits() == 0 {
			links, u.podMTU = append(links, route.LinkIndex), min(u.podMTU, cmp.Or(route.MTU, ethernetMTU))
		}
	}
	return links, err
}
