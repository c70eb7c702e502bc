package deployment

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
)

// sizes gives each ReplicaSet's spec.replicas.
type sizes map[*appsv1.ReplicaSet]int64

// nextSizes gives the sizes after the next step, or nil if it has to wait.
func (r *rollout) nextSizes() sizes {
	if r.current.Spec.MinReadySeconds != r.d.Spec.MinReadySeconds {
		return nil // Its available pods were counted by another rule.
	}
	next := sizes{}
	for _, rs := range r.all {
		next[rs] = size(rs)
	}
	switch {
	case r.d.Spec.Paused:
		r.scale(next)
	case recreates(r.d):
		r.recreate(next)
	case r.resized():
		r.scale(next)
	default:
		r.roll(next)
	}
	grows := slices.ContainsFunc(r.all, func(rs *appsv1.ReplicaSet) bool { return next[rs] > size(rs) })
	if grows && slices.ContainsFunc(r.all, func(rs *appsv1.ReplicaSet) bool { return live(rs) > size(rs) }) {
		return nil
	}
	return next
}

// resized reports whether replicas has changed, or maxSurge has dropped, since the last step.
func (r *rollout) resized() bool {
	return sum(r.all, size) > r.ceiling || slices.ContainsFunc(r.all, func(rs *appsv1.ReplicaSet) bool {
		desired, known := number(rs, desiredAnnotation)
		return size(rs) > 0 && known && desired != r.replicas
	})
}

func (r *rollout) recreate(next sizes) {
	for _, rs := range r.old {
		next[rs] = 0
	}
	if size(r.current) > r.replicas || !slices.ContainsFunc(r.old, hasPods) {
		next[r.current] = r.replicas
	}
}

// roll takes one step of a rolling update.
func (r *rollout) roll(next sizes) {
	room := r.ceiling - sum(r.all, size)
	if next[r.current] = min(size(r.current)+room, r.replicas); next[r.current] != size(r.current) {
		return
	}
	// Old pods that are not available may yet become so, and new ones may never. So with 4
	// replicas, a floor of 3, 4 old pods and no new one available, only one old pod goes,
	// whatever their state.
	spare := sum(r.old, size) + available(r.current) - r.floor
	// Unavailable pods go first. If that leaves any to spare, only available ones remain.
	for _, keep := range []func(*appsv1.ReplicaSet) int64{available, func(*appsv1.ReplicaSet) int64 { return 0 }} {
		for _, rs := range r.old {
			cut := max(min(spare, next[rs]-keep(rs)), 0)
			next[rs] -= cut
			spare -= cut
		}
	}
}

// scale follows replicas without advancing the rollout.
func (r *rollout) scale(next sizes) {
	active := slices.DeleteFunc(slices.Clone(r.all), func(rs *appsv1.ReplicaSet) bool { return size(rs) == 0 })
	switch {
	case len(active) == 0:
		r.scaleFromZero(next)
	case len(active) == 1:
		next[active[0]] = r.replicas
	case size(r.current) == r.replicas && available(r.current) == r.replicas:
		for _, rs := range r.old {
			next[rs] = 0
		}
	default:
		r.share(active, next)
		r.keepFloor(active, next)
	}
}

func (r *rollout) scaleFromZero(next sizes) {
	latest := r.current
	if !r.exists {
		if len(r.old) == 0 {
			return
		}
		latest = slices.MaxFunc(r.old, func(a, b *appsv1.ReplicaSet) int { return cmp.Compare(revisionOf(a), revisionOf(b)) })
	}
	if !recreates(r.d) || !slices.ContainsFunc(r.all, func(rs *appsv1.ReplicaSet) bool { return rs != latest && hasPods(rs) }) {
		next[latest] = r.replicas
	}
}

// share brings the total to the ceiling and keeps the proportions: when the ceiling goes from 13
// to 18, sizes 8 and 5 become 11 and 7. What rounding leaves over goes to the largest.
func (r *rollout) share(active []*appsv1.ReplicaSet, next sizes) {
	total := sum(active, size)
	left := r.ceiling - total
	// Of two equal ones, the newer gains first and the older loses first.
	if left > 0 {
		slices.Reverse(active)
	}
	slices.SortStableFunc(active, func(a, b *appsv1.ReplicaSet) int { return cmp.Compare(size(b), size(a)) })
	move := func(rs *appsv1.ReplicaSet, by int64) {
		by = max(min(by, max(left, 0)), min(left, 0), -next[rs])
		next[rs] += by
		left -= by
	}
	for _, rs := range active {
		// Each has its own record, so a pass that wrote only some of them is carried on rightly.
		before, _ := number(rs, maxAnnotation)
		before = cmp.Or(before, total)
		move(rs, (size(rs)*r.ceiling+before/2)/before-size(rs))
	}
	for _, rs := range active {
		move(rs, left)
	}
}

// keepFloor moves cuts from available pods to unavailable ones, where proportions alone would
// take the Deployment below its floor.
func (r *rollout) keepFloor(active []*appsv1.ReplicaSet, next sizes) {
	short := r.floor - sum(active, func(rs *appsv1.ReplicaSet) int64 { return min(available(rs), next[rs]) })
	for _, taker := range active {
		for _, giver := range active {
			moved := max(min(short, available(taker)-next[taker], next[giver]-available(giver)), 0)
			next[taker] += moved
			next[giver] -= moved
			short -= moved
		}
	}
}
