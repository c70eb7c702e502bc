package dns

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

const (
	// maxAliases ends a ring of ExternalName Services.
	maxAliases = 8
	// udpSize crosses any real path without fragments.
	udpSize = 1232
)

// answer gives the whole reply to a query with one question.
func (s *Server) answer(query *dns.Msg, client netip.Addr) *dns.Msg {
	reply := new(dns.Msg).SetReply(query)
	options, question := query.IsEdns0(), query.Question[0]
	switch {
	case !s.config.Pods.Contains(client) && !client.IsLoopback() && !s.config.IsNode(client):
		reply.Rcode = dns.RcodeRefused
	case options != nil && options.Version() != 0:
		reply.Rcode = dns.RcodeBadVers
	case query.Opcode != dns.OpcodeQuery:
		reply.Rcode = dns.RcodeNotImplemented
	case question.Qclass != dns.ClassINET || question.Qtype == dns.TypeAXFR || question.Qtype == dns.TypeIXFR:
		reply.Rcode = dns.RcodeRefused
	default:
		reply.RecursionAvailable = true
		s.resolve(reply, request{strings.ToLower(question.Name), question.Qtype, options != nil && options.Do(), query.CheckingDisabled})
		// Some clients compare the spelling, having varied it against forgery.
		for _, record := range reply.Answer {
			if strings.EqualFold(record.Header().Name, question.Name) {
				record.Header().Name = question.Name
			}
		}
	}
	if options != nil {
		reply.SetEdns0(udpSize, options.Do())
	}
	return reply
}

func (s *Server) resolve(reply *dns.Msg, r request) {
	for step := range maxAliases {
		result, origin := s.local(r)
		if origin == "" {
			s.forwarder.complete(reply, r)
			return
		}
		reply.Authoritative = reply.Authoritative || step == 0
		if len(result.all) == 1 && r.kind != dns.TypeCNAME && r.kind != dns.TypeANY {
			if alias, ok := result.all[0].(*dns.CNAME); ok {
				reply.Answer, r.name = append(reply.Answer, alias), alias.Target
				continue
			}
		}
		matching := slices.DeleteFunc(result.all, func(record dns.RR) bool { return record.Header().Rrtype != r.kind && r.kind != dns.TypeANY })
		// Most clients take the first address.
		rand.Shuffle(len(matching), func(i, j int) { matching[i], matching[j] = matching[j], matching[i] })
		reply.Answer = append(reply.Answer, matching...)
		if len(matching) == 0 {
			reply.Ns = []dns.RR{s.zone.soa(origin)}
		} else if r.kind == dns.TypeSRV {
			reply.Extra = result.glue
		}
		if !result.exists {
			reply.Rcode = dns.RcodeNameError
		}
		return
	}
	reply.Rcode, reply.Answer = dns.RcodeServerFailure, nil
}

// local gives the records at a name and the origin of their zone, or no origin if the name is not the cluster's.
func (s *Server) local(r request) (_ records, origin string) {
	if dns.IsSubDomain(s.zone.origin, r.name) {
		return s.zone.lookup(r.name), s.zone.origin
	}
	if origin := s.searched(r.name); origin != "" {
		return records{}, origin
	}
	if prefix := reversePrefix(r.name); prefix.IsValid() {
		// Addresses of the host's networks keep the host's names, even if they are endpoints.
		for _, ours := range []netip.Prefix{s.config.Cluster, s.config.Services} {
			if !ours.Contains(prefix.Addr()) || prefix.Bits() < ours.Bits() {
				continue
			}
			labels := dns.SplitDomainName(r.name)
			origin = strings.Join(labels[len(labels)-2-(ours.Bits()+7)/8:], ".") + "."
			switch {
			case prefix.IsSingleIP():
				return s.zone.pointers(r.name, prefix.Addr()), origin
			case r.name == origin:
				return found(s.zone.soa(origin)), origin
			}
			return found(), origin
		}
	}
	if r.kind == dns.TypeA || r.kind == dns.TypeAAAA {
		if address := s.config.NodeAddress(strings.TrimSuffix(r.name, ".")); address.IsValid() {
			return found(addressRecord(r.name, address)), r.name
		}
	}
	return records{}, ""
}

// searched gives an origin for one of the cluster's names with a search domain after it, such as
// web.default.svc.cluster.local.lan. Clients try that before the name itself, so forwarding it
// would make the cluster's own names slow, or fail, whenever the host's resolvers are away.
func (s *Server) searched(name string) (origin string) {
	// Such a name may be another cluster's, if the user has said who knows it.
	if slices.ContainsFunc(s.config.Forwards, func(f Forward) bool { return f.Zone != "." && dns.IsSubDomain(f.Zone, name) }) {
		return ""
	}
	for _, start := range dns.Split(name) {
		if rest := name[start:]; strings.HasPrefix(rest, "svc."+s.zone.origin) || strings.HasPrefix(rest, "pod."+s.zone.origin) {
			return rest
		}
	}
	return ""
}
