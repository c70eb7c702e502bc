package storetest

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"mini/internal/store"
)

func (s *Subject) refuses(w store.Write, want error) {
	s.t.Helper()
	if _, err := s.Write(s.t.Context(), w); !errors.Is(err, want) {
		s.t.Fatalf("write of %s: got %v, want %v", w.Key, err, want)
	}
}

func compareAndSwap(s *Subject) {
	first := s.Do(Change("a", "1", nil))
	s.refuses(Change("a", "x", nil), store.ErrExists)
	second := s.Do(Change("a", "2", first))
	s.refuses(Change("a", "x", first), store.ErrConflict)
	s.refuses(removal(first), store.ErrConflict)
	s.same("after refused writes", s.Contents(), s.describe(second))

	last := s.Do(removal(second))
	if s.Value(last) != "2" || first.Revision >= second.Revision || second.Revision >= last.Revision {
		s.t.Fatalf("versions are %v", s.describe(first, second, last))
	}
	s.refuses(Change("a", "x", second), store.ErrNotFound)
	s.refuses(removal(second), store.ErrNotFound)
	if _, err := s.Get(s.t.Context(), Collection, "a"); !errors.Is(err, store.ErrNotFound) {
		s.t.Fatalf("get after delete: %v", err)
	}
}

func equalWriteChangesNothing(s *Subject) {
	item := s.Do(Change("a", "1", nil))
	before := s.describe(item)
	s.Reopen(store.DefaultHistoryBytes)
	w := s.watch(store.Query{}, store.WatchOptions{})
	s.same("the result", s.describe(s.Do(Change("a", "1", item))), before)
	if events, _, err := w.Drain(); len(events) > 0 || err != nil {
		s.t.Fatalf("the watcher got %v, %v", events, err)
	}
}

func guardStopsAWrite(s *Subject) {
	guard := s.Do(Change("guard", "open", nil))
	first, second := Change("a", "1", nil), Change("b", "1", nil)
	first.Guard, second.Guard = guard, guard
	s.Do(first)
	s.Do(Change("guard", "closed", guard))
	s.refuses(second, store.ErrGuard)
}

func oversizedObjectIsRefused(s *Subject) {
	s.refuses(Change("a", strings.Repeat("x", store.MaxObjectBytes), nil), store.ErrTooLarge)
	s.same("contents", s.Contents(), nil)
}

func oldItemsStayReadable(s *Subject) {
	first := s.Do(Change("a", "1", nil))
	second := s.Do(Change("a", "2", first))
	s.Do(removal(second))
	s.Do(Change("a", "3", nil))
	s.same("old values", []string{s.Value(first), s.Value(second)}, []string{"1", "2"})
}

func reopenKeepsEverything(s *Subject) {
	volatile := func(w store.Write) store.Write { w.Volatile = true; return w }
	s.Do(Change("durable", "1", nil))
	s.Do(volatile(Change("renewed", "2", s.Do(Change("renewed", "1", nil)))))
	s.Do(volatile(Change("volatile", "1", nil)))
	s.Do(volatile(removal(s.Do(Change("removed", "1", nil)))))
	last := s.Do(volatile(removal(s.Do(volatile(Change("brief", "1", nil))))))
	before := s.Contents()

	s.Reopen(store.DefaultHistoryBytes)
	s.same("after a clean stop", s.Contents(), before)
	w := s.watch(store.Query{}, store.WatchOptions{After: last.Revision})
	next := s.Do(Change("next", "1", nil))
	if events, _, _ := w.Drain(); len(events) != 1 || events[0].Item.Key != "next" || next.Revision <= last.Revision {
		s.t.Fatalf("after revision %d came %d, and the events %v", last.Revision, next.Revision, events)
	}
}

