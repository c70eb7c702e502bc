package nodelifecycle

import (
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"mini/internal/alarm"
)

const (
	// grace is the silence after which a node is unreachable.
	grace = 40 * time.Second
	// overdue is the silence at which a node has missed a renewal, of which there is one every 10 s.
	// From then on the loop wakes every tick, to be sure that it is not itself the one that is away.
	overdue = 15 * time.Second
	tick    = 5 * time.Second
	// quiet is the silence after which a node no longer shows that the network works. Nodes that
	// are cut off together were last heard within 10 s of each other, so all are quiet before the
	// first is unreachable.
	quiet = 20 * time.Second
)

// pulse is what an agent changes when it is alive. Its times are only compared for equality.
type pulse struct {
	renewed, posted int64
	ready           corev1.ConditionStatus
}

type record struct {
	uid   types.UID
	pulse pulse
	// heard is when this process last saw the pulse change, or gave the node a fresh grace period.
	heard time.Time
	// lost nodes have been judged, and their pods' time is running: they get no fresh grace.
	lost  bool
	alarm alarm.Alarm

	// The rest belongs to the worker that has the node's key.
	podsMarkedFor corev1.ConditionStatus
	doubtedSince  time.Time
	holdAnnounced bool
}

// attendance knows when each node was last heard.
type attendance struct {
	server string

	mu      sync.Mutex
	records map[string]*record
	// outage is set while the silence says more about the server's own link than about the nodes.
	outage bool
}

// verdict is what attendance makes of one node.
type verdict struct {
	*record
	silent, outage bool
	// again is when to look next. A node that is silent is looked at when something changes.
	again time.Duration
}

// enrol gives a node that is new to this process its grace period.
func (a *attendance) enrol(node *corev1.Node, p pulse, now time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.recordOf(node, p, now)
}

func (a *attendance) recordOf(node *corev1.Node, p pulse, now time.Time) *record {
	r := a.records[node.Name]
	if r == nil || r.uid != node.UID {
		r = &record{uid: node.UID, pulse: p, lost: isLost(node)}
		if !r.lost {
			r.heard = now
		}
		a.records[node.Name] = r
	}
	return r
}

// judge calls wake for every node if the verdict on the others may have changed.
func (a *attendance) judge(node *corev1.Node, p pulse, now time.Time, wake func(string)) verdict {
	a.mu.Lock()
	defer a.mu.Unlock()
	r := a.recordOf(node, p, now)
	if r.alarm.Overslept(now) {
		a.startAfresh(now, wake)
	}
	// Unknown is this loop's own word, and a Lease that has gone says nothing.
	renewed := p.renewed != r.pulse.renewed && p.renewed != 0
	posted := p.ready != corev1.ConditionUnknown && (p.ready != r.pulse.ready || p.posted != r.pulse.posted)
	if renewed || posted {
		r.heard = now
	}
	r.pulse, r.lost = p, isLost(node)
	a.review(now, wake)

	silence := now.Sub(r.heard)
	v := verdict{record: r, silent: silence >= grace, outage: a.outage}
	switch {
	case silence < overdue:
		v.again = overdue - silence
	case !v.silent:
		v.again = min(tick, grace-silence)
	}
	r.alarm = alarm.In(now, v.again)
	return v
}

func (a *attendance) forget(name string, now time.Time, wake func(string)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.records, name)
	a.review(now, wake)
}

func (a *attendance) startAfresh(now time.Time, wake func(string)) {
	for name, r := range a.records {
		if r.alarm = (alarm.Alarm{}); !r.lost {
			r.heard = now
		}
		wake(name)
	}
}

func (a *attendance) review(now time.Time, wake func(string)) {
	outage := a.isOutage(now)
	if outage == a.outage {
		return
	}
	if a.outage = outage; !outage {
		a.startAfresh(now, wake)
		return
	}
	for name := range a.records {
		wake(name)
	}
}

// isOutage holds when no agent is heard, and either the last two fell silent together or the
// server's own node could not take their pods. An agent that falls silent alone has failed, even
// if it was the only one.
func (a *attendance) isOutage(now time.Time) bool {
	var last, previous time.Time
	for name, r := range a.records {
		switch {
		case name == a.server:
		case now.Sub(r.heard) < quiet:
			return false
		case r.heard.After(last):
			last, previous = r.heard, last
		case r.heard.After(previous):
			previous = r.heard
		}
	}
	own := a.records[a.server]
	return own == nil || now.Sub(own.heard) >= quiet || !previous.IsZero() && last.Sub(previous) < grace
}
