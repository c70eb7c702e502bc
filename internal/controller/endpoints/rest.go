package endpoints

import (
	"sync"
	"time"

	"mini/internal/reconcile"
)

// A pass costs as much as a Service has endpoints, here and on every node. So while a Service only
// grows, and it or the cluster is large, its passes are spaced out and each takes in several pods.
// A loss never waits.
const (
	// restsFrom is a number of endpoints, or of nodes.
	restsFrom                    = 20
	restPerEndpoint, longestRest = 4 * time.Millisecond, 2 * time.Second
	waitPerNode, longestWait     = 5 * time.Millisecond, 5 * time.Second
)

// rests says when each Service that has just had a pass may have the next.
type rests struct {
	mu    sync.Mutex
	nodes int
	of    map[reconcile.Key]*rest
}

type rest struct {
	began time.Time
	least time.Duration
	// arrived counts the pods that have become ready since it began.
	arrived, awaited int
}

// begin gives what is left of a rest, or else starts the next. It comes before the pods are read,
// so that no end or arrival that the pass has missed is lost.
func (r *rests) begin(key reconcile.Key, endpoints int) (left time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if last := r.of[key]; last != nil {
		length := last.least
		if last.arrived < last.awaited && r.nodes >= restsFrom {
			length = max(length, min(time.Duration(r.nodes)*waitPerNode, longestWait))
		}
		if left = length - time.Since(last.began); left > 0 {
			return left
		}
	}
	next := &rest{began: time.Now()}
	if endpoints >= restsFrom {
		next.least = min(time.Duration(endpoints)*restPerEndpoint, longestRest)
	}
	r.of[key] = next
	return 0
}

// await draws a rest out until so many more pods are ready, for as long as the cluster's size warrants.
func (r *rests) await(key reconcile.Key, pods int) {
	r.change(key, func(current *rest) { current.awaited = pods })
}

func (r *rests) arrive(key reconcile.Key) {
	r.change(key, func(current *rest) { current.arrived++ })
}

func (r *rests) change(key reconcile.Key, change func(*rest)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if current := r.of[key]; current != nil {
		change(current)
	}
}

func (r *rests) end(key reconcile.Key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.of, key)
}

func (r *rests) addNodes(count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.nodes += count
}
