package overlay

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"mini/internal/network/kernel"
)

// lastResort is the metric of the route for the whole cluster, which one node's range may equal.
const lastResort = 1 << 20

// Apply brings the caller's namespace in line with the plan, as far as it can, and gives the index
// of the VXLAN device, or 0. The host must hold the gateway address.
func (p Plan) Apply() (device int, err error) {
	u, err := p.underlay()
	switch {
	case p.Mode == Direct || len(p.Peers) == 0:
		err = errors.Join(err, removeDevice())
	case err == nil:
		if device, err = p.ensureDevice(u); err == nil {
			err = p.ensurePeers(device)
		}
		if err != nil {
			err = fmt.Errorf("set up the link %s: %w", kernel.OverlayLink, err)
		}
	}
	if err != nil && p.Mode != Direct && device == 0 {
		// A device that may still work keeps its routes.
		link, findErr := findDevice()
		if findErr != nil {
			return 0, err
		} else if link != nil && link.Attrs().RawFlags&unix.IFF_UP != 0 {
			device = link.Attrs().Index
		}
	}
	return device, errors.Join(err, p.ensureRoutes(p.routes(u, device)))
}

// Withdraw removes all that Apply has made.
func Withdraw() error { return errors.Join(removeDevice(), Plan{}.ensureRoutes(nil)) }

func (p Plan) routes(u underlay, device int) []netlink.Route {
	// From the gateway address, so that answers to the host come back the way that it sent.
	gateway := kernel.Gateway(p.Self.Pods).AsSlice()
	routes := []netlink.Route{
		// Packets for a node that has gone do not leave by the default route.
		{Dst: kernel.IPNet(p.ClusterCIDR), Type: unix.RTN_UNREACHABLE, Priority: lastResort},
		// The host needs some route to a Service before the rules can redirect its packet.
		{Dst: kernel.IPNet(p.ServiceCIDR), Type: unix.RTN_UNICAST, LinkIndex: kernel.LoopbackIndex, Scope: netlink.SCOPE_LINK, Src: gateway, MTU: u.podMTU},
	}
	for _, peer := range p.Peers {
		route := netlink.Route{Dst: kernel.IPNet(peer.Pods), Type: unix.RTN_UNICAST, Src: gateway}
		switch {
		case p.Mode == Direct && (p.Interface == "" || u.link != 0):
			route.Gw, route.LinkIndex = peer.Tunnel().AsSlice(), u.link
		case device != 0:
			route.Gw, route.LinkIndex, route.Flags = peer.Pods.Addr().AsSlice(), device, int(netlink.FLAG_ONLINK)
		default:
			continue
		}
		routes = append(routes, route)
	}
	return routes
}

func (p Plan) ensureRoutes(want []netlink.Route) error {
	have, err := kernel.Routes(unix.RT_TABLE_MAIN)
	if err != nil {
		return err
	}
	type key struct {
		to     netip.Prefix
		metric int
	}
	stale := map[key]netlink.Route{}
	for _, route := range have {
		if route.Protocol == kernel.ClusterRoutes {
			stale[key{kernel.Prefix(route.Dst), route.Priority}] = route
		}
	}
	var faults []error
	for _, route := range want {
		route.Protocol = kernel.ClusterRoutes
		k := key{kernel.Prefix(route.Dst), route.Priority}
		if old, found := stale[k]; !found || !sameRoute(old, route) {
			if err := netlink.RouteReplace(&route); err != nil {
				faults = append(faults, p.explain(route, err))
				continue
			}
		}
		delete(stale, k)
	}
	for _, route := range stale {
		route.Flags = 0 // The kernel refuses its own state flags, such as linkdown.
		if err := netlink.RouteDel(&route); err != nil && !errors.Is(err, unix.ESRCH) {
			faults = append(faults, fmt.Errorf("remove the route to %s: %w", route.Dst, err))
		}
	}
	return errors.Join(faults...)
}

func sameRoute(have, want netlink.Route) bool {
	return have.Type == want.Type && have.Gw.Equal(want.Gw) && have.Src.Equal(want.Src) && have.MTU == want.MTU &&
		(want.LinkIndex == 0 || have.LinkIndex == want.LinkIndex)
}

func (p Plan) explain(route netlink.Route, err error) error {
	if p.Mode == Direct && errors.Is(err, unix.ENETUNREACH) {
		return fmt.Errorf("add the route to %s: its node %s is not on a network of this host, as --overlay direct needs: use --overlay vxlan on every node", route.Dst, route.Gw)
	}
	return fmt.Errorf("add the route to %s: %w", route.Dst, err)
}
