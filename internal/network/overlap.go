package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"mini/internal/network/kernel"
	"mini/internal/network/overlay"
	"mini/internal/network/podnet"
)

// overlaps names what the caller's namespace has in the cluster's ranges.
func (c Config) overlaps() error {
	return errors.Join(checkOverlap("pod", c.ClusterCIDR, "--cluster-cidr"), checkOverlap("service", c.ServiceCIDR, "--service-cidr"))
}

func checkOverlap(what string, ours netip.Prefix, flag string) error {
	overlap := func(theirs string, index int) error {
		if link, err := netlink.LinkByIndex(index); err == nil {
			theirs += " on " + link.Attrs().Name
		}
		return fmt.Errorf("the %s range %s overlaps the host's %s: choose another range with %s on the server", what, ours, theirs, flag)
	}
	addresses, err := kernel.Addresses()
	if err != nil {
		return err
	}
	for _, address := range addresses {
		network := kernel.Prefix(address.IPNet)
		if address.Label != kernel.GatewayLabel && ours.Overlaps(network) && (ours.Contains(network.Addr()) || !isTunnel(address.LinkIndex)) {
			return overlap("network "+network.String(), address.LinkIndex)
		}
	}
	routes, err := kernel.Routes(unix.RT_TABLE_UNSPEC)
	if err != nil {
		return err
	}
	for _, route := range routes {
		if route.Type != unix.RTN_UNICAST || route.Protocol == kernel.PodRoutes || route.Protocol == kernel.ClusterRoutes {
			continue
		}
		// A broader route, such as the default one or a VPN's 10.0.0.0/8, says nothing of what is in use.
		if to := kernel.Prefix(route.Dst); to.Bits() >= ours.Bits() && ours.Overlaps(to) {
			return overlap("route to "+to.String(), route.LinkIndex)
		}
		if router := kernel.Addr(route.Gw); ours.Contains(router) {
			return overlap("router "+router.String(), route.LinkIndex)
		}
	}
	return nil
}

// isTunnel tells a VPN link, whose prefix is only a route, from a LAN.
func isTunnel(index int) bool {
	link, err := netlink.LinkByIndex(index)
	return err == nil && link.Attrs().Flags&net.FlagPointToPoint != 0
}

// yield deals with an overlap that arrives after the start, as a DHCP lease may at any boot. If it
// would take the host off the network, where nobody could mend it, the cluster gives way and yield fails.
func (l *loop) yield() error {
	overlap, yielded := l.config.overlaps(), false
	if overlap != nil {
		var err error
		if yielded, err = l.config.holdsTheUplink(); err != nil {
			return err
		}
	}
	if yielded != l.yielded {
		l.yielded = yielded
		l.add(writeRules)
	}
	if yielded {
		return errors.Join(fmt.Errorf("pods are cut off, so that the host stays reachable: %w", overlap), overlay.Withdraw(), podnet.Withdraw())
	}
	if overlap != nil {
		l.health.Fault(overlap)
	}
	return nil
}

// holdsTheUplink says whether a LAN lies in the cluster's ranges while no default route takes another link.
func (c Config) holdsTheUplink() (bool, error) {
	addresses, err := kernel.Addresses()
	routes, routesErr := kernel.Routes(unix.RT_TABLE_MAIN)
	return slices.ContainsFunc(addresses, func(a netlink.Addr) bool {
		network := kernel.Prefix(a.IPNet)
		if network.IsSingleIP() || !c.ClusterCIDR.Contains(network.Addr()) && !c.ServiceCIDR.Contains(network.Addr()) {
			return false
		}
		// A bridge without a lease is for the host's own guests, as Docker's is.
		if link, err := netlink.LinkByIndex(a.LinkIndex); err != nil || link.Type() == "bridge" && a.Flags&unix.IFA_F_PERMANENT != 0 {
			return false
		}
		return !slices.ContainsFunc(routes, func(r netlink.Route) bool { return kernel.Prefix(r.Dst).Bits() == 0 && r.LinkIndex != a.LinkIndex })
	}), errors.Join(err, routesErr)
}
