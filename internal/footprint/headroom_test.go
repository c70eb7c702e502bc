package footprint

import "testing"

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
