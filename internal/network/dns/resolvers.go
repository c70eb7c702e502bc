package dns

import (
	"fmt"
	"io"
	"net/netip"
	"os"
	"strings"

	"github.com/miekg/dns"
)

const (
	// Port is where clients expect a resolver.
	Port = 53
	// maxResolvConf bounds what is read of resolv.conf.
	maxResolvConf = 64 << 10
)

// Forward sends the queries for a zone to a resolver. Several may name one zone.
type Forward struct {
	// Zone is in lower case, with a final dot.
	Zone     string
	Resolver netip.AddrPort
}

// ParseForward reads ZONE=IP[:PORT]. The zone "." replaces the host's resolvers.
func ParseForward(text string) (Forward, error) {
	zone, target, found := strings.Cut(text, "=")
	zone, target = strings.ToLower(strings.TrimSpace(zone)), strings.TrimSpace(target)
	if !found {
		return Forward{}, fmt.Errorf("%q is not ZONE=IP[:PORT], as in corp.example=192.168.1.53", text)
	}
	if _, ok := dns.IsDomainName(zone); !ok || strings.Trim(zone, "abcdefghijklmnopqrstuvwxyz0123456789-_./") != "" {
		return Forward{}, fmt.Errorf("%q: the zone %q is not a domain name", text, zone)
	}
	resolver, err := netip.ParseAddrPort(target)
	if address, addressErr := netip.ParseAddr(target); addressErr == nil {
		resolver, err = netip.AddrPortFrom(address, Port), nil
	}
	if err != nil || resolver.Port() == 0 || resolver.Addr().IsUnspecified() || resolver.Addr().IsMulticast() {
		return Forward{}, fmt.Errorf("%q: %q is not a resolver's IP address, with or without a port", text, target)
	}
	return Forward{Zone: dns.Fqdn(zone), Resolver: netip.AddrPortFrom(resolver.Addr().Unmap(), resolver.Port())}, nil
}

// zoneResolvers gives the resolvers of the longest zone that holds name.
func zoneResolvers(forwards []Forward, name string) []netip.AddrPort {
	var resolvers []netip.AddrPort
	longest := 0
	for _, forward := range forwards {
		if len(forward.Zone) < longest || !dns.IsSubDomain(forward.Zone, name) {
			continue
		}
		if len(forward.Zone) > longest {
			resolvers, longest = nil, len(forward.Zone)
		}
		resolvers = append(resolvers, forward.Resolver)
	}
	return resolvers
}

// hostResolvers reads the file for each query. That costs microseconds, and follows every way of
// changing it (rename, symbolic link, mount) with nothing to watch.
func hostResolvers(path string) []netip.AddrPort {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, maxResolvConf))
	var resolvers []netip.AddrPort
	for line := range strings.Lines(strings.TrimPrefix(string(content), "\ufeff")) {
		if comment := strings.IndexAny(line, "#;"); comment >= 0 {
			line = line[:comment]
		}
		if words := strings.Fields(line); len(words) > 1 && words[0] == "nameserver" {
			if address, err := netip.ParseAddr(words[1]); err == nil {
				resolvers = append(resolvers, netip.AddrPortFrom(address.Unmap(), Port))
			}
		}
	}
	return resolvers
}
