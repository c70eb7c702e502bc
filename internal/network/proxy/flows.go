package proxy

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"mini/internal/network/firewall"
	"mini/internal/network/kernel"
)

// Flows maps UDP frontends to their endpoints.
type Flows map[firewall.Frontend][]netip.AddrPort

// sweep picks the UDP flows that the rules would no longer send where they go. Nothing else ends
// such a flow while its client keeps sending.
type sweep struct {
	node  Node
	flows Flows
	// own holds the host's addresses.
	own map[netip.Addr]bool
}

func (s sweep) stale(sentTo, goesTo netip.AddrPort) bool {
	frontend := firewall.Frontend{Address: sentTo.Addr(), Protocol: unix.IPPROTO_UDP, Port: sentTo.Port()}
	endpoints, known := s.flows[frontend]
	if !known && s.own[sentTo.Addr()] {
		frontend.Address = netip.Addr{}
		endpoints, known = s.flows[frontend]
	}
	if known {
		return !slices.Contains(endpoints, goesTo)
	}
	// These went through a frontend that was removed while mini was not running.
	return s.node.Services.Contains(sentTo.Addr()) || sentTo != goesTo && s.node.Cluster.Contains(goesTo.Addr())
}

// unanswerable is a flow whose answers cannot come back: it left a pod while the rules were
// flushed and so is not masqueraded, or it is hidden behind a gateway that the node no longer has.
func (s sweep) unanswerable(client, seenAs, goesTo netip.Addr) bool {
	if seenAs != client {
		return s.node.Cluster.Contains(seenAs) && !s.node.Node.Contains(seenAs)
	}
	return s.node.Node.Contains(client) && goesTo.IsGlobalUnicast() && !s.node.Cluster.Contains(goesTo) && !s.own[goesTo]
}

// MatchConntrackFlow implements netlink.CustomConntrackFilter.
func (s sweep) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	sentTo := netip.AddrPortFrom(kernel.Addr(flow.Forward.DstIP), flow.Forward.DstPort)
	goesTo := netip.AddrPortFrom(kernel.Addr(flow.Reverse.SrcIP), flow.Reverse.SrcPort)
	return flow.Forward.Protocol == unix.IPPROTO_UDP &&
		(s.stale(sentTo, goesTo) || s.unanswerable(kernel.Addr(flow.Forward.SrcIP), kernel.Addr(flow.Reverse.DstIP), goesTo.Addr()))
}

// EndStaleFlows works in the caller's namespace. flows holds every UDP frontend of the node, and
// those just removed with no endpoints.
func EndStaleFlows(node Node, flows Flows) error {
	addresses, err := kernel.Addresses()
	if err != nil {
		return err
	}
	s := sweep{node, flows, map[netip.Addr]bool{}}
	for _, address := range addresses {
		if own := kernel.Addr(address.IP); !own.IsLoopback() {
			s.own[own] = true
		}
	}
	// A flow may end by itself between the listing and its deletion.
	if _, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, unix.AF_INET, s); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("end stale UDP flows (the kernel needs nf_conntrack_netlink): %w", err)
	}
	return nil
}
