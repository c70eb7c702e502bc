package apiserver

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"mini/internal/auth"
	"mini/internal/inflight"
	"mini/internal/kinds/wire"
	"mini/internal/metrics"
	"mini/internal/registry"
	"mini/internal/store"
)

const (
	// A bundle lasts between one and two of these, so that no watch long outlasts the right to it.
	bundleLifetime = 50 * time.Minute
	// maxOrderBytes is far more than a namespace and a name take.
	maxOrderBytes = 4 << 10
)

// bundle is all the watches of an agent in one request: see wire.BundlePath. An agent has dozens,
// and as a request of its own each would hold some 25 kB.
type bundle struct {
	server *server
	w      http.ResponseWriter
	r      *http.Request
	// members and buffer belong to the handler's goroutine.
	members map[uint32]*member
	buffer  *bufio.Writer

	mu sync.Mutex
	// waiting are the paced members that will be due at the bundle's next turn.
	due, waiting []*member
	wake         chan struct{}
}

// member is one watch of a bundle.
type member struct {
	*call
	number uint32
	source *registry.Watch
	ticket *inflight.Ticket
}

// order begins a watch, or ends it if it has no URI.
type order struct {
	number uint32
	uri    string
}

// serveBundle needs no right but that of being a node: each watch is authorized as if it had come alone.
func (s *server) serveBundle(w http.ResponseWriter, r *http.Request) error {
	user, err := s.identify(r)
	if err != nil {
		return err
	}
	if _, isNode := user.Node(); !isNode || r.Method != http.MethodPost || r.ProtoMajor != 2 {
		return noSuchResource()
	}
	return s.admit(w, r, user, auth.Attributes{Verb: "watch"}, func(w http.ResponseWriter, r *http.Request) error {
		ctx, cancel := context.WithTimeout(r.Context(), bundleLifetime+rand.N(bundleLifetime))
		defer cancel()
		b := &bundle{server: s, w: w, r: r.WithContext(ctx), members: map[uint32]*member{}, wake: make(chan struct{}, 1)}
		defer func() {
			for number := range b.members {
				b.end(number)
			}
		}()
		orders := make(chan order)
		go func() {
			defer cancel()
			readOrders(ctx, r.Body, orders)
		}()
		w.Header().Set("Content-Type", "application/octet-stream")
		// However it ends, the agent's next step is to watch again from where it is.
		for err := (stream{w}).flush(); err == nil; err = b.flush(err) {
			select {
			case <-ctx.Done():
				return nil
			case o := <-orders:
				b.obey(o)
			case <-b.wake:
			}
			err = b.catchUp()
		}
		return nil
	})
}

func readOrders(ctx context.Context, body io.Reader, orders chan<- order) {
	for {
		var size uint32
		if binary.Read(body, binary.BigEndian, &size) != nil || size > maxOrderBytes {
			return
		}
		frame := make([]byte, size)
		_, readErr := io.ReadFull(body, frame)
		number, uri, err := wire.OpenBundled(frame)
		if readErr != nil || err != nil {
			return
		}
		select {
		case orders <- order{number, string(uri)}:
		case <-ctx.Done():
			return
		}
	}
}

func (b *bundle) obey(o order) {
	if b.end(o.number); o.uri == "" {
		return
	}
	b.server.NodesTurn.Pass()
	if err := b.begin(o); err != nil {
		b.fail(o.number, err)
	} else {
		_, _ = b.out().Write(wire.AppendBundled(nil, o.number, 0))
	}
}

