// Package dns answers pods' queries: the cluster's names from what the node knows, and all others
// through the resolvers that the host uses.
package dns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/net/netutil"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"mini/internal/network/catalog"
	"mini/internal/network/kernel"
	"mini/internal/reconcile"
)

const (
	// listenPort is not 53, which a resolver of the host may want on every address.
	listenPort     = 10053
	maxConnections = 256
	// never keeps the library's read time-out from waking an idle server.
	never = 100 * 365 * 24 * time.Hour
)

// Config describes a node's resolver.
type Config struct {
	// Domain is in lower case, without a final dot.
	Domain string
	// Address is the one that pods know the resolver by.
	Address           netip.Addr
	Cluster, Services netip.Prefix
	// Pods is this node's range. Other nodes' ranges are not answered: their pods have their own
	// resolver, and their gateways may stand for strangers.
	Pods    netip.Prefix
	Catalog *catalog.Catalog
	// IsNode says whether an address is this node's.
	IsNode func(netip.Addr) bool
	// NodeAddress gives the address of the node with a name, or the zero value.
	NodeAddress func(name string) netip.Addr
	Forwards    []Forward
	ResolvConf  string
	Namespace   kernel.Namespace
	// Fault is told of a query that made the server panic.
	Fault func(error)
}

// Server is a resolver with its sockets.
type Server struct {
	config    Config
	zone      zone
	forwarder *forwarder
	udp       net.PacketConn
	tcp       net.Listener
}

// Listen opens UDP and TCP on an address of the host: on the usual port, or any if that is taken.
// Queries wait until Run.
func Listen(config Config, address netip.Addr) (*Server, error) {
	s := &Server{config: config, zone: zone{config.Domain + ".", config.Address, config.Catalog}}
	err := config.Namespace.Do(func() error {
		err := s.listen(netip.AddrPortFrom(address, listenPort))
		for tries := 0; errors.Is(err, unix.EADDRINUSE) && tries < 10; tries++ {
			err = s.listen(netip.AddrPortFrom(address, 0))
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("listen for DNS queries: %w", err)
	}
	s.forwarder = &forwarder{config: config, listener: s.Address(), waiting: make(chan struct{}, maxForwards)}
	return s, nil
}

func (s *Server) listen(address netip.AddrPort) (err error) {
	// The host may not hold the address yet.
	config := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) (err error) {
		controlErr := conn.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_FREEBIND, 1) })
		return errors.Join(controlErr, err)
	}}
	if s.udp, err = config.ListenPacket(context.Background(), "udp4", address.String()); err != nil {
		return err
	}
	if s.tcp, err = config.Listen(context.Background(), "tcp4", s.Address().String()); err != nil {
		s.udp.Close()
	}
	return err
}

// Address is where the server listens.
func (s *Server) Address() netip.AddrPort { return addressOf(s.udp.LocalAddr()) }

func addressOf(address net.Addr) netip.AddrPort {
	both := address.(interface{ AddrPort() netip.AddrPort }).AddrPort()
	return netip.AddrPortFrom(both.Addr().Unmap(), both.Port())
}

// Run answers until ctx ends, and closes the sockets.
func (s *Server) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	s.forwarder.ctx = ctx
	for _, server := range []*dns.Server{
		{PacketConn: s.udp, UDPSize: udpSize, ReadTimeout: never},
		{Listener: netutil.LimitListener(s.tcp, maxConnections)},
	} {
		// Shutdown fails for a server that has not started.
		server.Handler, server.NotifyStartedFunc = s, func() { context.AfterFunc(ctx, func() { _ = server.Shutdown() }) }
		group.Go(server.ActivateAndServe)
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("answer DNS queries: %w", err)
	}
	return ctx.Err()
}

// ServeDNS implements dns.Handler.
func (s *Server) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	err := reconcile.Recovering(func() error {
		if len(query.Question) != 1 { // The header promised a question, and the message ends before it.
			_ = w.WriteMsg(new(dns.Msg).SetRcodeFormatError(query))
			return nil
		}
		reply, size := s.answer(query, addressOf(w.RemoteAddr()).Addr()), dns.MaxMsgSize
		if _, udp := w.RemoteAddr().(*net.UDPAddr); udp {
			size = dns.MinMsgSize
			if options := query.IsEdns0(); options != nil {
				size = max(size, min(int(options.UDPSize()), udpSize))
			}
		}
		fit(reply, size)
		_ = w.WriteMsg(reply) // The client will ask again.
		return nil
	})
	if err != nil {
		s.config.Fault(err)
	}
}

// fit drops additional records first, whose loss is no reason to ask again over TCP.
func fit(reply *dns.Msg, size int) {
	if reply.Compress = true; reply.Len() > size {
		reply.Extra = slices.DeleteFunc(reply.Extra, func(record dns.RR) bool { return record.Header().Rrtype != dns.TypeOPT })
		reply.Truncate(size)
	}
}
