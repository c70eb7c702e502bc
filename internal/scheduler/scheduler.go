// Package scheduler assigns pods to nodes: filter, score, bind.
//
// Pods are placed one at a time, each counted on its node before the next is looked at, and are
// then bound together. So no node is overcommitted, and the bindings share commits.
//
// A pod that has a node but cannot be bound yet, because its victims are leaving or its claims are
// being bound, is nominated: it is counted there for all but more important pods. Nominations are in
// the pods' status, so they outlast a restart. Such a pod passes every filter again before it is bound.
package scheduler

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"mini/internal/batch"
	"mini/internal/client"
	"mini/internal/reconcile"
)

const (
	// roundSize is how many pods are placed before they are bound.
	roundSize = 128
	// queueKey is the loop's only key: the order among pods matters, so they are taken together.
	queueKey = "pending pods"
	// longestPause bounds the back-off while a provisioner keeps turning nodes down.
	longestPause = time.Minute
)

type scheduler struct {
	client client.Interface
	// events is by scheduler name.
	events map[string]*client.Recorder

	mu     sync.Mutex
	state  *state
	lookup *lookup
}

// New gives the scheduler.
func New(c client.Interface, config Config) reconcile.Runner {
	state := newState(config)
	s := &scheduler{client: c, events: map[string]*client.Recorder{}, state: state, lookup: newLookup(c)}
	sources := []reconcile.Source[string]{
		follow(s, client.Nodes(c), state.nodeChanged),
		follow(s, client.Pods(c), state.podChanged),
		follow(s, client.Namespaces(c), state.namespaceChanged),
		follow(s, client.Claims(c), state.claimChanged),
		follow(s, client.Volumes(c), state.volumeChanged),
		follow(s, client.StorageClasses(c), func(_, _ *storagev1.StorageClass) { state.wake(supplyChanged) }),
	}
	servicesMatter := false
	for name, p := range state.config.profiles {
		s.events[name] = client.NewRecorder(c, name, "")
		servicesMatter = servicesMatter || len(p.defaultSpread) > 0
	}
	if servicesMatter {
		sources = append(sources, follow(s, client.Services(c), func(_, _ *corev1.Service) {
			clear(s.lookup.services)
			clear(s.lookup.shared)
			state.wake(selectionChanged)
		}))
	}
	return &reconcile.Loop[string]{Sources: sources, Reconcile: s.reconcile}
}

// follow feeds the changes of one kind into the state.
func follow[T client.Object](s *scheduler, r client.Resource[T], apply func(old, obj T)) reconcile.Source[string] {
	return reconcile.Watch(r, client.Selector{}, func(_ context.Context, old, obj T, add func(string)) {
		s.locked(func() {
			if apply(old, obj); len(s.state.due) > 0 {
				add(queueKey)
			}
		})
	})
}

func (s *scheduler) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *scheduler) reconcile(ctx context.Context, _ string) (again time.Duration, worst error) {
	s.locked(func() { s.state.resume(time.Now()) })
	for more := true; more && ctx.Err() == nil; {
		var decisions []*decision
		ceiling := int32(math.MaxInt32)
		for range roundSize {
			d, err := s.next(ctx, ceiling)
			if worst = batch.Worse(worst, err); d != nil {
				decisions, ceiling = append(decisions, d), d.priority
			} else if err == nil {
				break
			}
		}
		worst = batch.Worse(worst, batch.Each(decisions, func(d *decision) error { return s.carryOut(ctx, d) }))
		s.locked(func() {
			s.lookup, more, again = newLookup(s.client), len(s.state.due) > 0, s.state.nextResume(time.Now())
		})
	}
	return again, worst
}

