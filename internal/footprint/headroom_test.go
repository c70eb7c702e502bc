package footprint

import (
	"runtime"
	"runtime/debug"
	"testing"
)

func TestHeadroomFitsTheHeapAndTheMachine(t *testing.T) {
	for _, test := range []struct {
		liveMiB, memoryGiB int64
		want               int
	}{
		{0, 16, 100}, {10, 16, 100}, {64, 16, 100},
		{128, 16, 250}, {352, 16, 100}, {440, 16, 65}, {4000, 16, 50},
		{128, 4, 250}, {200, 4, 156}, {128, 2, 100}, {400, 2, 72}, {128, 0, 100},
	} {
		if got := headroomPercent(test.liveMiB<<20, test.memoryGiB<<30); got != test.want {
			t.Errorf("%d MiB among %d GiB may grow by %d%%, want %d", test.liveMiB, test.memoryGiB, got, test.want)
		}
	}
}

func TestTheGoalThatIsReadIgnoresTheHeadroom(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	live := make([]byte, 64<<20)
	for _, percent := range []int{50, 100, 290} {
		debug.SetGCPercent(percent)
		runtime.GC()
		if _, goal := readHeap(); goal < 128<<20 || goal > 140<<20 {
			t.Errorf("at %d%%, 64 MiB give a goal of %d", percent, goal>>20)
		}
	}
	runtime.KeepAlive(live)
}
