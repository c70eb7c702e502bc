package footprint

import "testing"

func TestALargeHeapGetsLessHeadroom(t *testing.T) {
	for mebibytes, want := range map[uint64]int{0: 100, 10: 100, 288: 100, 400: 72, 4000: 50} {
		if got := headroomPercent(mebibytes << 20); got != want {
			t.Errorf("%d MiB may grow by %d%%, want %d", mebibytes, got, want)
		}
	}
}
