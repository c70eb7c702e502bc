package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"mini/internal/alarm"
	"mini/internal/pause"
	"mini/internal/reconcile"
	"mini/internal/store"
)

const (
	// settling lets a machine that has just booted start its pods and set its clock.
	settling   = 10 * time.Minute
	retryAfter = time.Hour
)

// Schedule saves snapshots by itself.
type Schedule struct {
	Source   Source
	Folder   string
	Interval time.Duration
	// Keep is at least 1.
	Keep int
}

// Run wakes once in each interval, and writes only if no good snapshot has the present state.
func (s Schedule) Run(ctx context.Context, health *reconcile.Health) error {
	health.Ready()
	for wait, first := min(settling, s.Interval), true; pause.For(ctx, wait); first = false {
		var err error
		if wait, err = s.step(ctx, first); err != nil && ctx.Err() == nil {
			health.Fault(fmt.Errorf("save a snapshot in %s: %w", s.Folder, err))
			wait = min(retryAfter, s.Interval)
		}
	}
	return nil
}

// step asks the wall clock only after a start, and then only whether to wait, so that a server which
// is restarted often neither goes without snapshots nor replaces a week's worth in an hour.
func (s Schedule) step(ctx context.Context, afterStart bool) (wait time.Duration, err error) {
	_, now, err := s.Source.readKeys()
	if err == nil {
		err = s.Source.Store.Dump(func(dump store.Dump) error { now.Ceiling = dump.Ceiling; return nil })
	}
	if err != nil {
		return 0, err
	}
	own, err := s.own(now.Cluster, false)
	if err != nil {
		return 0, err
	}
	for _, file := range own {
		if file.Ceiling != now.Ceiling || file.Keys != now.Keys {
			continue
		}
		// It may be the only one, and its disk may have spoilt it since.
		if _, err := inspect(file.Path, true); err == nil {
			return s.Interval, nil
		}
	}
	// A clock that is not set, or that ran ahead then, would put it off at every start.
	if now := time.Now(); afterStart && len(own) > 0 && !now.Before(alarm.Earliest()) {
		last := own[len(own)-1].Created
		if age := now.Sub(last); age < s.Interval && !alarm.OtherClock(last, now) {
			return s.Interval - max(age, 0), nil
		}
	}
	saved, err := Save(s.Folder, "", func(out io.Writer) error { return s.Source.Write(cancellable{ctx, out}, true) })
	if err != nil {
		return 0, err
	}
	return s.Interval, s.prune(saved)
}

// own gives the snapshots that this cluster saved by itself, and that nobody has renamed.
func (s Schedule) own(cluster string, whole bool) ([]File, error) {
	files, err := list(s.Folder, whole)
	return slices.DeleteFunc(files, func(f File) bool {
		rest, named := strings.CutPrefix(filepath.Base(f.Path), f.stem())
		return !f.Automatic || f.Cluster != cluster || !named || strings.TrimLeft(rest, "-0123456789") != ".tar.gz"
	}), err
}

// prune goes by count and revision, never by date, and a damaged snapshot takes no good one's place.
func (s Schedule) prune(saved File) error {
	own, err := s.own(saved.Cluster, true)
	good := 1
	for _, file := range slices.Backward(own) {
		switch {
		case file.Path == saved.Path:
		case good >= s.Keep:
			err = errors.Join(err, os.Remove(file.Path))
		case file.Fault == "":
			good++
		}
	}
	return err
}

// cancellable keeps a long save from holding up the server's stop.
type cancellable struct {
	ctx context.Context
	out io.Writer
}

func (c cancellable) Write(data []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.out.Write(data)
}
