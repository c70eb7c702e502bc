package dns

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/network/catalog"
	"mini/internal/network/kernel"
	"mini/internal/network/netlab"
)

func TestMain(m *testing.M) { netlab.Main(m) }

// machine is a namespace with loopback alone, a server, and the resolvers that a test starts.
type machine struct {
	t *testing.T
	*Server
}

func testCatalog() *catalog.Catalog {
	c := catalog.New()
	add := func(name string, spec corev1.ServiceSpec, endpoints ...discoveryv1.Endpoint) {
		spec.Ports = []corev1.ServicePort{{Name: "http", Port: 80, Protocol: corev1.ProtocolTCP}}
		c.SetService(catalog.Key{Namespace: "ns", Name: name}, &corev1.Service{Spec: spec})
		for _, slice := range []string{"-a", "-b"} { // An endpoint may be in two.
			c.SetSlice(nil, &discoveryv1.EndpointSlice{
				ObjectMeta:  metav1.ObjectMeta{Namespace: "ns", Name: name + slice, Labels: map[string]string{discoveryv1.LabelServiceName: name}},
				AddressType: discoveryv1.AddressTypeIPv4, Endpoints: endpoints, Ports: []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(8080))}},
			})
		}
	}
	endpoint := func(address, hostname string, ready bool) discoveryv1.Endpoint {
		return discoveryv1.Endpoint{Addresses: []string{address}, Hostname: &hostname, Conditions: discoveryv1.EndpointConditions{Ready: &ready}}
	}
	headless := corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone}
	add("web", corev1.ServiceSpec{ClusterIP: "10.43.0.20"}, endpoint("10.42.0.2", "", true))
	add("db", headless, endpoint("10.42.0.2", "db-0", true), endpoint("10.42.0.3", "", true), endpoint("10.42.0.4", "db-2", false))
	add("empty", headless)
	var many []discoveryv1.Endpoint
	for i := range 100 {
		many = append(many, endpoint(fmt.Sprint("10.42.9.", i), "", true))
	}
	add("many", headless, many...)
	add("some", headless, many[:7]...)
	for name, target := range map[string]string{"out": "www.example", "in": "web.ns.svc.cluster.local.", "ring": "ring.ns.svc.cluster.local", "lost": "gone.example"} {
		add(name, corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: target})
	}
	return c
}

func start(t *testing.T, resolvConf string, forwards ...string) machine {
	t.Parallel()
	config := Config{
		Domain: "cluster.local", Address: netip.MustParseAddr("10.43.0.10"), Catalog: testCatalog(), Namespace: netlab.New(t), ResolvConf: t.TempDir() + "/resolv.conf",
		Cluster: netip.MustParsePrefix("10.42.0.0/16"), Services: netip.MustParsePrefix("10.43.0.0/16"), Fault: func(err error) { t.Error(err) },
		IsNode: func(netip.Addr) bool { return false },
		NodeAddress: func(name string) netip.Addr {
			return map[string]netip.Addr{"pi": netip.MustParseAddr("192.168.1.2")}[name]
		},
	}
	for _, text := range forwards {
		config.Forwards = append(config.Forwards, netlab.Must(ParseForward(text)))
	}
	netlab.Check(t, os.WriteFile(config.ResolvConf, []byte(resolvConf), 0o600))
	server, done := netlab.Must(Listen(config, netip.MustParseAddr("127.0.0.1"))), make(chan error)
	go func() { done <- server.Run(t.Context()) }()
	t.Cleanup(func() {
		if err := <-done; err != context.Canceled { //nolint:errorlint // Any wrapping would be a fault.
			t.Error(err)
		}
	})
	return machine{t, server}
}

// resolver gives no reply where change returns false.
func (h machine) resolver(address string, change func(reply, query *dns.Msg) bool) {
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		if reply := new(dns.Msg).SetReply(query); change(reply, query) {
			if _, udp := w.RemoteAddr().(*net.UDPAddr); udp {
				reply.Truncate(dns.MinMsgSize)
			}
			_ = w.WriteMsg(reply)
		}
	})
	socket := netlab.Must(kernel.In(h.config.Namespace, func() (net.PacketConn, error) { return net.ListenPacket("udp", address) }))
	listener := netlab.Must(kernel.In(h.config.Namespace, func() (net.Listener, error) { return net.Listen("tcp", address) }))
	h.t.Cleanup(func() { socket.Close(); listener.Close() })
	go func() { _ = dns.ActivateAndServe(nil, socket, handler) }()
	go func() { _ = dns.ActivateAndServe(listener, nil, handler) }()
}

