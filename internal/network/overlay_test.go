package network

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/client"
	"mini/internal/network/kernel"
	"mini/internal/network/netlab"
)

// hostState is everything that the loop sets outside nftables.
const hostState = `ip -4 -o address | cut -d: -f2- | sort; ip route; ip neighbour show nud permanent | sort; bridge fdb | grep dst | sort
	ip -o link show type vxlan | cut -d: -f2-`

func TestPodsAndHostsReachEachOther(t *testing.T) {
	eachOverlay(t, func(t *testing.T, l *lab, one, two *node) {
		a, b := one.pod("a"), two.pod("b")
		two.serve(two.ip + ":8080")
		two.serve("10.42.2.1:8080")
		l.outside.serve(":8080")
		a.gets(b.ip+":8080", "b saw "+a.ip)
		b.gets(a.ip+":8080", "a saw "+b.ip)
		one.gets(b.ip+":8080", "b saw 10.42.1.1")
		a.gets("10.42.2.1:8080", "node2 saw "+a.ip)
		a.gets(two.ip+":8080", "node2 saw "+one.ip)
		a.gets(l.outside.ip+":8080", "outside saw "+one.ip)
		a.transfers(b.ip + ":8080")

		bound, err := kernel.In(one.ns, func() (net.Conn, error) {
			return (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(one.ip)}, Timeout: 10 * time.Second}).Dial(tcp, b.ip+":8080")
		})
		netlab.Check(t, err)
		defer bound.Close()
		same(t, greet(bound, 10*time.Second), map[Overlay]string{VXLAN: "b saw 10.42.1.1", Direct: "b saw " + one.ip}[one.config.Overlay])
		same(t, a.sh("ip link show eth0 | grep -o 'mtu [0-9]*'"), map[Overlay]string{VXLAN: "mtu 1450", Direct: "mtu 1500"}[one.config.Overlay])

		netlab.Check(t, client.Nodes(l.api).Delete(t.Context(), "", two.name, metav1.DeleteOptions{}))
		settle(one)
		one.await("", "ip link show type vxlan; ss -Hlun sport 8472")
		if got := one.ask(tcp, b.ip+":8080"); !strings.Contains(got, "no route to host") {
			t.Errorf("a pod of a deleted node gave %s", got)
		}
	})
}

func TestLoopbackAloneAndALinkAddedLater(t *testing.T) {
	l := newLab(t)
	one := l.lonely(1)
	one.start()
	a, c := one.pod("a"), one.pod("c")
	one.serve("10.42.1.1:8080")
	l.service("web", "10.43.0.20", 30080, nil)
	l.endpoints("web", a.ready())
	l.service("kubernetes", "10.43.0.1", 0, nil)
	l.endpoints("kubernetes", place{ip: "10.42.1.1", node: one.name}.ready())
	c.gets("10.43.0.1:80", "node1 saw "+c.ip)
	one.gets("10.43.0.1:80", "node1 saw 10.42.1.1")
	one.gets(web, "a saw 10.42.1.1")
	one.gets("127.0.0.1:30080", "a saw 10.42.1.1")
	same(t, c.resolve(udp, "web.default.svc.cluster.local."), "10.43.0.20")
	same(t, one.sh("ip link show type vxlan; ss -Hlun sport 8472"), "")

	// The pods' links, made for 1500, are now too wide, and the peer's are wider than this node's.
	two := l.node(2, VXLAN)
	one.plug(1420)
	settle(one, two)
	one.await("mtu 1370", "ip link show mini-vxlan | grep -o 'mtu [0-9]*'")
	b := two.pod("b")
	l.service("far", "10.43.0.21", 30081, nil)
	l.endpoints("far", b.ready())
	a.gets("10.43.0.21:80", "b saw "+a.ip)
	for _, address := range []string{b.ip + ":8080", "10.43.0.21:80"} {
		a.transfers(address)
		one.transfers(address)
	}
	one.transfers("127.0.0.1:30081")
	b.transfers(web)
	two.transfers(web)
	same(t, one.pod("late").sh("ip link show eth0 | grep -o 'mtu [0-9]*'"), "mtu 1370")
}

