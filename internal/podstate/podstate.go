// Package podstate answers the questions about a pod that several loops ask.
package podstate

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Finished reports whether a pod's containers have ended for good.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// Live reports whether a pod is neither finished nor being deleted.
func Live(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil && !Finished(pod) }

// Terminating reports whether a pod is being deleted and may still be running.
func Terminating(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil && !Finished(pod) }

// Condition gives one of a pod's conditions, or nil.
func Condition(pod *corev1.Pod, kind corev1.PodConditionType) *corev1.PodCondition {
	for i := range pod.Status.Conditions {
		if pod.Status.Conditions[i].Type == kind {
			return &pod.Status.Conditions[i]
		}
	}
	return nil
}

// ReadySince reports whether a pod is ready, and since when.
func ReadySince(pod *corev1.Pod) (since time.Time, ready bool) {
	if c := Condition(pod, corev1.PodReady); c != nil && c.Status == corev1.ConditionTrue {
		return c.LastTransitionTime.Time, true
	}
	return time.Time{}, false
}

// Available reports whether a pod has been ready for minReadySeconds. wait is positive if only
// time is missing.
func Available(pod *corev1.Pod, minReadySeconds int32, now time.Time) (available bool, wait time.Duration) {
	since, ready := ReadySince(pod)
	if !ready || minReadySeconds == 0 {
		return ready, 0
	}
	if since.IsZero() {
		return false, 0
	}
	wait = max(since.Add(time.Duration(minReadySeconds)*time.Second).Sub(now), 0)
	return wait == 0, wait
}