func says(addresses ...string) func(reply, query *dns.Msg) bool {
	return func(reply, query *dns.Msg) bool {
		if name := query.Question[0].Name; strings.HasPrefix(name, "gone.") {
			reply.Rcode = dns.RcodeNameError
		} else {
			for _, address := range addresses {
				reply.Answer = append(reply.Answer, addressRecord(name, netip.MustParseAddr(address)))
			}
		}
		return true
	}
}

func (h machine) dial(network string) net.Conn {
	return netlab.Must(kernel.In(h.config.Namespace, func() (net.Conn, error) { return net.Dial(network, h.Address().String()) }))
}

func (h machine) exchange(network string, query *dns.Msg) *dns.Msg {
	conn := h.dial(network)
	defer conn.Close()
	reply, _, err := (&dns.Client{Timeout: 20 * time.Second}).ExchangeWithConn(query, &dns.Conn{Conn: conn})
	return netlab.Must(reply, err)
}

// question reads "TYPE NAME", where @ stands for ns.svc.cluster.local.
func question(text string) *dns.Msg {
	kind, name, _ := strings.Cut(strings.Replace(text, "@", "ns.svc.cluster.local", 1), " ")
	return new(dns.Msg).SetQuestion(name+".", dns.StringToType[kind])
}

func summary(reply *dns.Msg) string {
	var parts []string
	for _, record := range reply.Answer {
		parts = append(parts, strings.TrimPrefix(record.String(), record.Header().String()))
	}
	if len(parts) > 0 && reply.Answer[0].Header().Rrtype != dns.TypeCNAME {
		slices.Sort(parts)
	}
	if reply.Rcode != dns.RcodeSuccess {
		parts = append(parts, dns.RcodeToString[reply.Rcode])
	}
	for _, record := range reply.Ns {
		parts = append(parts, "SOA of "+record.Header().Name)
	}
	return strings.ReplaceAll(strings.Join(parts, ", "), "ns.svc.cluster.local.", "@")
}

func (h machine) expect(text, want string) {
	h.t.Helper()
	if got := summary(h.exchange("udp", question(text))); got != want {
		h.t.Errorf("%s: got %q, want %q", text, got, want)
	}
}

func TestTheClustersNames(t *testing.T) {
	h := start(t, "nameserver 127.0.0.53")
	h.resolver("127.0.0.53:53", says("192.0.2.1"))
	const noData, noName = "SOA of cluster.local.", "NXDOMAIN, SOA of cluster.local."
	for text, want := range map[string]string{
		"A web.@": "10.43.0.20", "A WEB.Ns.SVC.cluster.LOCAL": "10.43.0.20", "AAAA web.@": noData, "A absent.@": noName, "AAAA absent.@": noName,
		"A web.ns.ns.svc.cluster.local": noName, "A example.com.cluster.local": noName, "A a.b.c.web.@": noName, "A *.@": noName, `A web\.ns.svc.cluster.local`: noName,
		"A @": noData, "A other.svc.cluster.local": noName, "A svc.cluster.local": noData, "A cluster.local": noData, "A dns.cluster.local": noData,
		"A db.@": "10.42.0.2, 10.42.0.3", "A db-0.db.@": "10.42.0.2", "A 10-42-0-3.db.@": "10.42.0.3", "A 10-42-0-2.web.@": "10.42.0.2",
		"A db-2.db.@": noName, "AAAA db-0.db.@": noData, "A empty.@": noName,
		"SRV _http._tcp.web.@": "0 100 80 web.@", "SRV web.@": "0 100 80 web.@", "A _http._tcp.web.@": noData,
		"SRV _tcp.web.@": noData, "SRV _udp.web.@": noName, "SRV _http._udp.web.@": noName, "SRV _ftp._tcp.web.@": noName,
		"SRV _http._tcp.db.@":              "0 100 8080 10-42-0-3.db.@, 0 100 8080 db-0.db.@",
		"A 10-42-7-7.ns.pod.cluster.local": "10.42.7.7", "A 10-42-7.ns.pod.cluster.local": noName, "A ns.pod.cluster.local": noData,
		"A out.@": "www.example., 192.0.2.1", "CNAME out.@": "www.example.", "A in.@": "web.@, 10.43.0.20", "AAAA in.@": "web.@, " + noData,
		"A lost.@": "gone.example., NXDOMAIN", "A ring.@": "SERVFAIL", "A x.out.@": noName,
		"PTR 20.0.43.10.in-addr.arpa": "web.@", "PTR 2.0.42.10.in-addr.arpa": "db-0.db.@", "PTR 3.0.42.10.in-addr.arpa": "10-42-0-3.db.@",
		"PTR 4.0.42.10.in-addr.arpa": "NXDOMAIN, SOA of 42.10.in-addr.arpa.", "PTR 0.42.10.in-addr.arpa": "SOA of 42.10.in-addr.arpa.",
		"PTR 10.0.43.10.in-addr.arpa": "ns.dns.cluster.local.", "PTR 1.1.168.192.in-addr.arpa": "192.0.2.1",
		"SOA cluster.local": "ns.dns.cluster.local. hostmaster.cluster.local. 1 7200 1800 86400 5", "NS cluster.local": "ns.dns.cluster.local.",
		"A ns.dns.cluster.local": "10.43.0.10", "TXT dns-version.cluster.local": `"1.1.0"`, "AXFR cluster.local": "REFUSED",
		"A pi": "192.168.1.2", "AAAA pi": "SOA of pi.", "A notcluster.local": "192.0.2.1",
		"A web.@.lan": "NXDOMAIN, SOA of svc.cluster.local.lan.", "AAAA 10-42-7-7.ns.pod.cluster.local.a.example": "NXDOMAIN, SOA of pod.cluster.local.a.example.",
		"A cluster.local.example": "192.0.2.1", `A web\.svc.cluster.local.example`: "192.0.2.1",
	} {
		for _, network := range []string{"udp", "tcp"} {
			query := question(text)
			reply := h.exchange(network, query)
			if got := summary(reply); got != want || len(reply.Answer) > 0 && reply.Answer[0].Header().Name != query.Question[0].Name {
				t.Errorf("%s over %s: got %q, want %q, in\n%s", text, network, got, want, reply)
			}
		}
	}
	if reply := h.exchange("udp", question("SRV _http._tcp.db.@")); len(reply.Extra) != 2 || !reply.Authoritative || !reply.RecursionAvailable {
		t.Errorf("got\n%s", reply)
	}
}