func TestOverAVPNLink(t *testing.T) {
	l := newLab(t)
	one, two := l.lonely(1), l.lonely(2)
	connect := func() {
		one.sh("ip link add vpn mtu 1420 type veth peer name vpn mtu 1420 netns " + string(two.ns))
		for _, n := range []*node{one, two} {
			n.sh(fmt.Sprintf("ip address add 100.64.0.%d/24 dev vpn; ip link set vpn up", n.number))
		}
	}
	connect()
	for _, n := range []*node{one, two} {
		n.config.Interface = "vpn"
		n.publish("172.16.0.5", fmt.Sprint("100.64.0.", n.number))
		n.start()
		same(t, fmt.Sprint(netlab.Must(PodMTU(n.config))), "1370")
	}
	settle(one, two)
	a, b := one.pod("a"), two.pod("b")
	a.gets(b.ip+":8080", "b saw "+a.ip)
	a.transfers(b.ip + ":8080")

	one.sh("ip link delete vpn")
	if _, err := PodMTU(one.config); err == nil || !strings.Contains(err.Error(), `"vpn" of --node-iface`) {
		t.Errorf("a missing link gave %v", err)
	}
	connect()
	a.gets(b.ip+":8080", "b saw "+a.ip)
}

func TestAddressChange(t *testing.T) {
	eachOverlay(t, func(t *testing.T, l *lab, one, two *node) {
		a, b := one.pod("a"), two.pod("b")
		two.sh("ip address flush dev eth0; ip address add 192.168.7.52/24 dev eth0")
		two.publish("192.168.7.52", "")
		a.gets(b.ip+":8080", "b saw "+a.ip)
		b.gets(a.ip+":8080", "a saw "+b.ip)
		if state := one.sh(hostState + "; nft list ruleset"); strings.Contains(state, "192.168.7.2 ") {
			t.Errorf("the old address remains in\n%s", state)
		}
	})
}

func TestSwitchingModesLeavesNothingOfTheOther(t *testing.T) {
	l := newLab(t)
	one, two := l.node(1, Direct), l.node(2, Direct)
	settle(one, two)
	a, b := one.pod("a"), two.pod("b")
	direct := one.sh(hostState)
	for _, mode := range []Overlay{VXLAN, Direct} {
		for _, n := range []*node{one, two} {
			n.stop()
			n.config.Overlay = mode
			n.start()
			n.await(map[Overlay]string{VXLAN: "0", Direct: "1"}[mode], "ip route show proto 78 dev eth0 | wc -l")
		}
		a.gets(b.ip+":8080", "b saw "+a.ip)
	}
	one.await(direct, hostState)
}

func TestDirectNamesANodeThatIsNotOnTheLAN(t *testing.T) {
	l := newLab(t)
	one, two := l.node(1, Direct), l.node(2, Direct)
	settle(one, two)
	one.stop()
	l.lonely(3).publish("198.51.100.3", "")
	supervisor := one.start()
	netlab.Eventually(t, "routes: add the route to 10.42.3.0/24: its node 198.51.100.3 is not on a network of this host, as --overlay direct needs: use --overlay vxlan on every node",
		func() string { return supervisor.Statuses()[0].LastError })
	settle(one, two)
}

