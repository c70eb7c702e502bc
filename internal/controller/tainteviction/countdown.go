package tainteviction

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"mini/internal/alarm"
	"mini/internal/podstate"
)

// maxSeconds, a hundred years, keeps a toleration within what a Duration holds.
const maxSeconds = 100 * 365 * 24 * 3600

// exposure is one pod under one taint. The time that the taint bears only tells it from an earlier
// one, and not-ready and unreachable count as the same.
type exposure struct {
	pod        types.UID
	key, value string
	added      int64
}

func exposureOf(pod *corev1.Pod, taint corev1.Taint) exposure {
	x := exposure{pod: pod.UID, key: taint.Key, value: taint.Value}
	if podstate.Governs(taint.Key) {
		x.key = corev1.TaintNodeNotReady
	}
	if taint.TimeAdded != nil {
		x.added = taint.TimeAdded.Unix()
	}
	return x
}

// countdown is the pending evictions of one node.
type countdown struct {
	since map[exposure]time.Time
	// started and woke are when the loop began and last found that it had been away. After either,
	// the node has a grace period in which to report that it is well.
	started, woke time.Time
	alarm         alarm.Alarm
}

type plan struct {
	due, cancelled sets.Set[types.UID]
	again          time.Duration
}

func (c *countdown) advance(taints []corev1.Taint, pods []*corev1.Pod, failover podstate.Failover, now time.Time) plan {
	p := plan{due: sets.New[types.UID](), cancelled: sets.New[types.UID]()}
	before := c.since
	c.since = map[exposure]time.Time{}
	for x := range before {
		p.cancelled.Insert(x.pod)
	}
	for _, pod := range pods {
		for _, taint := range taints {
			seconds := patience(pod, taint, failover)
			if seconds == nil {
				continue
			}
			x := exposureOf(pod, taint)
			since, known := before[x]
			if !known {
				since = now
			}
			c.since[x] = since
			p.cancelled.Delete(pod.UID)
			left := time.Duration(min(max(*seconds, 0), maxSeconds))*time.Second - now.Sub(since)
			if taint.Key == corev1.TaintNodeUnreachable {
				left = max(left, c.started.Add(grace).Sub(now))
			}
			if podstate.Governs(taint.Key) {
				left = max(left, c.woke.Add(grace).Sub(now))
			}
			// A pod that is due gets one more look, which ends the countdown once it has gone.
			if left <= 0 {
				p.due.Insert(pod.UID)
				left = tick
			}
			if left = min(left, tick); p.again == 0 || left < p.again {
				p.again = left
			}
		}
	}
	return p
}

// patience gives the seconds for which a pod tolerates a taint, or nil for ever.
func patience(pod *corev1.Pod, taint corev1.Taint, failover podstate.Failover) *int64 {
	own := slices.IndexFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		return t.ToleratesTaint(klog.Logger{}, &taint, false) && !podstate.Given(pod, t)
	})
	switch {
	case own >= 0:
		return pod.Spec.Tolerations[own].TolerationSeconds
	case podstate.Governs(taint.Key):
		return failover.Seconds()
	}
	return new(int64(0))
}
