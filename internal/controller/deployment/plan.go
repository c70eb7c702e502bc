package deployment

import (
	"cmp"
	"maps"
	"math"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

// rollout is a Deployment with its ReplicaSets, whose statuses are all current.
type rollout struct {
	d *appsv1.Deployment
	// all is old and current together. Both lists have the oldest first.
	all, old []*appsv1.ReplicaSet
	// current has the Deployment's template. Unless exists, it is yet to be created.
	current *appsv1.ReplicaSet
	exists  bool
	// ceiling is the most live pods, and floor the fewest available ones.
	replicas, ceiling, floor int64
}

func newRollout(d *appsv1.Deployment, sets []*appsv1.ReplicaSet) *rollout {
	r := &rollout{d: d, replicas: int64(*d.Spec.Replicas)}
	r.ceiling, r.floor = bounds(d)
	// Creation times are whole seconds, so revisions break the ties.
	r.all = slices.SortedFunc(slices.Values(sets), func(a, b *appsv1.ReplicaSet) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(revisionOf(a), revisionOf(b)), cmp.Compare(a.Name, b.Name))
	})
	for _, rs := range r.all {
		// Among twins from the same second the name decides: a revision changes with the choice.
		if sameTemplate(rs.Spec.Template, d.Spec.Template) && (!r.exists || rs.CreationTimestamp.Equal(&r.current.CreationTimestamp) && rs.Name < r.current.Name) {
			r.current, r.exists = rs, true
		}
	}
	r.old = slices.DeleteFunc(slices.Clone(r.all), func(rs *appsv1.ReplicaSet) bool { return rs == r.current })
	if !r.exists {
		r.current = newReplicaSet(d)
		r.all = append(r.all, r.current)
	}
	return r
}

// bounds rounds maxSurge up and maxUnavailable down: 25% of 10 gives 13 and 8.
func bounds(d *appsv1.Deployment) (ceiling, floor int64) {
	replicas := int64(*d.Spec.Replicas)
	rolling := d.Spec.Strategy.RollingUpdate
	if recreates(d) || rolling == nil || replicas == 0 {
		return replicas, replicas
	}
	// Validation has refused values that do not parse.
	surge, _ := intstr.GetScaledValueFromIntOrPercent(rolling.MaxSurge, int(replicas), true)
	unavailable, _ := intstr.GetScaledValueFromIntOrPercent(rolling.MaxUnavailable, int(replicas), false)
	if surge <= 0 && unavailable <= 0 {
		unavailable = 1
	}
	return min(replicas+int64(max(surge, 0)), math.MaxInt32), max(replicas-int64(unavailable), 0)
}

func recreates(d *appsv1.Deployment) bool {
	return d.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType
}

// plan is what one pass writes, besides the status.
type plan struct {
	create  *appsv1.ReplicaSet
	updates []update
	prune   []*appsv1.ReplicaSet
	// current is the ReplicaSet with the Deployment's template as the pass leaves it, or nil.
	current *appsv1.ReplicaSet
}

type update struct{ from, to *appsv1.ReplicaSet }

func (r *rollout) plan() plan {
	if r.d.DeletionTimestamp != nil {
		return plan{}
	}
	p := plan{prune: r.expired()}
	wanted := r.nextSizes()
	for _, rs := range r.all {
		next := *rs
		next.Annotations = maps.Clone(rs.Annotations)
		if n, sized := wanted[rs]; sized && (n > 0 || size(rs) > 0 || rs == r.current && !r.exists) {
			next.Spec.Replicas = new(int32(n))
			setNumber(&next, desiredAnnotation, r.replicas)
			setNumber(&next, maxAnnotation, r.ceiling)
		}
		if rs == r.current {
			if !r.exists && (r.d.Spec.Paused || recreates(r.d) && slices.ContainsFunc(r.old, hasPods)) {
				continue
			}
			next.Spec.MinReadySeconds = r.d.Spec.MinReadySeconds
			markCurrent(&next, r.d, r.nextRevision())
			if p.current = &next; !r.exists {
				p.create = &next
				continue
			}
		}
		if size(&next) != size(rs) || next.Spec.MinReadySeconds != rs.Spec.MinReadySeconds || !maps.Equal(next.Annotations, rs.Annotations) {
			p.updates = append(p.updates, update{rs, &next})
		}
	}
	return p
}

func (r *rollout) nextRevision() int64 {
	var highest int64
	for _, rs := range r.old {
		highest = max(highest, revisionOf(rs))
	}
	return highest + 1
}

// expired gives the ReplicaSets beyond revisionHistoryLimit. They stay during a rollout, which
// may yet be undone.
func (r *rollout) expired() []*appsv1.ReplicaSet {
	if !r.d.Spec.Paused && !r.complete() {
		return nil
	}
	history := slices.DeleteFunc(slices.Clone(r.old), func(rs *appsv1.ReplicaSet) bool { return rs.DeletionTimestamp != nil })
	slices.SortStableFunc(history, func(a, b *appsv1.ReplicaSet) int { return cmp.Compare(revisionOf(a), revisionOf(b)) })
	excess := max(len(history)-int(ptr.Deref(r.d.Spec.RevisionHistoryLimit, math.MaxInt32)), 0)
	if !r.exists {
		// Scaling a paused Deployment up from zero needs the latest one.
		excess = min(excess, max(len(history)-1, 0))
	}
	return slices.DeleteFunc(history[:excess], func(rs *appsv1.ReplicaSet) bool {
		// Recreate learns of terminating pods through their ReplicaSet.
		return size(rs) > 0 || rs.Status.Replicas > 0 || recreates(r.d) && hasPods(rs)
	})
}

// complete reports whether the pods are just those that the Deployment asks for, all available.
func (r *rollout) complete() bool {
	return r.exists && r.current.Spec.MinReadySeconds == r.d.Spec.MinReadySeconds &&
		size(r.current) == r.replicas && live(r.current) == r.replicas && available(r.current) == r.replicas &&
		sum(r.old, size)+sum(r.old, live) == 0
}

func size(rs *appsv1.ReplicaSet) int64 { return int64(*rs.Spec.Replicas) }
func live(rs *appsv1.ReplicaSet) int64 { return int64(rs.Status.Replicas) }

// available leaves out the pods that a ReplicaSet is about to delete.
func available(rs *appsv1.ReplicaSet) int64 { return min(int64(rs.Status.AvailableReplicas), size(rs)) }

func hasPods(rs *appsv1.ReplicaSet) bool {
	return size(rs) > 0 || live(rs) > 0 || ptr.Deref(rs.Status.TerminatingReplicas, 0) > 0
}

func sum(sets []*appsv1.ReplicaSet, count func(*appsv1.ReplicaSet) int64) (total int64) {
	for _, rs := range sets {
		total += count(rs)
	}
	return total
}
