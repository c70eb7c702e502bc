package network

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"mini/internal/network/netlab"
)

const uplink = "ip link add eth0 type veth peer name far; ip link set eth0 up; ip link set far up; ip address add 192.168.7.1/24 dev eth0; "

func TestCheckFindsOverlaps(t *testing.T) {
	const vpn = "ip tuntap add tun0 mode tun; ip link set tun0 up; "
	for script, want := range map[string]string{
		"ip route add default via 192.168.7.9":                "",
		"ip route add 10.0.0.0/8 via 192.168.7.9":             "",
		"ip route add 0.0.0.0/1 via 192.168.7.9 table 52":     "",
		"ip address add 10.41.255.7/16 dev eth0":              "",
		vpn + "ip address add 10.8.0.2/8 dev tun0":            "",
		vpn + "ip address add 10.42.0.2/8 dev tun0":           "pod range 10.42.0.0/16 overlaps the host's network 10.42.0.2/8 on tun0",
		"ip address add 10.42.0.7/24 dev eth0":                "the pod range 10.42.0.0/16 overlaps the host's network 10.42.0.7/24 on eth0: choose another range with --cluster-cidr",
		"ip address add 10.43.9.7/24 dev eth0":                "the service range 10.43.0.0/16 overlaps the host's network 10.43.9.7/24 on eth0: choose another range with --service-cidr",
		"ip address add 10.1.0.7/8 dev eth0":                  "network 10.1.0.7/8 on eth0",
		"ip route add 10.42.7.0/24 via 192.168.7.9":           "route to 10.42.7.0/24 on eth0: choose another range with --cluster-cidr",
		"ip route add 10.43.0.0/16 via 192.168.7.9 table 52":  "route to 10.43.0.0/16 on eth0: choose another range with --service-cidr",
		"ip route add default via 10.42.0.1 dev eth0 onlink ": "router 10.42.0.1 on eth0",
	} {
		host := netlab.New(t)
		netlab.Shell(t, host, uplink+script)
		if err := Check(baseConfig(host)); (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", script, err, want)
		}
	}
}

func TestCheckPassesWhatAnEarlierRunLeft(t *testing.T) {
	eachOverlay(t, func(t *testing.T, _ *lab, one, _ *node) {
		one.pod("a")
		netlab.Check(t, Check(one.config))
	})
}

func TestCheckRefusesBadSettings(t *testing.T) {
	for want, change := range map[string]func(*Config){
		"--cluster-cidr fd00::/64 is not": func(c *Config) { c.ClusterCIDR = netip.MustParsePrefix("fd00::/64") },
		"--service-cidr invalid":          func(c *Config) { c.ServiceCIDR = netip.Prefix{} },
		"10.43.0.0/16 overlap":            func(c *Config) { c.ClusterCIDR = netip.MustParsePrefix("10.0.0.0/8") },
		"DNS address 10.44.0.10":          func(c *Config) { c.ClusterDNS = netip.MustParseAddr("10.44.0.10") },
		`domain "a b"`:                    func(c *Config) { c.ClusterDomain = "a b" },
		`--overlay "host-gw"`:             func(c *Config) { c.Overlay = "host-gw" },
		"is the cluster's own":            func(c *Config) { c.Forwards = []Forward{netlab.Must(ParseForward("svc.cluster.local=192.0.2.1"))} },
		"own resolver":                    func(c *Config) { c.Forwards = []Forward{netlab.Must(ParseForward("lan=10.43.0.10"))} },
	} {
		config := baseConfig("")
		change(&config)
		if err := Check(config); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestPodMTU(t *testing.T) {
	for _, c := range []struct {
		script, nodeIP string
		mode           Overlay
		want           int
	}{
		{"true", "127.0.0.1", VXLAN, 1450},
		{"true", "127.0.0.1", Direct, 1500},
		{"ip link set eth0 mtu 1420; ip route add default via 192.168.7.9", "127.0.0.1", VXLAN, 1370},
		{"ip route add default via 192.168.7.9 mtu 1400", "127.0.0.1", Direct, 1400},
		{"ip link set eth0 mtu 1280", "192.168.7.1", VXLAN, 1230},
		{"ip link set eth0 mtu 9000", "192.168.7.1", VXLAN, 1450},
	} {
		config := baseConfig(netlab.New(t))
		config.Overlay, config.NodeIP = c.mode, netip.MustParseAddr(c.nodeIP)
		netlab.Shell(t, config.Namespace, uplink+c.script)
		if got := netlab.Must(PodMTU(config)); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