// next decides on the most urgent pod. It gives neither a decision nor an error if none is due,
// or if its priority is above the ceiling: it could choose a victim that this round has yet to bind.
func (s *scheduler) next(ctx context.Context, ceiling int32) (d *decision, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.state.due) == 0 || s.state.due[0].priority > ceiling {
		return nil, nil
	}
	p := s.state.due[0]
	// A pod that fails here does not hold up the others.
	s.state.postpone(p, time.Time{})
	err = reconcile.Recovering(func() (err error) {
		if d, err = s.decide(ctx, p); err == nil {
			s.assume(d)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return d, nil
}

// decision is what is to become of one pod.
type decision struct {
	info     *podInfo
	pod      *corev1.Pod
	priority int32
	// node is where the pod is to be bound or, if it has a report, nominated. It may be nil then.
	node   *nodeInfo
	report report
	awaits change
	// pause is set if nothing is to happen until it is over.
	pause time.Duration

	victims     []victim
	assignments []assignment
	// silent is set if the pod's status already says what the report does.
	silent bool
}

type victim struct {
	info *podInfo
	pod  *corev1.Pod
}

// decide changes nothing of where pods are counted.
func (s *scheduler) decide(ctx context.Context, p *podInfo) (*decision, error) {
	var nominated *nodeInfo
	if p.node != nil && p.node.Node != nil {
		nominated = p.node
	}
	c, end := s.state.begin(ctx, s.lookup, p)
	defer end()
	d := &decision{info: p, pod: p.Pod, priority: p.priority}
	if c.turnedDown() && nominated != nil {
		if !slices.Contains(p.shunned, nominated) {
			p.shunned = append(p.shunned, nominated)
		}
		if d.pause, p.pause = p.pause, min(max(2*p.pause, time.Second), longestPause); d.pause > 0 {
			return d, nil
		}
	}
	if slices.Contains(p.shunned, nominated) && len(p.asked) == 0 {
		nominated = nil
	}
	var rejections []rejection
	if d.node, rejections = c.place(nominated, rand.IntN); d.node == nil {
		c.planRefusal(d, nominated, rejections)
	} else if c.profile.filtersBy(volumePlugin) && len(c.storage().open) > 0 {
		c.planVolumes(d)
	}
	if c.err != nil || d.node == nil {
		return d, c.err
	}
	// Nodes and pods come through separate watches, so a pod can overtake a cordon that was written before it.
	current, err := client.Nodes(s.client).Get(ctx, "", d.node.name)
	if client.IgnoreNotFound(err) != nil {
		return nil, err
	} else if err != nil || !sameOffer(current, d.node.Node) {
		return nil, outdated(p.Name, fmt.Errorf("node %s has changed", d.node.name))
	}
	for _, v := range d.victims {
		for _, b := range c.budgetsOf(v.info) {
			s.lookup.spent[b.UID]++
		}
	}
	return d, nil
}

// turnedDown reports, once, that a provisioner has taken the selected node off a claim: its way to ask for another.
func (c *cycle) turnedDown() bool {
	if !slices.ContainsFunc(c.storage().open, func(open openClaim) bool {
		return open.node == "" && open.reserved == nil && slices.Contains(c.pod.asked, open.UID)
	}) {
		return false
	}
	c.pod.asked = nil
	return true
}

func (c *cycle) planRefusal(d *decision, nominated *nodeInfo, rejections []rejection) {
	message, plan := c.refused(nominated, rejections)
	d.report, d.awaits = report{reason: corev1.PodReasonUnschedulable, message: message}, c.awaits
	if plan != nil {
		d.node = plan.node
		for _, p := range plan.victims {
			d.victims = append(d.victims, victim{p, p.Pod})
		}
	}
}

func (c *cycle) planVolumes(d *decision) {
	var names []string
	for _, open := range c.storage().open {
		names = append(names, fmt.Sprintf("%q", open.Name))
	}
	d.assignments, _ = c.storage().assign(d.node)
	d.awaits = claimChanged
	d.report = report{reason: waitingForVolumes, message: fmt.Sprintf("waiting for persistentvolumeclaim %s to be bound for node %s", strings.Join(names, ", "), d.node.name)}
}

// assume makes the state what it will be once a decision is written.
func (s *scheduler) assume(d *decision) {
	p := d.info
	if d.pause > 0 {
		d.silent = true
		s.state.postpone(p, time.Now().Add(d.pause))
		return
	}
	if s.state.settle(p, d.node, !d.binds()); d.binds() {
		s.state.dequeue(p)
		p.stage = binding
		return
	}
	if d.report.generation = p.Generation; d.node != nil {
		d.report.nominated = d.node.name
	}
	d.silent, p.said = p.said == d.report, d.report
	s.state.park(p, d.awaits)
	for _, v := range d.victims {
		v.info.doomed = true
	}
	for _, a := range d.assignments {
		if a.volume != nil {
			s.lookup.reserved[a.volume.Name] = a.claim.UID
		} else {
			s.lookup.selected[a.claim.UID], p.asked = d.node.name, append(p.asked, a.claim.UID)
		}
	}
}

func (d *decision) binds() bool { return d.report.reason == "" && d.pause == 0 }

// retract takes back a decision that could not be written, unless the pod has moved on since.
func (s *scheduler) retract(d *decision) {
	for _, v := range d.victims {
		v.info.doomed = false
	}
	if len(d.victims) > 0 || len(d.assignments) > 0 {
		// Other pods may have counted on these writes.
		s.state.wakeAll()
	}
	if p := d.info; p.stage != bound {
		switch p.said, p.asked = (report{}), nil; {
		case !d.binds():
		case d.pod.Status.NominatedNodeName == d.node.name:
			// Or a lesser pod would take the room that was cleared for it, and be preempted in turn.
			s.state.settle(p, d.node, true)
		default:
			s.state.settle(p, nil, false)
		}
		s.state.postpone(p, time.Time{})
	}
}
