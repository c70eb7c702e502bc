package apiserver

import (
	"slices"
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