func (b *bundle) begin(o order) error {
	ctx, s := b.r.Context(), b.server
	target, err := url.ParseRequestURI(o.uri)
	if err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	r, user := &http.Request{Method: http.MethodGet, URL: target}, auth.UserOf(ctx)
	asked := attributes(r)
	if err := s.authorize(ctx, user, asked); err != nil {
		return err
	}
	c, err := s.newCall(b.w, b.r, asked, target.Query())
	if err != nil {
		return err
	}
	if at, _ := c.route(); c.Verb != "watch" || at.verbs[c.Verb] == nil || !isProtobuf(c.kind.New()) {
		return apierrors.NewBadRequest("only a watch of a built-in kind can be bundled")
	}
	options, err := c.listOptions()
	if err != nil {
		return err
	}
	if options.revision == 0 {
		return apierrors.NewBadRequest("a bundled watch needs a resourceVersion")
	}
	c.out, c.query, c.Fields = output{mediaType: runtime.ContentTypeProtobuf}, nil, nil
	m := &member{call: c, number: o.number, ticket: s.gate.Enter(inflight.Nodes, user.Name, true)}
	if m.ticket == nil {
		return tooMany(user, "watches and streams open")
	}
	pacer := c.pacerOf(options.selector)
	c.everyAgentsForm = pacer != nil && c.lean
	m.source, err = s.Registry.Watch(ctx, c.kind, options.selector, store.WatchOptions{
		After: options.revision, Latest: pacer != nil, Notify: func() { b.attend(m, pacer) },
	})
	if err != nil {
		m.ticket.Leave()
		return err
	}
	b.members[m.number] = m
	return nil
}

func (b *bundle) end(number uint32) {
	m := b.members[number]
	if m == nil {
		return
	}
	delete(b.members, number)
	m.source.Stop()
	m.ticket.Leave()
	route := metrics.Route{Verb: strings.ToUpper(m.Verb), Group: m.kind.GVK.Group, Resource: m.kind.Resource}
	b.server.requests.Observe(route, http.StatusOK, -1)
}

// attend lets all paced members share one turn: a packet costs more than what is in it.
func (b *bundle) attend(m *member, p *pacer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if p == nil {
		b.makeDue(m)
	} else if b.waiting = append(b.waiting, m); len(b.waiting) == 1 {
		p.inTurn(func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.makeDue(b.waiting...)
			b.waiting = nil
		})
	}
}

// makeDue needs mu.
func (b *bundle) makeDue(members ...*member) {
	b.due = append(b.due, members...)
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

// catchUp fails only if the agent cannot be written to.
func (b *bundle) catchUp() error {
	b.mu.Lock()
	due := b.due
	b.due = nil
	b.mu.Unlock()
	for _, m := range due {
		if b.members[m.number] != m {
			continue
		}
		events, _, err := m.source.Drain()
		for i := 0; i < len(events) && err == nil; i++ {
			err = b.sendEvent(m, events[i])
		}
		if errors.Is(err, errCutShort) {
			return err
		} else if err != nil {
			b.fail(m.number, err)
		}
	}
	return nil
}

func (b *bundle) sendEvent(m *member, event registry.Event) error {
	if m.hides(event) {
		return nil
	}
	return inflight.Answering(b.r.Context(), event.Item.Size(), func() error {
		object, err := m.encoded(event)
		if err != nil {
			return err
		}
		return b.send(m.number, event.Type, object)
	})
}

func (b *bundle) fail(number uint32, err error) {
	b.end(number)
	status := statusOf(err)
	// A Status always has a protobuf form, and a failure to write shows again at the flush.
	object, _ := wire.Encode(status, status.GroupVersionKind())
	_ = b.send(number, watch.Error, object)
}

func (b *bundle) send(number uint32, eventType watch.EventType, object []byte) error {
	var room [32]byte
	out, start := b.out(), wire.AppendEventStart(room[:0], string(eventType), len(object))
	_, _ = out.Write(append(wire.AppendBundled(out.AvailableBuffer(), number, len(start)+len(object)), start...))
	if _, err := out.Write(object); err != nil {
		return errCutShort
	}
	return nil
}

func (b *bundle) out() *bufio.Writer {
	if b.buffer == nil {
		b.buffer = b.server.buffers.take(stream{b.w})
	}
	return b.buffer
}

// flush sends what has been written, unless there is an error already.
func (b *bundle) flush(err error) error {
	if b.buffer == nil || err != nil {
		return err
	}
	err = b.buffer.Flush()
	b.server.buffers.give(b.buffer)
	if b.buffer = nil; err != nil {
		return err
	}
	return stream{b.w}.flush()
}
