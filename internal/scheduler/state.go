package scheduler

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"mini/internal/podstate"
)

// nodeInfo is a node with the running totals of its pods, which spare a walk over them.
type nodeInfo struct {
	// Node is nil while pods name a node that does not exist.
	*corev1.Node
	allocatable resources
	used        demand
}

// placement is a pod's share of a node.
type placement struct {
	node string
	demand
}

// state is what the scheduler knows. A pod that waits for it is in one of due, parked and binding.
type state struct {
	nodes  []*nodeInfo
	byName map[string]*nodeInfo
	placed map[types.UID]placement

	// due pods are to be tried. parked ones fit nowhere, and wait for a change. binding ones are
	// placed, but the watch has not yet shown them bound.
	due, parked, binding map[types.UID]*corev1.Pod
}

func newState() *state {
	return &state{
		byName: map[string]*nodeInfo{}, placed: map[types.UID]placement{},
		due: map[types.UID]*corev1.Pod{}, parked: map[types.UID]*corev1.Pod{}, binding: map[types.UID]*corev1.Pod{},
	}
}

func (s *state) info(name string) *nodeInfo {
	if s.byName[name] == nil {
		s.byName[name] = &nodeInfo{}
	}
	return s.byName[name]
}

func (s *state) dropIfUnused(name string) {
	if n := s.byName[name]; n.Node == nil && n.used.pods == 0 {
		delete(s.byName, name)
	}
}

// nodeChanged reports whether there are pods to try.
func (s *state) nodeChanged(old, node *corev1.Node) bool {
	name := cmp.Or(node, old).Name
	n := s.info(name)
	n.Node = node
	if node == nil {
		s.nodes = slices.DeleteFunc(s.nodes, func(other *nodeInfo) bool { return other == n })
		s.dropIfUnused(name)
	} else {
		n.allocatable = resourcesOf(node.Status.Allocatable, maxAmount-1)
	}
	if old == nil {
		s.nodes = append(s.nodes, n)
	}
	if old == nil || node == nil || !sameOffer(old, node) {
		s.unpark()
	}
	return len(s.due) > 0
}

// sameOffer reports whether two versions of a node look alike to the filters. Heartbeats do.
func sameOffer(a, b *corev1.Node) bool {
	return a == b || maps.Equal(a.Labels, b.Labels) && a.Spec.Unschedulable == b.Spec.Unschedulable &&
		equality.Semantic.DeepEqual(a.Spec.Taints, b.Spec.Taints) &&
		equality.Semantic.DeepEqual(a.Status.Allocatable, b.Status.Allocatable) &&
		slices.EqualFunc(a.Status.Conditions, b.Status.Conditions, func(a, b corev1.NodeCondition) bool { return a.Type == b.Type && a.Status == b.Status })
}

// podChanged reports whether there are pods to try.
func (s *state) podChanged(old, pod *corev1.Pod) bool {
	if old != nil && (pod == nil || pod.UID != old.UID) {
		s.dequeue(old.UID)
		s.vacate(old.UID)
		old = nil
	}
	switch {
	case pod == nil:
	case pod.Spec.NodeName != "" && !podstate.Finished(pod):
		// A terminating pod still holds its share.
		s.dequeue(pod.UID)
		if old == nil || old.Spec.NodeName == "" || old.Generation != pod.Generation || podstate.Finished(old) {
			s.occupy(pod.UID, placement{pod.Spec.NodeName, demandOf(pod)})
		}
	case !podstate.Live(pod) || pod.Spec.SchedulerName != corev1.DefaultSchedulerName || len(pod.Spec.SchedulingGates) > 0:
		s.dequeue(pod.UID)
		s.vacate(pod.UID)
	case s.binding[pod.UID] != nil:
		s.binding[pod.UID] = pod
	case s.parked[pod.UID] != nil && old.Generation == pod.Generation:
		s.parked[pod.UID] = pod
	default:
		delete(s.parked, pod.UID)
		s.due[pod.UID] = pod
	}
	return len(s.due) > 0
}

func (s *state) dequeue(uid types.UID) {
	delete(s.due, uid)
	delete(s.parked, uid)
	delete(s.binding, uid)
}

func (s *state) occupy(uid types.UID, p placement) {
	if before, known := s.placed[uid]; known && before.node == p.node && before.equal(p.demand) {
		return
	}
	s.vacate(uid)
	s.placed[uid] = p
	s.info(p.node).used.add(p.demand, 1)
}

func (s *state) vacate(uid types.UID) {
	p, known := s.placed[uid]
	if !known {
		return
	}
	delete(s.placed, uid)
	s.byName[p.node].used.add(p.demand, -1)
	s.dropIfUnused(p.node)
	s.unpark()
}

func (s *state) unpark() {
	maps.Copy(s.due, s.parked)
	clear(s.parked)
}

func (s *state) park(pod *corev1.Pod) {
	delete(s.due, pod.UID)
	s.parked[pod.UID] = pod
}

func (s *state) reserve(c *candidate, node string) {
	delete(s.due, c.UID)
	s.binding[c.UID] = c.Pod
	s.occupy(c.UID, placement{node, c.demand})
}

// retry takes back a decision that could not be written, unless the pod has moved on since.
func (s *state) retry(uid types.UID) {
	if pod := cmp.Or(s.binding[uid], s.parked[uid]); pod != nil {
		s.dequeue(uid)
		s.vacate(uid)
		s.due[uid] = pod
	}
}

// duePods gives the most important first and, among equals, those that have waited longest.
func (s *state) duePods() []*corev1.Pod {
	return slices.SortedFunc(maps.Values(s.due), func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(corev1helpers.PodPriority(b), corev1helpers.PodPriority(a)),
			a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
}
