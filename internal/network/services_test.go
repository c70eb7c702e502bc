package network

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/client"
	"mini/internal/network/kernel"
	"mini/internal/network/netlab"
)

const web = "10.43.0.20:80"

func TestClusterIP(t *testing.T) {
	eachOverlay(t, func(t *testing.T, l *lab, one, two *node) {
		a, b, c := one.pod("a"), two.pod("b"), one.pod("c")
		l.outside.sh("ip route add 10.43.0.0/16 via " + one.ip)
		l.service("web", "10.43.0.20", 0, nil)
		for _, from := range []place{c, one.place, l.outside} {
			from.gets(web, refused)
		}

		l.endpoints("web", a.ready())
		c.gets(web, "a saw "+c.ip)
		b.gets(web, "a saw "+b.ip)
		a.gets(web, "a saw 10.42.1.1")
		one.gets(web, "a saw 10.42.1.1")
		two.gets(web, "a saw 10.42.2.1")
		for _, from := range []place{b, one.place, l.outside} {
			from.gets("10.43.0.20:81", refused)
			from.gets("10.43.9.9:80", refused)
		}

		l.endpoints("web", b.ready())
		l.outside.gets(web, "b saw 10.42.1.1")
		c.transfers(web)
		one.transfers(web)

		l.endpoints("web", a.ready(), b.ready(), c.terminating(true))
		netlab.Eventually(t, "a b", func() string { return c.servers(tcp, web) })
		same(t, one.servers(udp, web), "a b")

		open := c.connect(tcp, web)
		greet(open, 10*time.Second)
		l.endpoints("web", a.terminating(false), b.terminating(true))
		netlab.Eventually(t, "b", func() string { return c.servers(tcp, web) })
		l.endpoints("web", b.terminating(false))
		c.gets(web, refused)
		echo(t, open)
	})
}

func TestEndpointsOnTheHostsNetwork(t *testing.T) {
	eachOverlay(t, func(t *testing.T, l *lab, one, two *node) {
		a, b := one.pod("a"), two.pod("b")
		one.serve(one.ip + ":8080")
		l.service("web", "10.43.0.20", 30080, nil)
		l.endpoints("web", one.ready())
		a.gets(web, "node1 saw "+a.ip)
		b.gets(web, "node1 saw "+two.ip)
		one.gets(web, "node1 saw 10.42.1.1")
		two.gets(web, "node1 saw "+two.ip)
		one.gets("127.0.0.1:30080", "node1 saw 10.42.1.1")
		two.gets("127.0.0.1:30080", "node1 saw "+two.ip)
		l.outside.gets(one.ip+":30080", "node1 saw "+l.outside.ip)
		l.outside.gets(two.ip+":30080", "node1 saw "+two.ip)
		b.transfers(web)
	})
}

func TestNodePortsAndExternalIPs(t *testing.T) {
	eachOverlay(t, func(t *testing.T, l *lab, one, two *node) {
		a, b := one.pod("a"), two.pod("b")
		two.sh("ip address add 192.168.7.22/24 dev eth0")
		l.outside.sh("ip route add 203.0.113.5 via " + two.ip)
		two.sh("ip route add 203.0.113.5 via " + l.outside.ip)
		two.serve(":30080")
		l.service("web", "10.43.0.20", 30080, func(s *corev1.ServiceSpec) {
			s.Type, s.ExternalIPs = corev1.ServiceTypeLoadBalancer, []string{"203.0.113.5"}
		})
		l.outside.gets(two.ip+":30080", refused)
		l.outside.gets("203.0.113.5:80", refused)
		two.gets("127.0.0.1:30080", refused)

		l.endpoints("web", a.ready())
		l.outside.gets(one.ip+":30080", "a saw 10.42.1.1")
		for _, address := range []string{two.ip + ":30080", "192.168.7.22:30080", "203.0.113.5:80"} {
			l.outside.gets(address, "a saw 10.42.2.1")
			two.gets(address, "a saw 10.42.2.1")
			b.gets(address, "a saw "+b.ip)
		}
		a.gets(one.ip+":30080", "a saw 10.42.1.1")
		a.gets(two.ip+":30080", "a saw 10.42.2.1")
		a.gets("10.42.2.1:30080", "a saw 10.42.2.1")
		one.gets("127.0.0.1:30080", "a saw 10.42.1.1")
		two.gets("127.0.0.1:30080", "a saw 10.42.2.1")
		two.transfers("127.0.0.1:30080")
		l.outside.transfers(two.ip + ":30080")
		b.gets("10.43.0.0:30080", silence)
		b.gets(l.outside.ip+":30080", refused)
		same(t, two.sh("cat /proc/sys/net/ipv4/conf/*/route_localnet | sort -u"), "0")

		netlab.Check(t, client.Services(l.api).Delete(t.Context(), "default", "web", metav1.DeleteOptions{}))
		l.outside.gets(two.ip+":30080", "node2 saw "+l.outside.ip)
		two.gets("127.0.0.1:30080", "node2 saw 127.0.0.1")
	})
}

