package podnet

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// gatewayLabel marks the gateway among the addresses of the host's loopback link.
	gatewayLabel  = "lo:mini"
	loopbackIndex = 1
	ethernetMTU   = 1500
)

func loopback() netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex, Name: "lo"}}
}

// checkOverlap finds a network that the pods' routes would cut the host off from.
func checkOverlap(cluster netip.Prefix) error {
	addresses, err := dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_V4) })
	if err != nil {
		return fmt.Errorf("list the host's addresses: %w", err)
	}
	for _, address := range addresses {
		if ip, _ := netip.AddrFromSlice(address.IP.To4()); address.Label != gatewayLabel && cluster.Contains(ip) {
			return fmt.Errorf("the host's address %s on %s lies in the pod range %s: choose another range with --cluster-cidr", address.IPNet, address.Label, cluster)
		}
	}
	return nil
}

func prepareHost(cidr netip.Prefix, gateway netip.Addr) error {
	if err := netlink.LinkSetUp(loopback()); err != nil {
		return fmt.Errorf("bring loopback up: %w", err)
	}
	if err := removeOldRange(cidr, gateway); err != nil {
		return fmt.Errorf("remove an earlier pod range: %w", err)
	}
	if err := netlink.AddrAdd(loopback(), &netlink.Addr{IPNet: single(gateway), Label: gatewayLabel}); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("add the gateway %s: %w", gateway, err)
	}
	// A packet for a pod that has gone gets an error, and does not leave by the default route.
	if err := netlink.RouteReplace(rangeRoute(cidr)); err != nil {
		return fmt.Errorf("add a route for %s: %w", cidr, err)
	}
	return enable("ipv4/ip_forward")
}

// routeProtocol marks the routes that are mini's. The number has no entry in iproute2's rt_protos.
const routeProtocol = 77

func rangeRoute(cidr netip.Prefix) *netlink.Route {
	return &netlink.Route{Dst: ipNet(cidr), Type: unix.RTN_UNREACHABLE, Protocol: routeProtocol}
}

func removeOldRange(cidr netip.Prefix, gateway netip.Addr) error {
	addresses, err := dump(func() ([]netlink.Addr, error) { return netlink.AddrList(loopback(), netlink.FAMILY_V4) })
	for _, address := range addresses {
		if address.Label == gatewayLabel && !address.IP.Equal(gateway.AsSlice()) {
			err = errors.Join(err, netlink.AddrDel(loopback(), &address))
		}
	}
	routes, listErr := dump(func() ([]netlink.Route, error) {
		return netlink.RouteListFiltered(netlink.FAMILY_V4, rangeRoute(cidr), netlink.RT_FILTER_PROTOCOL|netlink.RT_FILTER_TYPE)
	})
	for _, route := range routes {
		if route.Dst.String() != cidr.String() {
			err = errors.Join(err, netlink.RouteDel(&route))
		}
	}
	return errors.Join(err, listErr)
}

func defaultMTU() int {
	mtu := ethernetMTU
	routes, _ := netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{}, netlink.RT_FILTER_DST)
	for _, route := range routes {
		if link, err := netlink.LinkByIndex(route.LinkIndex); err == nil {
			mtu = min(mtu, cmp.Or(route.MTU, link.Attrs().MTU))
		}
	}
	return mtu
}

// enable sets a sysctl beneath net to 1. One that is set already may be read-only.
func enable(name string) error {
	path := "/proc/sys/net/" + name
	value, err := os.ReadFile(path)
	if err != nil || string(bytes.TrimSpace(value)) == "1" {
		return err
	}
	return os.WriteFile(path, []byte("1"), 0)
}

// dump repeats a listing that a concurrent change interrupted.
func dump[T any](list func() ([]T, error)) (items []T, err error) {
	for range 10 {
		if items, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return items, err
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), 32)}
}

func single(address netip.Addr) *net.IPNet { return ipNet(netip.PrefixFrom(address, 32)) }
