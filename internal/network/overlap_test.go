package network

import (
	"fmt"
	"testing"

	"mini/internal/network/netlab"
)

func TestALANThatArrivesLaterKeepsItsAddresses(t *testing.T) {
	for lan, overlap := range map[string]string{"10.42.1": "pod range 10.42.0.0/16", "10.43.0": "service range 10.43.0.0/16"} {
		t.Run(lan, func(t *testing.T) {
			l := newLab(t)
			n := l.lonely(1)
			n.plug(1500)
			a, b := n.pod("a"), n.pod("b")
			l.service("web", "10.43.0.20", 0, nil)
			l.endpoints("web", b.ready())
			supervisor := n.start()
			settle(n)

			n.serve(":8080")
			l.outside.serve(":8080")
			l.outside.sh(fmt.Sprintf("ip address flush dev lan; ip address add %s.1/24 dev lan", lan))
			n.sh(fmt.Sprintf("ip address flush dev eth0; ip address add %s.57/24 dev eth0", lan))
			l.outside.gets(lan+".57:8080", "node1 saw "+lan+".1")
			n.gets(lan+".1:8080", "outside saw "+lan+".57")
			flag := map[string]string{"10.42.1": "--cluster-cidr", "10.43.0": "--service-cidr"}[lan]
			netlab.Eventually(t, fmt.Sprintf("routes: pods are cut off, so that the host stays reachable: the %s overlaps the host's network %s.57/24 on eth0: choose another range with %s on the server", overlap, lan, flag),
				func() string { return supervisor.Statuses()[0].LastError })

			n.sh("ip address flush dev eth0; ip address add 192.168.7.1/24 dev eth0")
			a.gets(web, "b saw "+a.ip)
			n.gets(web, "b saw 10.42.1.1")
		})
	}
}

func TestALaterOverlapThatLeavesTheHostReachableIsOnlyNamed(t *testing.T) {
	for name, script := range map[string]string{
		"a bridge":      "ip link add other type bridge",
		"a second link": "ip route add default via 192.168.7.100; ip link add other type veth",
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			n := l.lonely(1)
			n.plug(1500)
			supervisor := n.start()
			settle(n)
			n.sh(script + "; ip address add 10.42.9.1/24 dev other")
			netlab.Eventually(t, "the pod range 10.42.0.0/16 overlaps the host's network 10.42.9.1/24 on other: choose another range with --cluster-cidr on the server",
				func() string { return supervisor.Statuses()[0].LastError })
			a, b := n.pod("a"), n.pod("b")
			a.gets(b.ip+":8080", "b saw "+a.ip)
		})
	}
}
