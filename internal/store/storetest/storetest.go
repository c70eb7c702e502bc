// Package storetest is the contract of store.Store as tests, for every back end to run.
package storetest

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/store"
)

// Backend makes empty storage for one test, and gives the function that opens it, as often as
// the test likes. The test closes what it opens.
type Backend func(t *testing.T) (open func(historyBytes int) store.Store)

// Run checks a back end, with a resident collection and with one that is not.
func Run(t *testing.T, backend Backend) {
	for name, test := range map[string]func(*Subject){
		"CompareAndSwap":               compareAndSwap,
		"EqualWriteChangesNothing":     equalWriteChangesNothing,
		"AClaimHasOneHolder":           aClaimHasOneHolder,
		"GuardStopsAWrite":             guardStopsAWrite,
		"OversizedObjectIsRefused":     oversizedObjectIsRefused,
		"UnusableKeyIsRefused":         unusableKeyIsRefused,
		"OldItemsStayReadable":         oldItemsStayReadable,
		"ReopenKeepsEverything":        reopenKeepsEverything,
		"ConcurrentIncrementsAllCount": concurrentIncrementsAllCount,
		"HistoryExpires":               historyExpires,
		"SlowWatcherIsDropped":         slowWatcherIsDropped,
		"LatestSkipsWhatIsReplaced":    latestSkipsWhatIsReplaced,
		"LatestOutlastsTheHistory":     latestOutlastsTheHistory,
		"CloseEndsWatches":             closeEndsWatches,
		"DropLeavesNothing":            dropLeavesNothing,
		"SnapshotAndEventsJoinUp":      snapshotAndEventsJoinUp,
		"AgreesWithAModel":             agreesWithAModel,
	} {
		for _, resident := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s/resident=%t", name, resident), func(t *testing.T) {
				test(NewSubject(t, backend(t), resident))
			})
		}
	}
}

// Collection is the name of the collection that a Subject uses.
const Collection = "things"

// Subject is a store under test that holds ConfigMaps with one value, indexed by their "colour".
type Subject struct {
	store.Store
	t        *testing.T
	open     func(historyBytes int) store.Store
	resident bool
}

// NewSubject opens a store, which is closed when the test ends.
func NewSubject(t *testing.T, open func(historyBytes int) store.Store, resident bool) *Subject {
	s := &Subject{t: t, open: open, resident: resident}
	s.Reopen(store.DefaultHistoryBytes)
	t.Cleanup(func() { s.must(s.Close()) })
	return s
}

// Things describes the Subject's collection.
func Things(resident bool) store.Collection {
	return store.Collection{
		Name: Collection, GVK: corev1.SchemeGroupVersion.WithKind("ConfigMap"), Resident: resident,
		New:   func() store.Object { return &corev1.ConfigMap{} },
		Terms: func(obj store.Object) []string { return []string{obj.GetLabels()["colour"]} },
	}
}

// Reopen stops the store cleanly and starts it again.
func (s *Subject) Reopen(historyBytes int) {
	s.t.Helper()
	if s.Store != nil {
		s.must(s.Close())
	}
	s.Store = s.open(historyBytes)
	s.must(s.Register(s.t.Context(), Things(s.resident)))
}

// Change describes the write that gives key a value, in place of old (nil to create it).
func Change(key, value string, old *store.Item) store.Write {
	w := store.Write{Collection: Collection, Key: key, Object: &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: key}, Data: map[string]string{"value": value},
	}}
	if old != nil {
		w.Revision = old.Revision
	}
	return w
}

func removal(old *store.Item) store.Write {
	return store.Write{Collection: Collection, Key: old.Key, Revision: old.Revision}
}

// Do makes a write that must succeed.
func (s *Subject) Do(w store.Write) *store.Item {
	s.t.Helper()
	item, err := s.Write(s.t.Context(), w)
	s.must(err)
	return item
}

// Value gives what an item holds, and checks that the object carries the item's revision.
func (s *Subject) Value(item *store.Item) string {
	s.t.Helper()
	obj, err := item.Object()
	s.must(err)
	if obj.GetResourceVersion() != fmt.Sprint(item.Revision) || obj.GetObjectKind().GroupVersionKind().Kind != "ConfigMap" {
		s.t.Fatalf("item at revision %d holds %v", item.Revision, obj)
	}
	return obj.(*corev1.ConfigMap).Data["value"]
}

// Contents gives "key=value@revision" for every current item.
func (s *Subject) Contents() []string {
	s.t.Helper()
	items, _, err := s.List(s.t.Context(), store.Query{Collection: Collection}, 0)
	s.must(err)
	return s.describe(items...)
}

func (s *Subject) describe(items ...*store.Item) []string {
	var texts []string
	for _, item := range items {
		texts = append(texts, fmt.Sprintf("%s=%s@%d", item.Key, s.Value(item), item.Revision))
	}
	return texts
}

func (s *Subject) watch(q store.Query, options store.WatchOptions) *store.Watcher {
	s.t.Helper()
	q.Collection = Collection
	w, err := s.Watch(s.t.Context(), q, options)
	s.must(err)
	s.t.Cleanup(w.Stop)
	return w
}

func (s *Subject) await(w *store.Watcher) {
	s.t.Helper()
	select {
	case <-w.Ready():
	case <-time.After(time.Minute):
		s.t.Fatal("the watcher was not woken")
	}
}

func (s *Subject) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *Subject) same(what string, got, want []string) {
	s.t.Helper()
	if !slices.Equal(got, want) {
		s.t.Fatalf("%s:\n got %q\nwant %q", what, got, want)
	}
}