func concurrentIncrementsAllCount(s *Subject) {
	const writers, each = 8, 20
	s.Do(Change("n", "0", nil))
	var running sync.WaitGroup
	for writer := range writers {
		running.Go(func() {
			for done := 0; done < each; {
				item, _ := s.Get(s.t.Context(), Collection, "n")
				n, _ := strconv.Atoi(s.Value(item))
				w := Change("n", strconv.Itoa(n+1), item)
				w.Volatile = writer%2 == 0
				if _, err := s.Write(s.t.Context(), w); err == nil {
					done++
				} else if !errors.Is(err, store.ErrConflict) {
					s.t.Error(err)
					return
				}
			}
		})
	}
	running.Wait()
	item, err := s.Get(s.t.Context(), Collection, "n")
	s.must(err)
	s.same("the sum", []string{s.Value(item)}, []string{strconv.Itoa(writers * each)})
}

const smallHistory = 64 << 10

// overflowHistory makes more history than smallHistory holds, and gives the first and last version.
func (s *Subject) overflowHistory() (first, last *store.Item) {
	for i := range 20 {
		if last = s.Do(Change("big", strings.Repeat("x", 8<<10+i), last)); first == nil {
			first = last
		}
	}
	return first, last
}

func historyExpires(s *Subject) {
	s.Reopen(smallHistory)
	first, last := s.overflowHistory()
	q := store.Query{Collection: Collection}
	for revision, want := range map[int64]error{first.Revision: store.ErrExpired, last.Revision: nil, last.Revision + 1: store.ErrFuture} {
		_, _, listed := s.List(s.t.Context(), q, revision)
		_, watched := s.Watch(s.t.Context(), q, store.WatchOptions{After: revision})
		if !errors.Is(listed, want) || !errors.Is(watched, want) {
			s.t.Errorf("at revision %d: list gave %v and watch %v, want %v", revision, listed, watched, want)
		}
	}
}

func slowWatcherIsDropped(s *Subject) {
	s.Reopen(smallHistory)
	slow, lossless := s.watch(store.Query{}, store.WatchOptions{}), s.watch(store.Query{}, store.WatchOptions{Lossless: true})
	s.overflowHistory()
	s.await(slow)
	if events, _, err := slow.Drain(); len(events) > 0 || !errors.Is(err, store.ErrTooSlow) {
		s.t.Errorf("the slow watcher got %d events and %v", len(events), err)
	}
	if events, _, err := lossless.Drain(); len(events) != 20 || err != nil {
		s.t.Errorf("the lossless watcher got %d events and %v", len(events), err)
	}
}

func latestSkipsWhatIsReplaced(s *Subject) {
	s.Reopen(smallHistory)
	var notified atomic.Int32
	w := s.watch(store.Query{}, store.WatchOptions{Latest: true, Notify: func() { notified.Add(1) }})
	gone := s.Do(removal(s.Do(Change("again", "1", nil))))
	again := s.Do(Change("again", "2", nil))
	_, last := s.overflowHistory()
	s.await(w)
	events, _, err := w.Drain()
	s.must(err)
	var got []*store.Item
	for _, event := range events {
		got = append(got, event.Item)
	}
	if !slices.Equal(got, []*store.Item{gone, again, last}) || !events[0].Deleted || notified.Load() != 1 {
		s.t.Errorf("got %d events and %d notices, want a deletion, a creation, the last update and one notice", len(events), notified.Load())
	}
}

func latestOutlastsTheHistory(s *Subject) {
	s.Reopen(smallHistory)
	doomed, twice := s.Do(Change("doomed", "1", nil)), s.Do(Change("twice", "1", nil))
	known := s.Do(Change("known", "1", nil))
	added := s.Do(Change("z", "1", nil))
	twice = s.Do(Change("twice", "2", twice))
	_, big := s.overflowHistory()
	gone := s.Do(removal(doomed))
	since := func(item *store.Item) (*store.Watcher, error) {
		return s.Watch(s.t.Context(), store.Query{Collection: Collection}, store.WatchOptions{After: item.Revision, Latest: true})
	}
	w, err := since(known)
	s.must(err)
	events, _, err := w.Drain()
	s.must(err)
	w.Stop()
	var got []*store.Item
	for _, event := range events {
		got = append(got, event.Item)
	}
	s.same("what has changed, oldest first", s.describe(got...), s.describe(added, twice, big, gone))

	s.Do(removal(big))
	_, big = s.overflowHistory()
	if _, err := since(known); !errors.Is(err, store.ErrExpired) {
		s.t.Errorf("across a deletion that is forgotten: %v", err)
	}
	s.Do(removal(added))
	s.Reopen(smallHistory)
	if _, err := since(big); !errors.Is(err, store.ErrExpired) {
		s.t.Errorf("across a deletion before a restart: %v", err)
	}
}

