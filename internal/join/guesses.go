package join

import (
	"net/netip"
	"sync"
	"time"

	"k8s.io/utils/lru"
)

// An address may be wrong ten times at once, and after that once a second. There is no limit for
// all addresses together, or anyone could keep every machine from joining.
const (
	guessBurst    = 10
	guessInterval = time.Second
	guessers      = 1024
)

// guessLimiter counts wrong tokens.
type guessLimiter struct {
	mu sync.Mutex
	// paidUpAt maps an address to the time by which its guesses will have been forgotten.
	paidUpAt *lru.Cache
}

// take charges an attempt before it is judged, so that many at once gain nothing. forgive is for
// one that turns out to be right.
func (l *guessLimiter) take(remote string, now time.Time) (forgive func(), allowed bool) {
	peer, _ := netip.ParseAddrPort(remote)
	address := peer.Addr().Unmap().WithZone("")
	if address.Is6() {
		// One machine can have all of a /64.
		address = netip.PrefixFrom(address, 64).Masked().Addr()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	known, _ := l.paidUpAt.Get(address)
	due, _ := known.(*time.Time)
	if due == nil || due.Before(now) {
		due = &now
		l.paidUpAt.Add(address, due)
	}
	if due.Sub(now) > (guessBurst-1)*guessInterval {
		return nil, false
	}
	*due = due.Add(guessInterval)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		*due = due.Add(-guessInterval)
	}, true
}
