package alarm

import (
	"testing"
	"time"
)

func TestOverslept(t *testing.T) {
	const s = time.Second
	for name, c := range map[string]struct {
		monotonic, wall time.Duration
		want            bool
	}{
		"early": {s, s, false}, "a little late": {12 * s, 12 * s, false}, "wall clock set back": {10 * s, -time.Hour, false},
		"frozen": {14 * s, 14 * s, true}, "suspended": {2 * s, time.Hour, true},
	} {
		if overslept(10*s, c.monotonic, c.wall) != c.want {
			t.Errorf("%s: want %v", name, c.want)
		}
	}
	if now := time.Now(); In(now, 0).Overslept(now.Add(time.Hour)) || !In(now, s).Overslept(now.Add(time.Hour)) {
		t.Error("only an alarm that is set can be overslept")
	}
}
