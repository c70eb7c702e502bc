package store

import (
	"cmp"
	"slices"
	"strings"
	"sync/atomic"
)

// table is a collection in memory: its current items, their index, recent events and watchers.
type table struct {
	Collection
	read    ReadFunc
	dropped atomic.Bool

	all    slots
	byKey  map[string]*slot
	byTerm map[string]*slots

	history []*Event
	// floor is the oldest revision after which history holds every event.
	floor int64
	// deletionFloor is the same for deletions alone.
	deletionFloor int64
	// watchers are filed by route, so that a write costs nothing for those that cannot want it.
	watchers map[route]map[*Watcher]struct{}
}

func (t *table) bytes() (sum int64) {
	for _, e := range t.byKey {
		sum += int64(e.item.size)
	}
	return sum
}

func (t *table) put(item *Item) {
	e := t.byKey[item.Key]
	var before []string
	if e == nil {
		e = &slot{item.Key, item}
		t.byKey[e.key] = e
		t.all.add(e)
	} else {
		before, e.item = e.item.terms, item
	}
	t.reindex(e, before, item.terms)
}

func (t *table) remove(key string) {
	e := t.byKey[key]
	delete(t.byKey, key)
	t.all.remove(e)
	t.reindex(e, e.item.terms, nil)
}

func (t *table) reindex(e *slot, before, after []string) {
	for _, term := range before {
		if _, kept := slices.BinarySearch(after, term); kept {
			continue
		}
		if holders := t.byTerm[term]; holders.len() > 1 {
			holders.remove(e)
		} else {
			delete(t.byTerm, term)
		}
	}
	for i, term := range after {
		if at, known := slices.BinarySearch(before, term); known {
			after[i] = before[at]
			continue
		}
		holders := t.byTerm[term]
		if holders == nil {
			holders = &slots{term: term}
			t.byTerm[term] = holders
		}
		holders.add(e)
		after[i] = holders.term
	}
}

// current gives the matching items, and looks only at those that have the query's rarest term.
func (t *table) current(q *Query) []*Item {
	candidates := &t.all
	for _, term := range q.Terms {
		if holders := t.byTerm[term]; holders.len() <= candidates.len() {
			candidates = holders
		}
	}
	var items []*Item
	for e := range candidates.from(max(q.Key, q.Prefix, q.After)) {
		if !strings.HasPrefix(e.key, q.Prefix) || q.Key != "" && e.key != q.Key {
			break
		}
		// The index answers for a single term, and each look at an item is a miss of the cache.
		if len(q.Terms) < 2 && e.key > q.After || q.matches(e.item) {
			items = append(items, e.item)
		}
	}
	return items
}

// past gives the matching items as of a revision, by undoing the events since.
func (t *table) past(q *Query, revision int64) []*Item {
	then := map[string]*Item{}
	for _, event := range slices.Backward(t.since(revision)) {
		then[event.Item.Key] = event.Previous
	}
	items := slices.DeleteFunc(t.current(q), func(item *Item) bool { return item.Revision > revision })
	for _, item := range then {
		if q.matches(item) {
			items = append(items, item)
		}
	}
	slices.SortFunc(items, func(a, b *Item) int { return strings.Compare(a.Key, b.Key) })
	return items
}

// forgotten stands in for the events between a revision and the history: one for each item that is still as they left it.
func (t *table) forgotten(q *Query, revision int64) (events []*Event) {
	if revision >= t.floor {
		return nil
	}
	for _, item := range t.current(q) {
		if revision < item.Revision && item.Revision <= t.floor {
			events = append(events, &Event{Item: item})
		}
	}
	slices.SortFunc(events, func(a, b *Event) int { return cmp.Compare(a.Item.Revision, b.Item.Revision) })
	return events
}

func (t *table) since(revision int64) []*Event {
	start := len(t.history)
	for start > 0 && t.history[start-1].Item.Revision > revision {
		start--
	}
	return t.history[start:]
}
