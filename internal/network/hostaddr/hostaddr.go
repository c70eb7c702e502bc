// Package hostaddr finds the address by which a machine is known.
package hostaddr

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
)

// Primary gives the IPv4 address of the link with the best default route, or else that of any
// link that is up, or else the loopback address. Addresses in the pod range do not count.
func Primary(pods netip.Prefix) (netip.Addr, error) {
	routes, err := netlink.RouteList(nil, netlink.FAMILY_V4)
	if err != nil {
		return netip.Addr{}, fmt.Errorf("list the routes: %w", err)
	}
	addresses, err := netlink.AddrList(nil, netlink.FAMILY_V4)
	if err != nil {
		return netip.Addr{}, fmt.Errorf("list the addresses: %w", err)
	}
	// Default routes first. Every link that is up has a route, to its own subnet at least.
	slices.SortStableFunc(routes, func(a, b netlink.Route) int {
		return cmp.Or(cmp.Compare(min(prefixLength(a), 1), min(prefixLength(b), 1)), cmp.Compare(a.Priority, b.Priority))
	})
	for _, route := range routes {
		for _, candidate := range addresses {
			address, _ := netip.AddrFromSlice(candidate.IP.To4())
			onRoute := candidate.LinkIndex == route.LinkIndex && (route.Src == nil || route.Src.Equal(candidate.IP))
			if onRoute && address.IsGlobalUnicast() && !pods.Contains(address) {
				return address, nil
			}
		}
	}
	return netip.AddrFrom4([4]byte{127, 0, 0, 1}), nil
}

func prefixLength(route netlink.Route) int {
	if route.Dst == nil {
		return 0
	}
	length, _ := route.Dst.Mask.Size()
	return length
}
