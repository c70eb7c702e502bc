package store

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"
	"time"
)

const (
	// DefaultHistoryBytes bounds the memory that past events keep alive.
	DefaultHistoryBytes = 16 << 20
	historyPerObject    = 512
	// historyAge lets a quiet cluster give that memory back. Events are dropped as writes arrive.
	historyAge = 5 * time.Minute
	// burstAge is how long a small cluster keeps all that a burst leaves.
	burstAge = 30 * time.Second
)

// ReadFunc gives a copy of the record that a back end holds under a key.
type ReadFunc func(collection, key string) ([]byte, error)

// View is the state of a store in memory. It answers every read; the back end feeds it changes
// in the order of their revisions.
type View struct {
	read         ReadFunc
	historyLimit int

	mu           sync.RWMutex
	revision     int64
	tables       map[string]*table
	history      []remembered
	historyBytes int
	objects      int
	bytes        int64
	closed       bool
}

type remembered struct {
	event *Event
	at    time.Time
}

// NewView starts an empty view at a revision.
func NewView(revision int64, historyBytes int, read ReadFunc) *View {
	return &View{read: read, historyLimit: historyBytes, revision: revision, tables: map[string]*table{}}
}

// Load adds a collection. records calls add for each stored record, best in key order.
func (v *View) Load(c Collection, records func(add func(key string, record []byte) error) error) error {
	t := &table{Collection: c, read: v.read, byKey: map[string]*slot{}, byTerm: map[string]*slots{}, watchers: map[route]map[*Watcher]struct{}{}}
	err := records(func(key string, record []byte) error {
		p, revision, err := t.unwrap(key, record)
		var item *Item
		if err == nil {
			item, _, err = t.newItem(key, revision, p, sha256.Sum256(p.data))
		}
		if err != nil {
			return fmt.Errorf("cannot read the record of %s %q: %w", c.Name, key, err)
		}
		if t.put(item); v.read == nil && !c.Resident {
			item.pinned.Store(&p)
		}
		return nil
	})
	if err != nil {
		return err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.tables[c.Name] != nil {
		return fmt.Errorf("collection %s is already registered", c.Name)
	}
	t.floor, t.deletionFloor, v.tables[c.Name] = v.revision, v.revision, t
	v.objects += len(t.byKey)
	v.bytes += t.bytes()
	return nil
}

// Bytes is the encoded size of all current objects.
func (v *View) Bytes() int64 {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.bytes
}

// table finds a collection and checks that it can answer for a revision (0 for now).
func (v *View) table(name string, revision int64) (*table, error) {
	t := v.tables[name]
	switch {
	case v.closed:
		return nil, ErrClosed
	case t == nil:
		return nil, fmt.Errorf("%s: %w", name, ErrDropped)
	case revision > v.revision:
		return nil, ErrFuture
	case revision != 0 && revision < t.floor:
		return nil, ErrExpired
	}
	return t, nil
}

// Get implements Store.
func (v *View) Get(_ context.Context, collection, key string) (*Item, error) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	t, err := v.table(collection, 0)
	if err != nil {
		return nil, err
	}
	if e := t.byKey[key]; e != nil {
		return e.item, nil
	}
	return nil, ErrNotFound
}

// List implements Store.
func (v *View) List(_ context.Context, q Query, at int64) ([]*Item, int64, error) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	t, err := v.table(q.Collection, at)
	switch {
	case err != nil:
		return nil, 0, err
	case at == 0:
		return t.current(&q), v.revision, nil
	}
	return t.past(&q, at), at, nil
}

// Apply publishes changes that have their revisions, all at once.
func (v *View) Apply(changes ...*Change) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.apply(changes...)
}

func (v *View) apply(changes ...*Change) {
	now := time.Now()
	for _, change := range changes {
		event := &Event{Item: change.Item, Previous: change.Previous, Deleted: change.Deletes()}
		if event.Previous != nil {
			event.Previous.replaced = true
		}
		t := event.Item.table
		v.objects -= len(t.byKey)
		if event.Deleted {
			t.remove(event.Item.Key)
		} else {
			t.put(event.Item)
		}
		v.objects += len(t.byKey)
		v.bytes += change.Growth()
		v.revision = event.Item.Revision
		t.history = append(t.history, event)
		v.history = append(v.history, remembered{event, now})
		v.historyBytes += event.cost()
		t.notify(event)
	}
	v.forget(now)
}

func (v *View) forget(now time.Time) {
	// A small cluster, which is likely on a small machine, makes do with a quarter: its lists are cheap.
	limit := min(v.historyLimit, v.historyLimit/4+v.objects*historyPerObject)
	lasting := v.historyLimit/32 + v.objects*historyPerObject
	for len(v.history) > 0 {
		if age := now.Sub(v.history[0].at); v.historyBytes <= limit && age <= historyAge && (v.historyBytes <= lasting || age <= burstAge) {
			return
		}
		event := v.history[0].event
		t := event.Item.table
		v.history[0], t.history[0] = remembered{}, nil
		v.history, t.history = v.history[1:], t.history[1:]
		v.historyBytes -= event.cost()
		if t.floor = event.Item.Revision; event.Deleted {
			t.deletionFloor = t.floor
		}
	}
}

// cost counts the replaced version only: the new one is in memory anyway, or is counted by
// the event that replaces it.
func (e *Event) cost() int {
	const overhead = 100
	if e.Previous == nil {
		return overhead
	}
	return overhead + e.Previous.cost()
}

// Close ends every watch and refuses further reads.
func (v *View) Close() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.closed = true
	for _, t := range v.tables {
		t.endWatches(ErrClosed)
	}
}

// Unload takes a collection away, if it is there. No change to it may be waiting for Apply.
func (v *View) Unload(name string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	t := v.tables[name]
	if t == nil {
		return
	}
	delete(v.tables, name)
	v.bytes -= t.bytes()
	v.objects -= len(t.byKey)
	v.history = slices.DeleteFunc(v.history, func(r remembered) bool { return r.event.Item.table == t })
	for _, event := range t.history {
		v.historyBytes -= event.cost()
	}
	t.all, t.byKey, t.byTerm, t.history = slots{}, nil, nil, nil
	t.dropped.Store(true)
	t.endWatches(ErrDropped)
}

func (t *table) endWatches(err error) {
	for _, watchers := range t.watchers {
		for w := range watchers {
			w.end(err)
		}
	}
}
