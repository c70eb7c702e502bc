// Package firewall owns mini's nftables table. Compute turns a node's state into rules without
// touching the host, and Apply replaces the table with them in one transaction.
package firewall

import (
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// State is everything that the rules depend on.
type State struct {
	// NodeCIDR holds this node's pods, ClusterCIDR every node's.
	NodeCIDR, ClusterCIDR netip.Prefix
	// PodLinkPrefix starts the name of the host's end of each pod's link.
	PodLinkPrefix string
}

// Ruleset is the whole content of the table.
type Ruleset struct {
	Chains []Chain
}

// Chain is a list of rules. One without a hook is reached only by a jump.
type Chain struct {
	Name     string
	Type     nftables.ChainType
	Hook     *nftables.ChainHook
	Priority *nftables.ChainPriority
	Rules    []Rule
}

// Rule is a list of matches and then an action.
type Rule []expr.Any

// Compute returns the rules for a state. None names a single pod, so pods come and go
// without a transaction.
func Compute(state State) Ruleset {
	return Ruleset{Chains: []Chain{checkSources(state), masquerade(state)}}
}

// checkSources runs before connection tracking, so that a forged packet leaves no entry there.
// The sysctl rp_filter will not do: a loose setting for all links overrides a strict one for one.
func checkSources(state State) Chain {
	fromPod := inputLinkPrefix(state.PodLinkPrefix)
	return Chain{
		Name: "pod-sources", Type: nftables.ChainTypeFilter,
		Hook: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityRaw,
		Rules: []Rule{
			rule(fromPod, family(unix.NFPROTO_IPV6), drop()),
			rule(fromPod, noRouteBack(), drop()),
		},
	}
}

func masquerade(state State) Chain {
	multicast := netip.MustParsePrefix("224.0.0.0/4")
	return Chain{
		Name: "pod-egress", Type: nftables.ChainTypeNAT,
		Hook: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityNATSource,
		Rules: []Rule{rule(
			family(unix.NFPROTO_IPV4),
			address(sourceOffset, expr.CmpOpEq, state.NodeCIDR),
			address(destinationOffset, expr.CmpOpNeq, state.ClusterCIDR),
			address(destinationOffset, expr.CmpOpNeq, multicast),
			// Random ports keep two pods that connect at once from racing for the same one.
			Rule{&expr.Masq{FullyRandom: true}},
		)},
	}
}
