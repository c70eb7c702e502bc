package overlay

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"mini/internal/network/kernel"
)

const networkID = 1

func findDevice() (netlink.Link, error) {
	link, err := netlink.LinkByName(kernel.OverlayLink)
	if errors.As(err, &netlink.LinkNotFoundError{}) {
		return nil, nil
	}
	return link, err
}

func removeDevice() error {
	link, err := findDevice()
	if link != nil {
		err = netlink.LinkDel(link)
	}
	if err != nil {
		return fmt.Errorf("remove the link %s: %w", kernel.OverlayLink, err)
	}
	return nil
}

// ensureDevice keeps a device that is right, so that a restart loses no packet.
func (p Plan) ensureDevice(u underlay) (index int, err error) {
	want := &netlink.Vxlan{LinkAttrs: netlink.NewLinkAttrs(), VxlanId: networkID, Port: kernel.OverlayPort, VtepDevIndex: u.link, SrcAddr: u.source.AsSlice()}
	want.Name, want.HardwareAddr, want.MTU = kernel.OverlayLink, hardwareAddress(p.Self.Pods), u.podMTU
	link, err := findDevice()
	if err != nil {
		return 0, err
	}
	if have, ok := link.(*netlink.Vxlan); !ok || have.VxlanId != want.VxlanId || have.Port != want.Port || have.Learning ||
		have.VtepDevIndex != want.VtepDevIndex || kernel.Addr(have.SrcAddr) != u.source || !bytes.Equal(have.HardwareAddr, want.HardwareAddr) {
		if err := removeDevice(); err != nil {
			return 0, err
		}
		if err := netlink.LinkAdd(want); err != nil {
			return 0, fmt.Errorf("create it (the kernel needs the module vxlan; on one LAN, --overlay direct does without): %w", err)
		}
		link = want
	}
	// Without IPv6 the device sends nothing of its own.
	if err := kernel.Enable("ipv6/conf/" + kernel.OverlayLink + "/disable_ipv6"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, err
	}
	if err := kernel.Enable("ipv4/conf/" + kernel.OverlayLink + "/forwarding"); err != nil {
		return 0, err
	}
	if link.Attrs().MTU != u.podMTU {
		if err := netlink.LinkSetMTU(link, u.podMTU); err != nil {
			return 0, fmt.Errorf("set its MTU to %d: %w", u.podMTU, err)
		}
	}
	if link.Attrs().Flags&net.FlagUp == 0 {
		if err := netlink.LinkSetUp(link); err != nil {
			return 0, fmt.Errorf("bring it up on UDP port %d: %w", kernel.OverlayPort, err)
		}
	}
	return link.Attrs().Index, nil
}

// ensurePeers gives each peer a neighbour entry (next hop to MAC) and a forwarding entry (MAC to
// tunnel address). Nothing is learnt or flooded.
func (p Plan) ensurePeers(device int) error {
	var neighbours, forwarding []netlink.Neigh
	for _, peer := range p.Peers {
		entry := netlink.Neigh{LinkIndex: device, State: netlink.NUD_PERMANENT, HardwareAddr: hardwareAddress(peer.Pods)}
		entry.Family, entry.IP = unix.AF_INET, peer.Pods.Addr().AsSlice()
		neighbours = append(neighbours, entry)
		entry.Family, entry.IP, entry.Flags = unix.AF_BRIDGE, peer.Tunnel().AsSlice(), netlink.NTF_SELF
		forwarding = append(forwarding, entry)
	}
	return errors.Join(ensureNeighbours(device, unix.AF_BRIDGE, forwarding), ensureNeighbours(device, unix.AF_INET, neighbours))
}

func ensureNeighbours(device, family int, want []netlink.Neigh) error {
	have, err := kernel.Dump(func() ([]netlink.Neigh, error) { return netlink.NeighList(device, family) })
	if err != nil {
		return fmt.Errorf("list its neighbours: %w", err)
	}
	key := func(n netlink.Neigh) string {
		if family == unix.AF_BRIDGE {
			return n.HardwareAddr.String()
		}
		return n.IP.String()
	}
	stale := map[string]netlink.Neigh{}
	for _, entry := range have {
		stale[key(entry)] = entry
	}
	for _, entry := range want {
		old := stale[key(entry)]
		delete(stale, key(entry))
		if old.State&netlink.NUD_PERMANENT == 0 || !old.IP.Equal(entry.IP) || !bytes.Equal(old.HardwareAddr, entry.HardwareAddr) {
			err = errors.Join(err, netlink.NeighSet(&entry))
		}
	}
	for _, entry := range stale {
		if entry.State&netlink.NUD_PERMANENT != 0 {
			err = errors.Join(err, netlink.NeighDel(&entry))
		}
	}
	if err != nil {
		return fmt.Errorf("set its neighbours: %w", err)
	}
	return nil
}
