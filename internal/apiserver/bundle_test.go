package apiserver

import (
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAnAgentsPacedWatchesShareATurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, busy := &bundle{wake: make(chan struct{}, 1)}, &pacer{last: time.Now()}
		nodes, services, pods := &member{number: 1}, &member{number: 2}, &member{number: 3}
		expect := func(when string, want ...*member) {
			t.Helper()
			synctest.Wait()
			b.mu.Lock()
			defer b.mu.Unlock()
			if !slices.Equal(b.due, want) {
				t.Fatalf("%s, %d are due and not %d", when, len(b.due), len(want))
			}
		}
		b.attend(nodes, busy)
		b.attend(services, busy)
		b.attend(pods, nil)
		expect("at once", pods)
		time.Sleep(paceInterval)
		expect("after one turn", pods, nodes, services)
		b.attend(nodes, busy)
		expect("before the next", pods, nodes, services)
		time.Sleep(paceInterval)
		expect("after the next", pods, nodes, services, nodes)
	})
}

func TestCohortsKeepThePace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const agents = 2*cohortSize + 1
		busy := &pacer{last: time.Now()}
		var served atomic.Int32
		for range agents {
			busy.inTurn(func() { served.Add(1) })
		}
		var got []int32
		for _, turns := range []int{0, 1, cohortSize - 1, 1, cohortSize} {
			time.Sleep(time.Duration(turns) * paceInterval)
			synctest.Wait()
			got = append(got, served.Load())
		}
		if want := []int32{0, cohortSize, cohortSize, 2 * cohortSize, agents}; !slices.Equal(got, want) {
			t.Errorf("served %v, want %v", got, want)
		}
	})
}