func TestTheOverlayPortHearsOnlyNodes(t *testing.T) {
	l := newLab(t)
	one, two := l.node(1, VXLAN), l.node(2, VXLAN)
	settle(one, two)
	a, b := one.pod("a"), two.pod("b")
	// A chain after mini's counts the one-byte datagrams that get past it.
	one.sh(`nft 'add table ip probe; add chain ip probe c { type filter hook input priority 50; }; add rule ip probe c udp dport 8472 udp length 9 counter'`)
	heard := "nft list table ip probe | grep -o 'packets [0-9]*'"
	send := func(from place, to string) { netlab.Must(from.connect(udp, to+":8472").Write([]byte("x"))) }
	one.serve(one.ip + ":8080")
	for _, from := range []place{l.outside, a, b} {
		send(from, one.ip)
		if from.node != "" {
			send(from, "10.42.1.1")
		}
		// What follows on the same path arrives later.
		if got := from.ask(udp, one.ip+":8080"); !strings.HasPrefix(got, "node1 saw") {
			t.Fatal(got)
		}
	}
	send(two.place, "10.42.1.1")
	b.gets(a.ip+":8080", "a saw "+b.ip)
	same(t, one.sh(heard), "packets 0")
	send(two.place, one.ip)
	one.await("packets 1", heard)
}

func TestAnOverlayOnOneLinkHearsNoOther(t *testing.T) {
	l := newLab(t)
	one, two := l.lonely(1), l.lonely(2)
	one.plug(1500)
	one.sh("ip link add vpn type veth peer name vpn netns " + string(two.ns))
	for _, n := range []*node{one, two} {
		n.sh(fmt.Sprintf("ip link property add dev vpn altname tunnel; ip address add 100.64.0.%d/24 dev vpn; ip link set vpn up", n.number))
		n.config.Interface = "tunnel"
		n.publish(fmt.Sprint("192.168.7.", n.number), fmt.Sprint("100.64.0.", n.number))
		n.start()
	}
	settle(one, two)
	a, b := one.pod("a"), two.pod("b")
	a.gets(b.ip+":8080", "b saw "+a.ip)

	// The LAN has the peer's other address, which is known as a node's.
	two.plug(1500)
	two.publish(two.ip, "100.64.0.2")
	one.await("2", "nft list set inet mini nodes | grep -o '192.168.7.2\\|100.64.0.2' | wc -l")
	one.sh(`nft 'add table ip probe; add chain ip probe c { type filter hook input priority 50; }; add rule ip probe c udp dport 8472 udp length 9 counter'`)
	one.serve(":8080")
	for _, step := range [][2]string{{one.ip, "packets 0"}, {"100.64.0.1", "packets 1"}} {
		two.gets(step[0]+":8081", refused) // Waits for the link.
		netlab.Must(two.connect(udp, step[0]+":8472").Write([]byte("x")))
		two.ask(udp, step[0]+":8080")
		one.await(step[1], "nft list table ip probe | grep -o 'packets [0-9]*'")
	}
}

func TestDamageIsRepaired(t *testing.T) {
	l := newLab(t)
	one, two := l.node(1, VXLAN), l.node(2, VXLAN)
	settle(one, two)
	a, b := one.pod("a"), two.pod("b")
	l.service("web", "10.43.0.20", 0, nil)
	l.endpoints("web", b.ready())
	a.gets(web, "b saw "+a.ip)
	const state = "(" + hostState + "; nft list ruleset) | tr -s ', \t' '\n' | sort | cksum"
	want := one.sh(state)
	for _, damage := range []string{
		"ip link delete mini-vxlan",
		"ip link set mini-vxlan down",
		"ip link set mini-vxlan mtu 900",
		"ip route flush proto 78",
		"ip route flush proto 77",
		"ip neighbour delete 10.42.2.0 dev mini-vxlan",
		"bridge fdb delete 0a:02:0a:2a:02:00 dev mini-vxlan",
		"ip address delete 10.42.1.1/32 dev lo",
		"echo 0 >/proc/sys/net/ipv4/ip_forward",
		"nft flush ruleset",
		"nft flush table inet mini",
		"nft flush map inet mini served-addresses",
	} {
		t.Log(damage)
		one.sh(damage)
		one.await(want, state)
		a.gets(web, "b saw "+a.ip)
	}
}

