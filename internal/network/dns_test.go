package network

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/miekg/dns"

	"mini/internal/network/kernel"
	"mini/internal/network/netlab"
)

func (p place) resolve(network, name string) string {
	return p.resolveAt(network, "10.43.0.10:53", name)
}

func (p place) resolveAt(network, resolver, name string) string {
	conn := p.connect(network, resolver)
	answer, _, err := (&dns.Client{Timeout: 10 * time.Second}).ExchangeWithConn(new(dns.Msg).SetQuestion(name, dns.TypeA), &dns.Conn{Conn: conn})
	switch {
	case err != nil:
		return outcome(err)
	case len(answer.Answer) == 0:
		return dns.RcodeToString[answer.Rcode]
	}
	return answer.Answer[0].(*dns.A).A.String()
}

func TestDNSBesideAResolverOfTheHost(t *testing.T) {
	l := newLab(t)
	n := l.lonely(1)
	n.plug(1500)
	n.serve(":10053")
	host := &dns.Server{
		PacketConn: netlab.Must(kernel.In(n.ns, func() (net.PacketConn, error) { return net.ListenPacket(udp, ":53") })),
		Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			reply := new(dns.Msg).SetReply(query)
			reply.Answer = []dns.RR{netlab.Must(dns.NewRR("printer.lan. A 192.168.7.9"))}
			_ = w.WriteMsg(reply)
		}),
	}
	go func() { _ = host.ActivateAndServe() }()
	defer host.PacketConn.Close()
	n.config.Forwards = []Forward{{Zone: "lan.", Resolver: netip.MustParseAddrPort("127.0.0.53:53")}}
	l.service("web", "10.43.0.20", 0, nil)
	n.start()
	settle(n)
	a := n.pod("a")
	l.outside.sh("ip route add 10.43.0.0/16 via " + n.ip)
	for _, network := range []string{udp, tcp} {
		for _, from := range []place{a, n.place} {
			same(t, from.resolve(network, "web.default.svc.cluster.local."), "10.43.0.20")
			same(t, from.resolve(network, "printer.lan."), "192.168.7.9")
			same(t, from.resolve(network, "node1."), n.ip)
			same(t, from.resolve(network, "example.com."), "SERVFAIL")
		}
		same(t, l.outside.resolve(network, "printer.lan."), "REFUSED")
	}
}

func TestDNSRefusesAStrangerRoutedThroughAnotherNode(t *testing.T) {
	l := newLab(t)
	one, two := l.node(1, VXLAN), l.node(2, VXLAN)
	settle(one, two)
	l.outside.sh("ip route add 10.42.0.0/16 via " + one.ip)
	same(t, l.outside.resolveAt(tcp, "10.42.2.1:10053", "node1."), "REFUSED")
	same(t, two.pod("b").resolveAt(tcp, "10.42.2.1:10053", "node1."), one.ip)
}