func closeEndsWatches(s *Subject) {
	w := s.watch(store.Query{}, store.WatchOptions{})
	s.must(s.Close())
	s.await(w)
	if _, _, err := w.Drain(); !errors.Is(err, store.ErrClosed) {
		s.t.Fatalf("the watcher got %v", err)
	}
	s.refuses(Change("a", "1", nil), store.ErrClosed)
}

// snapshotAndEventsJoinUp starts watches among concurrent writers, durable and volatile. Each must
// see every version after its snapshot exactly once, in the order of their revisions.
func snapshotAndEventsJoinUp(s *Subject) {
	const writers, each = 6, 30
	var running sync.WaitGroup
	started := make(chan *store.Watcher, writers*each)
	for writer := range writers {
		running.Go(func() {
			var item *store.Item
			for i := range each {
				w := Change(strconv.Itoa(writer), strconv.Itoa(i+1), item)
				w.Volatile = i%(writer+1) == 1
				if item = s.Do(w); i%10 == writer {
					started <- s.watch(store.Query{}, store.WatchOptions{Snapshot: true})
				}
			}
		})
	}
	running.Wait()
	close(started)
	for w := range started {
		items, revision := w.Snapshot()
		counts := map[string]int{}
		for _, item := range items {
			counts[item.Key], _ = strconv.Atoi(s.Value(item))
		}
		events, _, err := w.Drain()
		s.must(err)
		for _, event := range events {
			if counts[event.Item.Key]++; event.Item.Revision <= revision || s.Value(event.Item) != strconv.Itoa(counts[event.Item.Key]) {
				s.t.Fatalf("after revision %d came %v, want value %d", revision, s.describe(event.Item), counts[event.Item.Key])
			}
			revision = event.Item.Revision
		}
		for writer := range writers {
			if got := counts[strconv.Itoa(writer)]; got != each {
				s.t.Fatalf("a watcher followed writer %d to %d of %d", writer, got, each)
			}
		}
	}
}

func unusableKeyIsRefused(s *Subject) {
	s.Do(Change(strings.Repeat("k", store.MaxKeyBytes), "1", nil))
	want := s.Contents()
	for _, key := range []string{"", strings.Repeat("k", store.MaxKeyBytes+1), strings.Repeat("k", 1<<16)} {
		for _, volatile := range []bool{false, true} {
			w := Change(key, "1", nil)
			w.Volatile = volatile
			if _, err := s.Write(s.t.Context(), w); !errors.Is(err, store.ErrBadKey) {
				s.t.Fatalf("a key of %d bytes gave %v", len(key), err)
			}
		}
	}
	s.Reopen(store.DefaultHistoryBytes)
	s.same("contents", s.Contents(), want)
}

func aClaimHasOneHolder(s *Subject) {
	claiming := func(key, value string, old *store.Item) store.Write {
		w := Change(key, value, old)
		w.Object.SetLabels(map[string]string{"colour": "red"})
		w.Claims = []string{"red"}
		return w
	}
	var running sync.WaitGroup
	for i := range 20 {
		running.Go(func() {
			if _, err := s.Write(s.t.Context(), claiming(strconv.Itoa(i), "1", nil)); err != nil && !errors.Is(err, store.ErrClaimed) {
				s.t.Error(err)
			}
		})
	}
	running.Wait()
	s.Reopen(store.DefaultHistoryBytes)
	items, _, err := s.List(s.t.Context(), store.Query{Collection: Collection}, 0)
	if s.must(err); len(items) != 1 {
		s.t.Fatalf("the holders are %v", s.describe(items...))
	}
	holder := s.Do(claiming(items[0].Key, "2", items[0]))
	s.refuses(claiming("late", "1", nil), store.ErrClaimed)
	s.Do(removal(holder))
	s.Do(claiming("late", "1", nil))
}
