package footprint

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strings"
	"time"

	"mini/internal/pause"
)

const (
	// A process is at rest when it allocates less than restBytes within restTime.
	restTime, restBytes = 3 * time.Second, 256 << 10
	// worthwhile is the least that must have been allocated since the last release.
	worthwhile = 1 << 20
	// patience keeps releases within a hundredth of the time, however large the heap or slow the machine.
	patience = 100
	// aftermathTime is when a burst is followed by a second release: by then the store has let go of its history.
	aftermathTime = 45 * time.Second
)

// Tend calls Shrink whenever the process comes to rest, until ctx ends. Go would
// keep twice the live heap for good. Only a collection wakes it, so it adds no timer to an idle process.
func Tend(ctx context.Context) {
	// Nothing reads the runtime's samples of allocations, which come to a megabyte. GODEBUG can still ask for them.
	if !strings.Contains(os.Getenv("GODEBUG"), "memprofilerate") {
		runtime.MemProfileRate = 0
	}
	tend(ctx, heap{collected: nextCollection, read: readHeap, unmap: unmapProgram, release: func() {
		// A sync.Pool outlasts one collection, and each only halves a stack.
		runtime.GC()
		Shrink()
	}})
}

type heap struct {
	collected func() <-chan struct{}
	// read gives all that was ever allocated, and the size at which the next collection is due.
	read    func() (allocated, goal uint64)
	release func()
	unmap   func()
}

func tend(ctx context.Context, h heap) {
	var released, goalThen uint64
	var aftermath <-chan time.Time
	for due := false; ctx.Err() == nil; {
		allocated, goal := h.read()
		// The goal falls when a collection finds that a cache has expired.
		if least := max(worthwhile, goal/16); !due && allocated < released+least && goalThen < goal+2*least {
			select {
			case <-ctx.Done():
			case <-h.collected():
				// Go collects every two minutes even with nothing to collect, and reads the types and stack maps all over the program.
				if now, _ := h.read(); now < released+least {
					h.unmap()
				}
			case <-aftermath:
				due = true
			}
			continue
		}
		pause.For(ctx, restTime)
		if now, _ := h.read(); now-allocated >= restBytes || ctx.Err() != nil {
			continue
		}
		if due, aftermath = false, nil; allocated-released > 3*goal {
			aftermath = time.After(aftermathTime)
		}
		began := time.Now()
		h.release()
		released, goalThen = h.read()
		pause.For(ctx, patience*time.Since(began))
	}
}

// nextCollection closes after the next run of the garbage collector.
func nextCollection() <-chan struct{} {
	done := make(chan struct{})
	// With a pointer in it, it shares its memory with no other object.
	runtime.AddCleanup(new(*byte), func(done chan struct{}) { close(done) }, done)
	return done
}

// readHeap does without ReadMemStats, which would stop every goroutine. It gives the goal as it would be
// with Go's own headroom, so that it follows the live heap.
func readHeap() (allocated, goal uint64) {
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/goal:bytes"}, {Name: "/gc/gogc:percent"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64(), samples[1].Value.Uint64() / (100 + min(samples[2].Value.Uint64(), 1000)) * 200
}

// StayWithin has the collector work harder as the process nears the memory that it can have, unless GOMEMLIMIT is set.
func StayWithin(bytes int64) {
	if bytes > 0 && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(heapShare(bytes))
	}
}

// heapShare leaves room for the program's code, the store's pages, the keeper and its launchers.
func heapShare(bytes int64) int64 { return bytes - max(bytes/8, min(bytes/2, 48<<20)) }
