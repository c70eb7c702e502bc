package footprint

import (
	"context"
	"os"
	"runtime/debug"
)

// LimitHeadroom lets a large heap grow by less than Go's 100% between collections, until ctx ends,
// unless GOGC is set. Only a collection wakes it.
func LimitHeadroom(ctx context.Context) {
	if os.Getenv("GOGC") == "" {
		go limitHeadroom(ctx)
	}
}

func limitHeadroom(ctx context.Context) {
	for percent := 100; ; {
		select {
		case <-ctx.Done():
			return
		case <-nextCollection():
		}
		_, goal := readHeap()
		if wanted := headroomPercent(goal * 100 / uint64(100+percent)); wanted != percent {
			percent = wanted
			debug.SetGCPercent(percent)
		}
	}
}

// headroomPercent gives room for 288 MiB of garbage, but for no less than half of the live heap,
// or collections would take ever more of the time.
func headroomPercent(live uint64) int { return int(min(100, max(50, 100*(288<<20)/max(live, 1)))) }