func TestLocalPolicies(t *testing.T) {
	eachOverlay(t, func(t *testing.T, l *lab, one, two *node) {
		a, b, c := one.pod("a"), two.pod("b"), one.pod("c")
		l.service("web", "10.43.0.20", 30080, func(s *corev1.ServiceSpec) {
			s.Type, s.ExternalTrafficPolicy, s.HealthCheckNodePort = corev1.ServiceTypeLoadBalancer, corev1.ServiceExternalTrafficPolicyLocal, 30099
			s.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyLocal)
		})
		health := func(n *node, want string) {
			t.Helper()
			netlab.Eventually(t, want, func() string {
				conn, err := l.outside.dial(tcp, n.ip+":30099", 10*time.Second)
				if err != nil {
					return outcome(err)
				}
				defer conn.Close()
				fmt.Fprint(conn, "GET /healthz HTTP/1.0\r\n\r\n")
				answer, _ := io.ReadAll(conn)
				status, _, _ := strings.Cut(string(answer), "\r")
				return status
			})
		}
		l.endpoints("web", a.ready())
		l.outside.gets(one.ip+":30080", "a saw "+l.outside.ip)
		c.gets(web, "a saw "+c.ip)
		b.gets(two.ip+":30080", "a saw "+b.ip)
		two.gets("127.0.0.1:30080", "a saw 10.42.2.1")
		l.outside.gets(two.ip+":30080", silence)
		b.gets(web, silence)
		health(one, "HTTP/1.0 200 OK")
		health(two, "HTTP/1.0 503 Service Unavailable")

		l.endpoints("web", a.terminating(true), b.ready())
		l.outside.gets(two.ip+":30080", "b saw "+l.outside.ip)
		health(one, "HTTP/1.0 503 Service Unavailable")
		same(t, l.outside.servers(tcp, one.ip+":30080"), "a")
		same(t, c.servers(tcp, web), "a")
		same(t, c.servers(tcp, one.ip+":30080"), "b")

		netlab.Check(t, client.Services(l.api).Delete(t.Context(), "default", "web", metav1.DeleteOptions{}))
		health(one, refused)
	})
}

func TestUDPFlowsFollowTheirEndpoints(t *testing.T) {
	l := newLab(t)
	n := l.node(1, VXLAN)
	a, b, c := n.pod("a"), n.pod("b"), n.pod("c")
	settle(n)
	// Each keeps its port, and the last begins as a flow to the host.
	flows := []net.Conn{c.connect(udp, web), n.connect(udp, "127.0.0.1:30080"), l.outside.connect(udp, n.ip+":30080")}
	reach := func(want string, flows ...net.Conn) {
		t.Helper()
		for _, flow := range flows {
			netlab.Eventually(t, want, func() string {
				name, _, _ := strings.Cut(greet(flow, 300*time.Millisecond), " saw")
				return name
			})
		}
	}
	n.serve(":30080")
	reach("node1", flows[1:]...)
	l.service("web", "10.43.0.20", 30080, nil)
	l.endpoints("web", a.ready())
	reach("a", flows...)
	l.endpoints("web", b.ready())
	reach("b", flows...)

	n.stop()
	l.endpoints("web", a.ready())
	n.start()
	reach("a", flows...)

	// A flow that has nothing to do with Services, though its port is a node port's.
	l.outside.serve(":30080")
	same(t, c.ask(udp, l.outside.ip+":30080"), "outside saw "+n.ip)
	netlab.Check(t, client.Services(l.api).Delete(t.Context(), "default", "web", metav1.DeleteOptions{}))
	reach(refused, flows[0])
	reach("node1", flows[1:]...)
	same(t, n.sh("conntrack -L -p udp -d "+l.outside.ip+" 2>/dev/null | wc -l"), "1")
}