func TestSizesAndEDNS(t *testing.T) {
	h := start(t, "nameserver 127.0.0.53")
	var many []string
	for i := range 100 {
		many = append(many, fmt.Sprint("192.0.2.", i))
	}
	h.resolver("127.0.0.53:53", says(many...))
	for _, name := range []string{"A many.@", "A big.example"} {
		plain, extended, whole := h.exchange("udp", question(name)), h.exchange("udp", question(name).SetEdns0(4096, false)), h.exchange("tcp", question(name))
		if !plain.Truncated || plain.IsEdns0() != nil || !extended.Truncated || extended.IsEdns0() == nil || len(extended.Answer) <= len(plain.Answer) ||
			whole.Truncated || len(whole.Answer) != 100 {
			t.Errorf("%s: got\n%s\n%s\n%s", name, plain, extended, whole)
		}
	}
	if reply := h.exchange("udp", question("SRV some.@")); reply.Truncated || len(reply.Answer) != 7 || len(reply.Extra) != 0 {
		t.Errorf("only the additional records are too many, and got\n%s", reply)
	}
	future := question("A web.@").SetEdns0(1232, false)
	future.IsEdns0().SetVersion(1)
	if reply := h.exchange("udp", future); reply.Rcode != dns.RcodeBadVers {
		t.Errorf("got\n%s", reply)
	}
}

func TestBrokenQueriesDoNoHarm(t *testing.T) {
	h := start(t, "")
	conn, whole := h.dial("udp"), netlab.Must(question("A web.@").SetEdns0(1232, true).Pack())
	defer conn.Close()
	for size := range whole {
		changed := slices.Clone(whole)
		changed[size] ^= 0xff
		netlab.Must(conn.Write(whole[:size]))
		netlab.Must(conn.Write(changed))
		h.expect("A web.@", "10.43.0.20")
	}
}

