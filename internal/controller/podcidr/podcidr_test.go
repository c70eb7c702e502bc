package podcidr

import (
	"net/netip"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/client"
	"mini/internal/reconcile"
	"mini/internal/testenv/cluster"
	"mini/internal/testenv/fixture"
)

func TestNoRangeIsGivenTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := cluster.New(t)
		nodes := client.Nodes(c)
		build := func(c client.Interface) reconcile.Runner { return New(c, netip.MustParsePrefix("10.42.8.9/21")) }
		add := func(name, own string) *corev1.Node {
			return fixture.Create(t, nodes, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{PodCIDR: own}})
		}
		expect := func(want ...string) {
			t.Helper()
			fixture.Settle()
			var got []string
			for _, node := range fixture.All(t, nodes) {
				got = append(got, node.Spec.PodCIDRs...)
			}
			fixture.Same(t, "ranges", got, want)
		}
		add("a", "10.42.12.0/22")
		add("b", "10.42.9.128/25")
		first := add("c", "")
		add("d", "")
		stop := c.Go("podcidr", build)
		expect("10.42.12.0/22", "10.42.9.128/25", "10.42.8.0/24", "10.42.10.0/24")

		stop()
		synctest.Wait()
		c.Go("podcidr", build)
		add("e", "")
		add("f", "")
		expect("10.42.12.0/22", "10.42.9.128/25", "10.42.8.0/24", "10.42.10.0/24", "10.42.11.0/24")
		fixture.Same(t, "the node left out", fixture.Events(t, c, "CIDRNotAvailable")[0].InvolvedObject.Name, "f")

		fixture.Delete(t, nodes, first, "")
		expect("10.42.12.0/22", "10.42.9.128/25", "10.42.10.0/24", "10.42.11.0/24", "10.42.8.0/24")
	})
}

func TestCheckRange(t *testing.T) {
	for text, usable := range map[string]bool{"10.42.0.0/16": true, "10.42.0.0/24": true, "10.42.0.0/25": false, "fd00::/8": false} {
		fixture.Same(t, text, CheckRange(netip.MustParsePrefix(text)) == nil, usable)
	}
}

func TestARangeThatWasGivenBackGoesLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := cluster.New(t)
		c.Go("podcidr", func(c client.Interface) reconcile.Runner { return New(c, netip.MustParsePrefix("10.42.0.0/22")) })
		var got []string
		for range 6 {
			node := fixture.Create(t, client.Nodes(c), fixture.Node("a"))
			fixture.Settle()
			got = append(got, fixture.Current(t, client.Nodes(c), node).Spec.PodCIDR)
			fixture.Delete(t, client.Nodes(c), node, "")
		}
		fixture.Same(t, "ranges", got, []string{"10.42.0.0/24", "10.42.1.0/24", "10.42.2.0/24", "10.42.3.0/24", "10.42.0.0/24", "10.42.1.0/24"})
	})
}
