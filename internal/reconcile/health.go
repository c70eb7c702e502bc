package reconcile

import (
	"errors"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
)

// Status is the state of one loop.
type Status struct {
	Name string
	// Ready is false until the loop is at work, and while it waits to be restarted.
	Ready    bool
	Restarts int
	// Faults counts the failures, those that led to a restart included.
	Faults      int
	LastError   string
	LastErrorAt time.Time
}

// A lasting fault must not fill the disk: a loop logs each message once in a window, and only
// so many different ones.
const (
	logWindow      = time.Hour
	linesPerWindow = 20
)

// Health is where a loop reports how it is doing.
type Health struct {
	log logrus.FieldLogger

	mu          sync.Mutex
	status      Status
	logged      map[string]bool
	windowStart time.Time
}

// NewHealth gives the Health of a loop that has not started.
func NewHealth(name string, log logrus.FieldLogger) *Health {
	return &Health{log: log.WithField("loop", name), status: Status{Name: name}}
}

// Ready says that the loop has seen the present state and is at work.
func (h *Health) Ready() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.status.Ready = true
}

// Fault reports a failure that the loop will deal with, by trying again for instance.
func (h *Health) Fault(err error) {
	h.mu.Lock()
	h.status.Faults++
	h.status.LastError, h.status.LastErrorAt = err.Error(), time.Now()
	if h.logged == nil || time.Since(h.windowStart) > logWindow {
		h.logged, h.windowStart = map[string]bool{}, time.Now()
	}
	fresh := !h.logged[err.Error()] && len(h.logged) < linesPerWindow
	if fresh {
		h.logged[err.Error()] = true
	}
	h.mu.Unlock()

	if !fresh {
		return
	}
	if panicked, ok := errors.AsType[*PanicError](err); ok {
		h.log.WithField("stack", string(panicked.Stack)).Error(err)
	} else {
		h.log.Warn(err)
	}
}

func (h *Health) stopped(err error) {
	h.Fault(err)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.status.Ready = false
	h.status.Restarts++
}

// Status gives the loop's state.
func (h *Health) Status() Status {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.status
}
