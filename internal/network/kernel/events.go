package kernel

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/mdlayher/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Events is a subscription to netlink groups.
type Events struct {
	conn    *netlink.Conn
	matters func(netlink.Message) bool
}

// Subscribe joins groups, a bit mask. Messages that the filter drops wake nobody; of the rest,
// those that matter are reported by Run.
func Subscribe(n Namespace, family int, groups uint32, filter []bpf.Instruction, matters func(netlink.Message) bool) (*Events, error) {
	conn, err := In(n, func() (*netlink.Conn, error) { return netlink.Dial(family, &netlink.Config{Groups: groups}) })
	if err != nil {
		return nil, fmt.Errorf("subscribe to netlink events: %w", err)
	}
	e := &Events{conn, matters}
	if err := e.filter(filter); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return e, nil
}

func (e *Events) filter(program []bpf.Instruction) error {
	raw, err := bpf.Assemble(program)
	if err == nil {
		err = e.conn.SetBPF(raw)
	}
	if err != nil {
		return fmt.Errorf("filter netlink events: %w", err)
	}
	return nil
}

// Run calls changed for the events that matter, and when some were lost. It ends the subscription
// when ctx ends.
func (e *Events) Run(ctx context.Context, changed func()) error {
	defer e.conn.Close()
	defer context.AfterFunc(ctx, func() { e.conn.Close() })()
	for {
		messages, err := e.conn.Receive()
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, unix.ENOBUFS):
			changed()
		case err != nil:
			return fmt.Errorf("read netlink events: %w", err)
		}
		for _, message := range messages {
			if e.matters(message) {
				changed()
				break
			}
		}
	}
}

// HostEvents subscribes to changes of the host's links, IPv4 addresses, routes and forwarding,
// apart from those that a pod's coming and going makes.
func HostEvents(n Namespace) (*Events, error) {
	groups := uint32(unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_NEIGH | 1<<(unix.RTNLGRP_IPV4_NETCONF-1))
	return Subscribe(n, unix.NETLINK_ROUTE, groups, neighbourFilter(0), func(m netlink.Message) bool {
		const protocolOffset = 5 // In struct rtmsg.
		switch m.Header.Type {
		case unix.RTM_NEWLINK, unix.RTM_DELLINK:
			return !bytes.HasPrefix(Attribute(m.Data, unix.SizeofIfInfomsg, unix.IFLA_IFNAME), []byte(PodLinkPrefix))
		case unix.RTM_NEWROUTE:
			return len(m.Data) > protocolOffset && m.Data[protocolOffset] != PodRoutes
		case unix.RTM_NEWNETCONF, unix.RTM_DELNETCONF:
			const header, linkAttribute, allLinks = 4, 1, "\xff\xff\xff\xff" // Of linux/netconf.h.
			return string(Attribute(m.Data, header, linkAttribute)) == allLinks
		}
		return true
	})
}

// FollowNeighbours makes HostEvents also report the removal of one link's neighbours.
func (e *Events) FollowNeighbours(link int) error { return e.filter(neighbourFilter(link)) }

// neighbourFilter keeps a LAN's steady ARP traffic from waking the process.
func neighbourFilter(link int) []bpf.Instruction {
	const typeOffset, linkOffset = 4, unix.SizeofNlMsghdr + 4
	short := func(value uint16) uint32 {
		return uint32(binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, value)))
	}
	return []bpf.Instruction{
		bpf.LoadAbsolute{Off: typeOffset, Size: 2},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: short(unix.RTM_NEWNEIGH), SkipTrue: 5},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: short(unix.RTM_GETNEIGH), SkipTrue: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: short(unix.RTM_DELNEIGH), SkipFalse: 2},
		bpf.LoadAbsolute{Off: linkOffset, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: AsLoaded(uint32(link)), SkipFalse: 1},
		bpf.RetConstant{Val: ^uint32(0)},
		bpf.RetConstant{},
	}
}

// AsLoaded is a netlink field as a filter sees it: filters load big-endian, netlink is native.
func AsLoaded(value uint32) uint32 {
	return binary.BigEndian.Uint32(binary.NativeEndian.AppendUint32(nil, value))
}

// Attribute finds a value among the attributes that follow a header of the given size.
func Attribute(data []byte, header int, kind uint16) []byte {
	attributes, _ := netlink.UnmarshalAttributes(data[min(header, len(data)):])
	for _, attribute := range attributes {
		if attribute.Type&^unix.NLA_F_NESTED == kind {
			return attribute.Data
		}
	}
	return nil
}
