package apiserver

import (
	"bufio"
	"io"
	"slices"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"mini/internal/auth"
	"mini/internal/inflight"
	"mini/internal/kinds"
	"mini/internal/kinds/wire"
	"mini/internal/registry"
	"mini/internal/store"
)

// This file bounds the cost of what every agent follows: a change is encoded once, a busy server
// sends changes in batches, and an agent that returns is sent only what it lacks.

// form is all that decides the bytes of an item in an answer.
type form struct {
	kind          *kinds.Kind
	out           output
	outline, lean bool
}

// encoded gives an item as the request wants it, in bytes that it shares with other requests.
func (c *call) encoded(event registry.Event) ([]byte, error) {
	encode := func() ([]byte, error) {
		obj, err := event.Object()
		if err == nil {
			obj, err = c.kind.FromStored(c.r.Context(), obj)
		}
		if err != nil {
			return nil, err
		}
		return c.out.encode(c.view(c.permitted(obj)))
	}
	// A table has ages in it, and one caller must not wait for another's call of a webhook.
	if event.Revision != event.Item.Revision || c.out.as == asTable || c.callsOut() {
		return encode()
	}
	if c.everyAgentsForm {
		return event.Item.Kept(encode)
	}
	if c.form == nil {
		c.form = form{c.kind, c.out, c.outline, c.lean}
	}
	return event.Item.Encoded(c.form, encode)
}

// leaveOutKnown takes from a page what the caller says that it has, and lets it check that.
func (c *call) leaveOutKnown(page *registry.Page) error {
	if !c.query.Has(wire.ChangedAfter) {
		return nil
	}
	after, err := strconv.ParseInt(c.query.Get(wire.ChangedAfter), 10, 64)
	if err != nil {
		return apierrors.NewBadRequest(wire.ChangedAfter + " must be a resource version that this server gave out")
	}
	var digest wire.Digest
	page.Items = slices.DeleteFunc(page.Items, func(item *store.Item) bool {
		digest.Add(item.Revision)
		return item.Revision <= after
	})
	c.w.Header().Set(wire.DigestHeader, strconv.FormatUint(uint64(digest), 10))
	return nil
}

const (
	// After a quiet time a change goes to paceBurst agents at once, and otherwise to one each paceInterval.
	// Whatever else changes while an agent waits goes with it, so the work is bounded however busy the cluster.
	paceBurst    = 1000
	paceInterval = 2500 * time.Microsecond
	// So many agents take their turns together, while what they are sent is in the processor's cache.
	cohortSize = 16
)

// pacer gives turns to the agents that watch all Nodes, Services or EndpointSlices.
type pacer struct {
	mu        sync.Mutex
	last      time.Time
	turnstile inflight.Turnstile
	// open is the cohort that the next agent joins, if there is one.
	open *[]func()
}

// pacerOf gives nil for a watch that gets every event, and at once.
func (c *call) pacerOf(s registry.Selector) *pacer {
	if _, isNode := auth.UserOf(c.r.Context()).Node(); !isNode || s.Labels != nil && !s.Labels.Empty() || s.Fields != nil && !s.Fields.Empty() {
		return nil
	}
	switch c.kind.GroupResource().String() {
	case "nodes", "services", "endpointslices.discovery.k8s.io":
		return &c.server.pacer
	}
	return nil
}

// inTurn does not block, and calls send in another goroutine.
func (p *pacer) inTurn(send func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if earliest := now.Add(-paceBurst * paceInterval); p.last.Before(earliest) {
		p.last = earliest
	}
	p.last = p.last.Add(paceInterval)
	if p.open == nil || len(*p.open) == cohortSize {
		cohort := new([]func())
		p.open = cohort
		time.AfterFunc(p.last.Sub(now), func() { p.serve(cohort) })
	}
	*p.open = append(*p.open, send)
}

func (p *pacer) serve(cohort *[]func()) {
	p.turnstile.Pass()
	p.mu.Lock()
	if p.open == cohort {
		p.open = nil
	}
	p.mu.Unlock()
	for _, send := range *cohort {
		send()
	}
}

// buffers are lent to answers while they are written, so that a quiet watch holds none.
type buffers struct{ pool sync.Pool }

func (b *buffers) take(w io.Writer) *bufio.Writer {
	buffer, _ := b.pool.Get().(*bufio.Writer)
	if buffer == nil {
		// With the header of an HTTP/2 frame this fills two TLS records. A byte more would cost a third packet.
		return bufio.NewWriterSize(w, 32<<10-9)
	}
	buffer.Reset(w)
	return buffer
}

func (b *buffers) give(buffer *bufio.Writer) {
	buffer.Reset(nil)
	b.pool.Put(buffer)
}