func TestForwardingFollowsResolvConfAndZones(t *testing.T) {
	h := start(t, "", "corp=127.0.0.4:5353", "Lab.Corp.=127.0.0.9", "lab.corp=127.0.0.5")
	for address, answer := range map[string]string{"127.0.0.1:53": "192.0.2.1", "127.0.0.2:53": "192.0.2.2", "[::1]:53": "192.0.2.3", "127.0.0.4:5353": "192.0.2.4", "127.0.0.5:53": "192.0.2.5"} {
		h.resolver(address, says(answer))
	}
	h.resolver("127.0.0.6:53", func(reply, _ *dns.Msg) bool { reply.Rcode = dns.RcodeRefused; return true })
	h.resolver("127.0.0.7:53", func(reply, query *dns.Msg) bool {
		if query.IsEdns0() != nil {
			reply.Rcode = dns.RcodeFormatError
		}
		return says("192.0.2.7")(reply, query)
	})
	netlab.Shell(t, h.config.Namespace, "ip address add 10.43.0.10/32 dev lo")
	h.resolver("10.43.0.10:53", says("192.0.2.10"))
	for content, want := range map[string]string{
		"":                         "SERVFAIL",
		"# nameserver 127.0.0.2\n": "SERVFAIL",
		"nameserver 10.43.0.10\n":  "SERVFAIL",
		"nameserver ::1":           "192.0.2.3",
		"nameserver 127.0.0.7":     "192.0.2.7",
		"\ufeffnameserver\t127.0.0.2 # the router\r\nnameserver 127.0.0.1\r\n":                         "192.0.2.2",
		"search lan\nnameserver x\nnameserver 127.0.0.9\nnameserver 127.0.0.6\nnameserver 127.0.0.1\n": "192.0.2.1",
	} {
		netlab.Check(t, os.WriteFile(h.config.ResolvConf+".new", []byte(content), 0o600))
		netlab.Check(t, os.Rename(h.config.ResolvConf+".new", h.config.ResolvConf))
		h.expect("A www.example", want)
		h.expect("A notcorp", want)
		h.expect("A www.CORP", "192.0.2.4")
		h.expect("A web.@.corp", "192.0.2.4")
		h.expect("A www.lab.corp", "192.0.2.5")
	}
	netlab.Check(t, os.Remove(h.config.ResolvConf))
	h.expect("A www.example", "SERVFAIL")
}

func TestASilentResolverIsAskedLast(t *testing.T) {
	h := start(t, "nameserver 127.0.0.2\nnameserver 127.0.0.3")
	var asked atomic.Int32
	h.resolver("127.0.0.2:53", func(_, _ *dns.Msg) bool { asked.Add(1); return false })
	h.resolver("127.0.0.3:53", says("192.0.2.3"))
	for range 3 {
		h.expect("A www.example", "192.0.2.3")
	}
	if asked.Load() != 1 {
		t.Errorf("it was asked %d times", asked.Load())
	}
}

func TestALoopThroughAnotherResolverEnds(t *testing.T) {
	h := start(t, "nameserver 127.0.0.2")
	var asked atomic.Int32
	var passing sync.Mutex
	h.resolver("127.0.0.2:53", func(reply, query *dns.Msg) bool {
		passing.Lock()
		defer passing.Unlock()
		asked.Add(1)
		reply.Rcode = h.exchange("udp", query).Rcode
		return true
	})
	h.expect("A www.example", "SERVFAIL")
	passing.Lock()
	defer passing.Unlock()
	if asked.Load() != 1 {
		t.Errorf("the query went round %d times", asked.Load())
	}
}

func TestWaitingQueriesAreBounded(t *testing.T) {
	h := start(t, "nameserver 127.0.0.2")
	h.resolver("127.0.0.2:53", says("192.0.2.2"))
	for range maxForwards {
		h.forwarder.waiting <- struct{}{}
	}
	h.expect("A www.example", "SERVFAIL")
	h.expect("A web.@", "10.43.0.20")
	<-h.forwarder.waiting
	for range 2 {
		h.expect("A www.example", "192.0.2.2")
	}
}

func TestParseForward(t *testing.T) {
	for text, want := range map[string]string{
		"Corp.Example=192.0.2.1": "{corp.example. 192.0.2.1:53}", "lan. = 192.0.2.1:5353": "{lan. 192.0.2.1:5353}",
		".=fd00::1": "{. [fd00::1]:53}", "lan=[fd00::1]:54": "{lan. [fd00::1]:54}",
		"lan": "is not ZONE=IP", "=192.0.2.1": "not a domain name", "a..b=192.0.2.1": "not a domain name", "*.lan=192.0.2.1": "not a domain name",
		"lan=": "not a resolver's", "lan=router": "not a resolver's", "lan=192.0.2.1:0": "not a resolver's", "lan=0.0.0.0": "not a resolver's",
	} {
		if got := fmt.Sprintln(ParseForward(text)); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}