func TestSessionAffinity(t *testing.T) {
	l := newLab(t)
	n := l.node(1, VXLAN)
	a, b, c := n.pod("a"), n.pod("b"), n.pod("c")
	l.service("web", "10.43.0.20", 0, func(s *corev1.ServiceSpec) { s.SessionAffinity = corev1.ServiceAffinityClientIP })
	l.endpoints("web", a.ready())
	c.gets(web, "a saw "+c.ip)

	// Of so many endpoints, the client would hardly find its own again by chance.
	endpoints := append([]place{}, a, b)
	for i := range 30 {
		endpoints = append(endpoints, place{ip: fmt.Sprint("10.42.1.", 100+i), node: n.name})
	}
	l.endpoints("web", readyAll(endpoints)...)
	l.service("other", "10.43.0.21", 0, nil)
	l.endpoints("other", b.ready())
	c.gets("10.43.0.21:80", "b saw "+c.ip)
	same(t, c.servers(tcp, web), "a")

	n.stop()
	n.sh("nft flush chain inet mini services-prerouting")
	n.start()
	c.gets("10.43.0.21:80", "b saw "+c.ip)
	same(t, c.servers(tcp, web), "a")

	l.endpoints("web", b.ready())
	c.gets(web, "b saw "+c.ip)
	remembered := "nft list table inet mini | grep 'elements.*" + c.ip + " timeout' | wc -l"
	same(t, n.sh(remembered), "2")
	netlab.Must(client.Services(l.api).Modify(t.Context(), &metav1.ObjectMeta{Namespace: "default", Name: "web"}, "", func(s *corev1.Service) {
		s.Spec.SessionAffinityConfig.ClientIP.TimeoutSeconds = new(int32(1))
	}))
	n.await("2", "nft list table inet mini | grep 'update.*timeout 1s' | wc -l")
	c.gets(web, "b saw "+c.ip)
	n.await("0", remembered)
}

func TestHostPorts(t *testing.T) {
	l := newLab(t)
	n := l.node(1, VXLAN)
	a, b := n.pod("a"), n.pod("b")
	n.sh("ip address add 192.168.7.11/24 dev eth0")
	var ports []corev1.ContainerPort
	for _, protocol := range []corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolUDP} {
		for port, address := range map[int32]string{81: "", 82: "192.168.7.11", 83: "127.0.0.1"} {
			ports = append(ports, corev1.ContainerPort{ContainerPort: 8080, HostPort: port, HostIP: address, Protocol: protocol})
		}
	}
	pod := netlab.Must(client.Pods(l.api).Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "a"},
		Spec:       corev1.PodSpec{NodeName: n.name, Containers: []corev1.Container{{Name: "c", Image: "i", Ports: ports}}},
	}))
	netlab.Must(client.Pods(l.api).Modify(t.Context(), pod, "status", func(p *corev1.Pod) { p.Status.PodIP = a.ip }))
	for _, address := range []string{n.ip + ":81", "192.168.7.11:81", "192.168.7.11:82"} {
		l.outside.gets(address, "a saw "+l.outside.ip)
		b.gets(address, "a saw "+b.ip)
		a.gets(address, "a saw 10.42.1.1")
	}
	n.gets(n.ip+":81", "a saw "+n.ip)
	n.gets("127.0.0.1:81", "a saw 10.42.1.1")
	n.gets("127.0.0.1:83", "a saw 10.42.1.1")
	n.gets("127.0.0.1:82", refused)
	l.outside.gets(n.ip+":82", refused)
	l.outside.gets(n.ip+":83", refused)

	netlab.Must(client.Pods(l.api).Modify(t.Context(), pod, "status", func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded }))
	l.outside.gets(n.ip+":81", refused)
}

