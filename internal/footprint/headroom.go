package footprint

import (
	"context"
	"os"
	"runtime/debug"
)

// FitHeadroom sets how far a large heap may grow between collections, until ctx ends, unless GOGC is
// set. memory is what the process can have, or 0 if that is unknown. Only a collection wakes it.
func FitHeadroom(ctx context.Context, memory int64) {
	if os.Getenv("GOGC") == "" {
		go fitHeadroom(ctx, memory)
	}
}

func fitHeadroom(ctx context.Context, memory int64) {
	for percent := 100; ; {
		select {
		case <-ctx.Done():
			return
		case <-nextCollection():
		}
		_, goal := readHeap()
		if wanted := headroomPercent(int64(goal/2), memory); wanted != percent {
			percent = wanted
			debug.SetGCPercent(percent)
		}
	}
}

const (
	// Beyond cachedHeap a collection mostly waits for memory, and each byte costs up to twice as much.
	cachedHeap = 64 << 20
	// roomyHeap is how large a heap may get for the sake of fewer collections: with all else, the server stays within 1 GiB.
	roomyHeap = 704 << 20
)

// headroomPercent gives room for as much garbage as is live, up to 288 MiB, but for no less than half
// of it, or collections would take ever more of the time. Where they are dear, it gives more, for as
// long as the heap stays within an eighth of the memory.
func headroomPercent(live, memory int64) int {
	if live <= cachedHeap {
		return 100
	}
	usual, ample := max(live/2, min(live, 288<<20)), cachedHeap+4*(live-cachedHeap)
	return int(100 * max(usual, min(ample, min(roomyHeap, memory/8)-live)) / live)
}
