package firewall

import (
	"net/netip"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/nftables/expr"

	"mini/internal/testenv/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

func nft(t *testing.T, command string) string {
	t.Helper()
	output, err := exec.Command("nft", command).CombinedOutput()
	if err != nil {
		t.Fatalf("nft %s: %v: %s", command, err, output)
	}
	return string(output)
}

func apply(t *testing.T, nodeCIDR string) Ruleset {
	t.Helper()
	rules := Compute(State{NodeCIDR: netip.MustParsePrefix(nodeCIDR), ClusterCIDR: netip.MustParsePrefix("10.42.0.0/16"), PodLinkPrefix: "vethm"})
	if err := Apply(rules); err != nil {
		t.Fatal(err)
	}
	return rules
}

func TestRulesAsNftReadsThem(t *testing.T) {
	apply(t, "10.42.3.0/24")
	listing := nft(t, "list table inet mini")
	for _, want := range []string{
		"hook prerouting priority raw",
		`iifname "vethm*" meta nfproto ipv6 drop`,
		`iifname "vethm*" fib saddr . iif oif 0 drop`,
		"ip saddr 10.42.3.0/24 ip daddr != 10.42.0.0/16 ip daddr != 224.0.0.0/4 masquerade fully-random",
	} {
		if !strings.Contains(listing, want) {
			t.Errorf("no %q in\n%s", want, listing)
		}
	}
}

func TestApplyReplacesItsOwnTableAndNoOther(t *testing.T) {
	nft(t, "flush ruleset; add table ip mini; add table inet other; add chain inet other c; add rule inet other c drop")
	apply(t, "10.42.0.0/24")
	want := nft(t, "list ruleset")
	apply(t, "10.42.9.0/24")
	nft(t, "add chain inet mini stray")
	for range 5 {
		apply(t, "10.42.0.0/24")
	}
	if got := nft(t, "list ruleset"); got != want || !strings.Contains(got, "table inet other") || !strings.Contains(got, "table ip mini") {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestFailureLeavesTheOldRules(t *testing.T) {
	rules := apply(t, "10.42.0.0/24")
	want := nft(t, "list ruleset")
	rules.Chains[1].Rules = []Rule{{&expr.Verdict{Kind: expr.VerdictJump, Chain: "absent"}}}
	if err := Apply(rules); err == nil {
		t.Fatal("a jump to nowhere was accepted")
	}
	if got := nft(t, "list ruleset"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