// The test kernel need not have SCTP sockets, so the first packet of an association is made by hand.
func TestSCTP(t *testing.T) {
	l := newLab(t)
	n := l.node(1, VXLAN)
	a, b := n.pod("a"), n.pod("b")
	l.service("web", "10.43.0.20", 0, func(s *corev1.ServiceSpec) {
		s.Ports = append(s.Ports, corev1.ServicePort{Name: "s", Port: 99, Protocol: corev1.ProtocolSCTP})
	})
	l.endpoints("web", a.ready())
	b.gets(web, "a saw "+b.ip)
	server := netlab.Must(kernel.In(a.ns, func() (net.PacketConn, error) { return net.ListenPacket("ip4:132", "") }))
	defer server.Close()
	packet := []byte{0x13, 0x88, 0, 99, 0, 0, 0, 0, 0, 0, 0, 0 /* INIT: */, 1, 0, 0, 20, 0, 0, 0, 7, 0, 1, 0, 0, 0, 1, 0, 1, 0, 0, 0, 1}
	binary.LittleEndian.PutUint32(packet[8:], crc32.Checksum(packet, crc32.MakeTable(crc32.Castagnoli)))
	netlab.Must(b.connect("ip4:132", "10.43.0.20").Write(packet))
	netlab.Check(t, server.SetDeadline(time.Now().Add(10*time.Second)))
	packet = make([]byte, 100)
	_, sender, err := server.ReadFrom(packet)
	netlab.Check(t, err)
	same(t, fmt.Sprint(sender, " ", binary.BigEndian.Uint16(packet[2:])), b.ip+" 8080")
}

// Before Linux 6.1, connection tracking also calls a late or repeated segment invalid.
func TestAnInvalidPacketFromAPodIsNotAnsweredWithAReset(t *testing.T) {
	l := newLab(t)
	n := l.node(1, VXLAN)
	settle(n)
	a := n.pod("a")
	n.serve(":8080")
	n.sh(`nft 'add table ip probe; add chain ip probe c { type filter hook output priority -400; }; add rule ip probe c tcp sport 99 counter'`)
	// A SYN-ACK from port 80 to port 99 that answers nothing.
	segment := []byte{0, 80, 0, 99, 0, 0, 0, 1, 0, 0, 0, 1, 0x50, 0x12, 1, 0, 0, 0, 0, 0}
	var sum uint32
	for word := range slices.Chunk(slices.Concat(net.ParseIP(a.ip).To4(), []byte{10, 42, 1, 1, 0, 6, 0, 20}, segment), 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
	}
	binary.BigEndian.PutUint16(segment[16:], ^uint16(sum+sum>>16))
	netlab.Must(a.connect("ip4:6", "10.42.1.1").Write(segment))
	a.gets("10.42.1.1:8080", "node1 saw "+a.ip)
	answers := "nft list table ip probe | grep -o 'packets [0-9]*'"
	same(t, n.sh(answers), "packets 0")
	same(t, a.ask(tcp, "10.42.1.1:99"), refused)
	same(t, n.sh(answers), "packets 1")
}

func TestAConnectionMadeBeforeTheRulesWaitsForThem(t *testing.T) {
	l := newLab(t)
	n := l.lonely(1)
	n.plug(1500)
	n.sh("ip route add default via " + l.outside.ip)
	a, b := n.pod("a"), n.pod("b")
	l.service("web", "10.43.0.20", 0, nil)
	l.endpoints("web", b.ready())
	answers := make(chan string, 2)
	for _, from := range []place{a, n.place} {
		go func() { answers <- from.try(tcp, web, 30*time.Second) }()
		from.await("1", "ss -Htn state syn-sent | wc -l")
	}
	n.start()
	got := []string{<-answers, <-answers}
	slices.Sort(got)
	same(t, strings.Join(got, ", "), "b saw 10.42.1.1, b saw "+a.ip)
}

func TestAFlowThatBeganWithoutRulesIsMasqueraded(t *testing.T) {
	l := newLab(t)
	n := l.node(1, VXLAN)
	settle(n)
	a := n.pod("a")
	l.outside.serve(":8080")
	n.stop()
	// A firewall is reloaded, and its own rules keep connection tracking on.
	n.sh(`nft 'flush ruleset; add table ip other; add chain ip other c { type filter hook input priority 0; }; add rule ip other c ct state invalid drop'`)
	flow := a.connect(udp, l.outside.ip+":8080")
	same(t, greet(flow, 100*time.Millisecond), silence)
	n.start()
	netlab.Eventually(t, "outside saw "+n.ip, func() string { return greet(flow, 300*time.Millisecond) })
}
