package footprint

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestMemoryGoesBackOnceAfterEachBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var allocated, goal, reads, releases, unmappings atomic.Uint64
		goal.Store(4 << 20)
		collections := make(chan struct{}, 1)
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go tend(ctx, heap{
			collected: func() <-chan struct{} { return collections },
			read:      func() (uint64, uint64) { reads.Add(1); return allocated.Load(), goal.Load() },
			release:   func() { releases.Add(1); time.Sleep(time.Second) },
			unmap:     func() { unmappings.Add(1) },
		})
		work := func(bytesASecond uint64, seconds int) {
			for range seconds {
				allocated.Add(bytesASecond)
				select {
				case collections <- struct{}{}:
				default:
				}
				time.Sleep(time.Second)
			}
		}
		expect := func(when string, want uint64) {
			t.Helper()
			if synctest.Wait(); releases.Load() != want {
				t.Fatalf("%s: %d releases, not %d", when, releases.Load(), want)
			}
		}
		work(1000, 60)
		expect("after next to nothing", 0)
		work(1<<20, 60)
		expect("while busy", 0)
		if unmappings.Load() != 60 {
			t.Errorf("the program was unmapped %d times, after 60 collections at rest and 60 at work", unmappings.Load())
		}
		work(0, 7)
		expect("at rest", 1)
		work(4<<20, 5)
		work(0, 60)
		expect("soon after a release that was slow", 1)
		work(0, 50)
		expect("later", 2)
		time.Sleep(time.Hour)
		expect("after the aftermath", 3)
		goal.Store(1 << 20)
		work(0, 200)
		expect("after the heap has shrunk by itself", 4)

		before := reads.Load()
		if time.Sleep(time.Hour); reads.Load() != before {
			t.Error("it woke with nothing to do")
		}
	})
}

func TestTheRuntimeTellsOfCollectionsAndOfItsHeap(t *testing.T) {
	before, _ := readHeap()
	collected := nextCollection()
	held := make([]byte, 8<<20)
	runtime.GC()
	<-collected
	if after, goal := readHeap(); after-before < 8<<20 || goal < 8<<20 {
		t.Errorf("%d bytes allocated, and a goal of %d", after-before, goal)
	}
	runtime.KeepAlive(held)
}

func TestTheHeapsShareOfALimit(t *testing.T) {
	for limit, want := range map[int64]int64{64: 32, 96: 48, 256: 208, 1024: 896} {
		if got := heapShare(limit<<20) >> 20; got != want {
			t.Errorf("%d MiB of %d, not %d", got, limit, want)
		}
	}
}
