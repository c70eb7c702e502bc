// Package eventexpiry deletes Events an hour after their last write, and the oldest beyond a
// limit, because they live in memory. Age goes by this process's monotonic clock: the times in an
// Event are its writer's, and a board without a clock may be years off.
package eventexpiry

import (
	"container/list"
	"context"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/client"
	"mini/internal/reconcile"
)

const (
	lifetime  = time.Hour
	maxEvents = 2000
)

type entry struct {
	key     reconcile.Key
	version string
	seen    time.Time
}

type expirer struct {
	events client.Resource[client.Object]

	mu sync.Mutex
	// order holds an entry for each Event, the one written longest ago first.
	order list.List
	byKey map[reconcile.Key]*list.Element
}

// New gives the loop that expires Events.
func New(c client.Interface) reconcile.Runner {
	e := &expirer{events: client.Events(c).Metadata(), byKey: map[reconcile.Key]*list.Element{}}
	return &reconcile.Loop[string]{
		Sources:   []reconcile.Source[string]{reconcile.Watch(e.events, client.Selector{}, e.react)},
		Reconcile: e.reconcile,
	}
}

func (e *expirer) react(_ context.Context, old, obj client.Object, add func(string)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if old != nil {
		e.forget(reconcile.KeyOf(old))
	}
	if obj == nil || obj.GetDeletionTimestamp() != nil {
		return
	}
	key := reconcile.KeyOf(obj)
	e.byKey[key] = e.order.PushBack(entry{key: key, version: obj.GetResourceVersion(), seen: time.Now()})
	// Otherwise the loop is already due to wake for an older Event.
	if e.order.Len() == 1 || e.order.Len() > maxEvents {
		add("events")
	}
}

func (e *expirer) forget(key reconcile.Key) {
	if element := e.byKey[key]; element != nil {
		e.order.Remove(element)
		delete(e.byKey, key)
	}
}

func (e *expirer) reconcile(ctx context.Context, _ string) (time.Duration, error) {
	for {
		oldest, left := e.oldest()
		if oldest == nil || left > 0 {
			return left, nil
		}
		// A conflict means that it has just been written again, and the watch will bring it back.
		due := oldest.Value.(entry)
		err := e.events.Delete(ctx, due.key.Namespace, due.key.Name, *metav1.NewRVDeletionPrecondition(due.version))
		if client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
			return 0, err
		}
		e.mu.Lock()
		if e.byKey[due.key] == oldest {
			e.forget(due.key)
		}
		e.mu.Unlock()
	}
}

// oldest gives the next Event to go, if there is any, and the time that it has left.
func (e *expirer) oldest() (*list.Element, time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	front := e.order.Front()
	if front == nil || e.order.Len() > maxEvents {
		return front, 0
	}
	return front, lifetime - time.Since(front.Value.(entry).seen)
}
