package store

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// Watcher receives the events that match a query before or after the change, in order.
type Watcher struct {
	view     *View
	table    *table
	query    Query
	lossless bool
	latest   bool
	ready    chan struct{}
	notify   func()

	mu       sync.Mutex
	snapshot []*Item
	start    int64
	queue    []*Event
	queued   int
	err      error
}

// route is a key or a term that every event for a watcher has, or neither.
type route struct {
	isTerm bool
	text   string
}

func (q *Query) route() route {
	if q.Key == "" && len(q.Terms) > 0 {
		return route{isTerm: true, text: q.Terms[0]}
	}
	return route{text: q.Key}
}

// Watch implements Store.
func (v *View) Watch(_ context.Context, q Query, options WatchOptions) (*Watcher, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	start := options.After
	if start == 0 || options.Snapshot {
		start = max(start, v.revision)
	}
	t, err := v.table(q.Collection, start)
	if errors.Is(err, ErrExpired) && options.Latest && start >= v.tables[q.Collection].deletionFloor {
		t, err = v.table(q.Collection, 0)
	}
	if err != nil {
		return nil, err
	}
	w := &Watcher{
		view: v, table: t, query: q, lossless: options.Lossless, latest: options.Latest, notify: options.Notify,
		start: start, ready: make(chan struct{}, 1),
	}
	if options.Snapshot {
		w.snapshot = t.current(&q)
	}
	for _, event := range slices.Concat(t.forgotten(&q, start), t.since(start)) {
		w.offer(event)
	}
	if t.watchers[q.route()] == nil {
		t.watchers[q.route()] = map[*Watcher]struct{}{}
	}
	t.watchers[q.route()][w] = struct{}{}
	return w, nil
}

func (t *table) notify(event *Event) {
	offer := func(r route) {
		for w := range t.watchers[r] {
			w.offer(event)
		}
	}
	offer(route{})
	offer(route{text: event.Item.Key})
	for _, term := range event.Item.terms {
		offer(route{isTerm: true, text: term})
	}
	if event.Previous != nil {
		for _, term := range event.Previous.terms {
			if _, offered := slices.BinarySearch(event.Item.terms, term); !offered {
				offer(route{isTerm: true, text: term})
			}
		}
	}
}

func (w *Watcher) offer(event *Event) {
	if !w.query.matches(event.Item) && !w.query.matches(event.Previous) {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err != nil {
		return
	}
	// The first event of a queue has given the signal for all.
	if len(w.queue) == 0 {
		defer w.signal()
	}
	w.queue = append(w.queue, event)
	if w.queued += event.cost(); !w.lossless && w.queued > w.view.historyLimit {
		// With less to gain than half, every further event would bring another pass.
		if w.thin(); w.queued > w.view.historyLimit/2 {
			w.queue, w.err = nil, ErrTooSlow
		}
	}
}

// thin needs both locks.
func (w *Watcher) thin() {
	if !w.latest {
		return
	}
	w.queue = slices.DeleteFunc(w.queue, func(event *Event) bool {
		if event.Item.replaced {
			w.queued -= event.cost()
		}
		return event.Item.replaced
	})
}

func (w *Watcher) end(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err == nil {
		w.err = err
	}
	w.signal()
}

func (w *Watcher) signal() {
	select {
	case w.ready <- struct{}{}:
		if w.notify != nil {
			w.notify()
		}
	default:
	}
}

// Snapshot hands over, once, the items that WatchOptions.Snapshot asked for, and gives the
// revision after which events follow.
func (w *Watcher) Snapshot() ([]*Item, int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	items := w.snapshot
	w.snapshot = nil
	return items, w.start
}

// Ready receives when Drain may have something new.
func (w *Watcher) Ready() <-chan struct{} { return w.ready }

// Drain takes the waiting events without blocking. No later call returns an event at or
// before the revision that it gives. The error comes once no event is left.
func (w *Watcher) Drain() ([]*Event, int64, error) {
	w.view.mu.RLock()
	defer w.view.mu.RUnlock()
	w.mu.Lock()
	defer w.mu.Unlock()
	select {
	case <-w.ready: // This call answers it.
	default:
	}
	w.thin()
	events := w.queue
	w.queue, w.queued = nil, 0
	if w.err != nil {
		w.signal()
		if len(events) == 0 {
			return nil, 0, w.err
		}
	}
	return events, w.view.revision, nil
}

// Stop ends the watch.
func (w *Watcher) Stop() {
	w.view.mu.Lock()
	defer w.view.mu.Unlock()
	r := w.query.route()
	if delete(w.table.watchers[r], w); len(w.table.watchers[r]) == 0 {
		delete(w.table.watchers, r)
	}
}
