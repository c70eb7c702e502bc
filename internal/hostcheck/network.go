package hostcheck

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"mini/internal/network/firewall"
	"mini/internal/network/kernel"
)

// checkNftables writes mini's real table, with a Service that has every feature.
func checkNftables() Result {
	ranges := firewall.Ranges{Node: netip.MustParsePrefix("10.42.0.0/24"), Cluster: netip.MustParsePrefix("10.42.0.0/16"), Services: netip.MustParsePrefix("10.43.0.0/16")}
	endpoints := []netip.AddrPort{netip.MustParseAddrPort("10.42.0.2:80"), netip.MustParseAddrPort("10.42.0.3:80")}
	main := firewall.Frontend{Address: netip.MustParseAddr("10.43.0.2"), Protocol: unix.IPPROTO_TCP, Port: 80}
	nodePort := firewall.Frontend{Protocol: unix.IPPROTO_TCP, Port: 30080}
	var service firewall.Part
	port := service.Port(ranges, "check", main)
	anywhere := port.Anywhere(firewall.Pool{Endpoints: endpoints, Affinity: time.Hour})
	service.Serve(main, anywhere)
	service.Serve(nodePort, port.ByOrigin(anywhere, port.Here(firewall.Pool{Endpoints: endpoints})))
	err := disposably(unix.CLONE_NEWNET, func() error {
		table, err := firewall.Open("")
		if err != nil {
			return err
		}
		defer table.Close()
		return table.Replace(map[string]firewall.Part{"base": firewall.Base(ranges), "service": service})
	})
	return outcome("nftables", err, "mini's rules load", Failed, moduleFix("nf_tables nft_chain_nat nft_nat nft_masq nft_ct nft_fib_inet nft_numgen nft_reject_inet"))
}

func tryLink(link netlink.Link) error {
	return disposably(unix.CLONE_NEWNET, func() error {
		if err := netlink.LinkAdd(link); err != nil {
			return fmt.Errorf("create a %s link: %w", link.Type(), err)
		}
		return netlink.LinkSetUp(link)
	})
}

func checkVeth() Result {
	link := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: "peer"}
	link.Name = "check"
	return outcome("veth", tryLink(link), "a pod's link can be made", Failed, moduleFix("veth"))
}

func checkVXLAN() Result {
	link := &netlink.Vxlan{LinkAttrs: netlink.NewLinkAttrs(), VxlanId: 1, Port: kernel.OverlayPort}
	link.Name = "check"
	return outcome("vxlan", tryLink(link), "the link to other nodes can be made", Warning,
		"pods on different nodes need it: "+moduleFix("vxlan")+". On one LAN, --overlay direct does without")
}

func checkOverlayPort() Result {
	const name = "overlay-port"
	// The link outlives the process.
	if _, err := netlink.LinkByName(kernel.OverlayLink); err == nil {
		return Result{Name: name, State: OK, Detail: fmt.Sprintf("UDP %d is mini's", kernel.OverlayPort)}
	}
	socket, err := net.ListenPacket("udp4", ":"+strconv.Itoa(kernel.OverlayPort))
	if err == nil {
		err = socket.Close()
	}
	return outcome(name, err, fmt.Sprintf("UDP %d is free", kernel.OverlayPort), Warning,
		"pods on different nodes need it: remove the other VXLAN link ('ip -d link show type vxlan'; k3s leaves flannel.1), or use --overlay direct")
}

func checkAPIPort(c Config) Result {
	const name = "api-port"
	if c.APIIsOurs {
		return Result{Name: name, State: OK, Detail: fmt.Sprintf("TCP %d is mini's", c.API.Port())}
	}
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(c.API))
	if err == nil {
		err = listener.Close()
	}
	fix := "correct --bind-address or --https-listen-port"
	if errors.Is(err, unix.EADDRINUSE) {
		fix = fmt.Sprintf("stop the program that holds it ('sudo ss -ltnp sport = %d' names it), or choose another with --https-listen-port", c.API.Port())
	}
	return outcome(name, err, fmt.Sprintf("TCP %d is free", c.API.Port()), Failed, fix)
}
