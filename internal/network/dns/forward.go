package dns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/singleflight"

	"mini/internal/network/kernel"
)

const (
	// maxForwards bounds the queries that wait for a resolver. Further ones fail at once, and the
	// cluster's own names are answered regardless.
	maxForwards = 256
	// forwardTimeout is for all resolvers together, and under the 5 s after which clients give up.
	forwardTimeout = 4 * time.Second
	// leastPatience is the time that a resolver gets, however many there are.
	leastPatience = time.Second
)

// request is all of a query that affects its answer.
type request struct {
	name              string
	kind              uint16
	dnssec, unchecked bool
}

type forwarder struct {
	config Config
	// ctx ends when the server stops.
	ctx context.Context
	// listener is the server's own address.
	listener netip.AddrPort
	waiting  chan struct{}
	// flights makes equal queries share one exchange. That also ends a loop through another
	// resolver: the query comes back, and waits for itself until the time is up.
	flights singleflight.Group
	// silent is the last resolver that did not answer, which is asked last until it does.
	silent atomic.Pointer[netip.AddrPort]
}

// complete adds the resolvers' answer to a reply.
func (f *forwarder) complete(reply *dns.Msg, r request) {
	reply.Rcode = dns.RcodeServerFailure
	select {
	case f.waiting <- struct{}{}:
		defer func() { <-f.waiting }()
	default:
		return
	}
	shared, err, _ := f.flights.Do(fmt.Sprint(r), func() (any, error) { return f.ask(r) })
	if err != nil {
		return
	}
	answer := shared.(*dns.Msg).Copy()
	reply.Rcode, reply.AuthenticatedData = answer.Rcode, answer.AuthenticatedData && r.dnssec && len(reply.Answer) == 0
	reply.Answer, reply.Ns = append(reply.Answer, answer.Answer...), answer.Ns
	reply.Extra = slices.DeleteFunc(answer.Extra, func(record dns.RR) bool { return record.Header().Rrtype == dns.TypeOPT })
}

func (f *forwarder) resolvers(name string) []netip.AddrPort {
	resolvers := zoneResolvers(f.config.Forwards, name)
	if len(resolvers) == 0 {
		resolvers = hostResolvers(f.config.ResolvConf)
	}
	resolvers = slices.DeleteFunc(resolvers, func(r netip.AddrPort) bool { return r.Addr() == f.config.Address || r == f.listener })
	if silent := f.silent.Load(); silent != nil {
		if i := slices.Index(resolvers, *silent); i >= 0 {
			resolvers = append(slices.Delete(resolvers, i, i+1), *silent)
		}
	}
	return resolvers
}

func (f *forwarder) ask(r request) (*dns.Msg, error) {
	deadline, resolvers := time.Now().Add(forwardTimeout), f.resolvers(r.name)
	for i, resolver := range resolvers {
		left := time.Until(deadline)
		ctx, cancel := context.WithTimeout(f.ctx, min(left, max(leastPatience, left/time.Duration(len(resolvers)-i))))
		answer, err := f.askOne(ctx, resolver, r)
		cancel()
		if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() && left > 0 {
			f.silent.Store(&resolver)
		} else if silent := f.silent.Load(); err == nil && silent != nil && *silent == resolver {
			f.silent.Store(nil)
		}
		if err == nil && (answer.Rcode == dns.RcodeSuccess || answer.Rcode == dns.RcodeNameError) {
			return answer, nil
		}
	}
	return nil, errors.New("no resolver answered")
}

func (f *forwarder) askOne(ctx context.Context, resolver netip.AddrPort, r request) (*dns.Msg, error) {
	query := new(dns.Msg).SetQuestion(r.name, r.kind).SetEdns0(udpSize, r.dnssec)
	query.CheckingDisabled = r.unchecked
	answer, err := f.exchange(ctx, "udp", resolver, query)
	if err == nil && answer.Rcode == dns.RcodeFormatError { // An old router that knows no EDNS.
		query.Extra = nil
		answer, err = f.exchange(ctx, "udp", resolver, query)
	}
	if answer != nil && answer.Truncated {
		return f.exchange(ctx, "tcp", resolver, query)
	}
	return answer, err
}

// exchange uses a new socket, and so a new port, for each query.
func (f *forwarder) exchange(ctx context.Context, network string, resolver netip.AddrPort, query *dns.Msg) (*dns.Msg, error) {
	conn, err := kernel.In(f.config.Namespace, func() (net.Conn, error) { return new(net.Dialer).DialContext(ctx, network, resolver.String()) })
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(f.ctx, func() { conn.Close() })()
	answer, _, err := (&dns.Client{Timeout: forwardTimeout}).ExchangeWithConnContext(ctx, query, &dns.Conn{Conn: conn})
	if err == nil && len(answer.Question) > 0 && (dns.CanonicalName(answer.Question[0].Name) != query.Question[0].Name || answer.Question[0].Qtype != query.Question[0].Qtype) {
		return nil, errors.New("the answer is to another question")
	}
	return answer, err
}
