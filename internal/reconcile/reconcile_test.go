package reconcile_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"

	"mini/internal/reconcile"
)

// bench runs loops whose keys the test feeds in, and notes when each key is reconciled.
type bench struct {
	*reconcile.Supervisor
	keys chan string

	mu    sync.Mutex
	log   bytes.Buffer
	began time.Time
	runs  map[string][]time.Duration
}

func (b *bench) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.log.Write(line)
}

func start(t *testing.T, workers int, work func(key string, run int) (time.Duration, error)) *bench {
	b := &bench{keys: make(chan string), began: time.Now(), runs: map[string][]time.Duration{}}
	log := logrus.New()
	log.SetOutput(b)
	b.Supervisor = reconcile.NewSupervisor(log)
	t.Cleanup(b.Wait)
	b.Go(t.Context(), "test", func() reconcile.Runner {
		return &reconcile.Loop[string]{Workers: workers, Sources: []reconcile.Source[string]{b.source}, Reconcile: func(_ context.Context, key string) (time.Duration, error) {
			b.mu.Lock()
			b.runs[key] = append(b.runs[key], time.Since(b.began))
			run := len(b.runs[key])
			b.mu.Unlock()
			return work(key, run)
		}}
	})
	return b
}

func (b *bench) source(ctx context.Context, add func(string), synced func()) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case key := <-b.keys:
			switch key {
			case "synced":
				synced()
			case "break the source":
				panic("the source broke")
			default:
				add(key)
			}
		}
	}
}

func (b *bench) add(keys ...string) {
	for _, key := range keys {
		b.keys <- key
		synctest.Wait()
	}
}

// expect lets an hour pass, and checks all the runs so far.
func (b *bench) expect(t *testing.T, want string) (log string) {
	t.Helper()
	time.Sleep(time.Hour)
	synctest.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	var got []string
	for _, key := range slices.Sorted(maps.Keys(b.runs)) {
		got = append(got, fmt.Sprint(key, b.runs[key][:min(len(b.runs[key]), 4)]))
	}
	if strings.Join(got, " ") != want {
		t.Errorf("runs: %v, want %s", got, want)
	}
	return b.log.String()
}

func TestNothingRunsBeforeTheSourcesAreInSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := start(t, 1, func(string, int) (time.Duration, error) { return 0, nil })
		b.add("a", "a")
		time.Sleep(time.Second)
		before := b.Statuses()[0].Ready
		b.add("synced")
		if after := b.Statuses()[0].Ready; before || !after {
			t.Errorf("ready before: %t, after: %t", before, after)
		}
		b.expect(t, "a[1s]")
	})
}

func TestAKeyNeverRunsTwiceAtOnceAndWorkersAreLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := start(t, 2, func(string, int) (time.Duration, error) {
			time.Sleep(time.Second)
			return 0, nil
		})
		b.add("synced", "a", "a", "a", "b", "c")
		b.expect(t, "a[0s 1s] b[0s] c[1s]")
	})
}

func TestARequestedRunGivesWayToAnEarlierOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := start(t, 1, func(_ string, run int) (time.Duration, error) { return time.Duration(2-run) * time.Minute, nil })
		b.add("synced", "a", "b")
		time.Sleep(time.Second)
		b.add("b")
		b.expect(t, "a[0s 1m0s] b[0s 1s]")
	})
}

func TestFailuresBackOffHarmNoOtherKeyAndAreLoggedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := start(t, 1, func(key string, _ int) (time.Duration, error) {
			switch key {
			case "fails":
				return 0, errors.New("no luck")
			case "panics":
				panic("bad key")
			}
			return 0, nil
		})
		b.add("synced", "fails", "panics", "works")
		log := b.expect(t, "fails[0s 5ms 15ms 35ms] panics[0s 5ms 15ms 35ms] works[0s]")
		if strings.Count(log, "no luck") != 1 || strings.Count(log, "panic: bad key") != 1 || !strings.Contains(log, "reconcile_test.go") {
			t.Errorf("the log is:\n%s", log)
		}
	})
}

func TestALoopThatPanicsIsRestartedAndTheRestCarryOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := start(t, 1, func(string, int) (time.Duration, error) { return 0, nil })
		b.Go(t.Context(), "other", func() reconcile.Runner { return &reconcile.Loop[string]{} })
		b.add("synced", "break the source")
		want := []reconcile.Status{{Name: "test", Restarts: 1, Faults: 1, LastError: "panic: the source broke", LastErrorAt: time.Now()}, {Name: "other", Ready: true}}
		if got := b.Statuses(); !slices.Equal(got, want) {
			t.Errorf("after the panic: %+v", got)
		}
		b.add("synced", "a")
		want[0].Ready = true
		if got := b.Statuses(); !slices.Equal(got, want) {
			t.Errorf("after the restart: %+v", got)
		}
		b.expect(t, "a[100ms]")
	})
}