// changes counts the kernel's reports of changed links, addresses, routes and rules.
func (n *node) changes() *atomic.Int32 {
	var count atomic.Int32
	all := []bpf.Instruction{bpf.RetConstant{Val: ^uint32(0)}}
	for family, groups := range map[int]uint32{
		unix.NETLINK_ROUTE:     unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV4_ROUTE,
		unix.NETLINK_NETFILTER: 1 << (unix.NFNLGRP_NFTABLES - 1),
	} {
		events := netlab.Must(kernel.Subscribe(n.ns, family, groups, all, func(netlink.Message) bool { return true }))
		go func() { _ = events.Run(n.t.Context(), func() { count.Add(1) }) }()
	}
	return &count
}

func TestRestartInterruptsNothing(t *testing.T) {
	l := newLab(t)
	one, two := l.node(1, VXLAN), l.node(2, VXLAN)
	settle(one, two)
	a, b := one.pod("a"), two.pod("b")
	l.service("web", "10.43.0.20", 30080, nil)
	l.endpoints("web", b.ready())
	a.gets(web, "b saw "+a.ip)
	open, index := one.connect(tcp, "127.0.0.1:30080"), one.sh("ip -o link show mini-vxlan | cut -d: -f1")
	greet(open, 10*time.Second)

	// With a part of the state withheld, as over a link that has gone down, nothing changes.
	one.stop()
	count, linked := one.changes(), make(chan struct{})
	one.config.Client = subscriber{api: l.api, linked: linked}
	one.start()
	same(t, a.servers(tcp, web), "b")
	same(t, fmt.Sprint(count.Load()), "0")
	close(linked)

	ctx, cancel := context.WithCancel(t.Context())
	failures := make(chan string)
	go func() {
		defer close(failures)
		for ctx.Err() == nil {
			if got := a.ask(udp, web); got != "b saw "+a.ip {
				failures <- got
			}
			time.Sleep(200 * time.Microsecond)
		}
	}()
	for i := range 10 {
		one.stop()
		address := fmt.Sprint("10.43.1.", i)
		l.service(fmt.Sprint("s", i), address, 0, nil)
		l.endpoints(fmt.Sprint("s", i), b.ready())
		one.start()
		a.gets(address+":80", "b saw "+a.ip)
	}
	cancel()
	for failure := range failures {
		t.Error(failure)
	}
	echo(t, open)
	same(t, one.sh("ip -o link show mini-vxlan | cut -d: -f1"), index)
}

// A task that reported a change each time it ran would wake itself for ever.
func TestASettledNodeChangesNothing(t *testing.T) {
	eachOverlay(t, func(t *testing.T, l *lab, one, _ *node) {
		one.pod("a")
		loop := newLoop(one.config)
		one.stop()
		for _, name := range []string{"node1", "node2"} {
			loop.view.node(t.Context(), nil, netlab.Must(client.Nodes(l.api).Get(t.Context(), "", name)), func(task) {})
		}
		loop.rules.written = true
		loop.host = netlab.Must(kernel.HostEvents(one.ns))
		go func() { _ = loop.host.Run(t.Context(), func() {}) }()
		var seen []netlink.HeaderType
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		events := netlab.Must(kernel.Subscribe(one.ns, unix.NETLINK_ROUTE, unix.RTMGRP_LINK|unix.RTMGRP_IPV4_IFADDR|unix.RTMGRP_IPV4_ROUTE|unix.RTMGRP_IPV4_RULE,
			[]bpf.Instruction{bpf.RetConstant{Val: ^uint32(0)}}, func(m netlink.Message) bool {
				// The kernel may take a second to report a new link's carrier.
				if name := string(kernel.Attribute(m.Data, unix.SizeofIfInfomsg, unix.IFLA_IFNAME)); m.Header.Type != unix.RTM_NEWLINK || !strings.Contains(name, "eth") {
					seen = append(seen, m.Header.Type)
				}
				return m.Header.Type == unix.RTM_NEWRULE
			}))
		netlab.Check(t, loop.setRoutes())
		one.sh("ip rule add priority 40000 table 9")
		_ = events.Run(ctx, cancel)
		same(t, fmt.Sprint(seen), fmt.Sprint([]netlink.HeaderType{unix.RTM_NEWRULE}))
	})
}
