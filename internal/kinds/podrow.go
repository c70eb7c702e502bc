package kinds

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"mini/internal/kinds/podspec"
)

func podColumns() []metav1.TableColumnDefinition {
	return columns(
		nameColumn(),
		column("Ready", "Ready containers, of all that keep running."),
		column("Status", "The state of the pod's containers, in one word."),
		column("Restarts", "How often the containers have restarted, and when last."),
		ageColumn(),
		wideColumn("IP", "The pod's address."),
		wideColumn("Node", "The node that the pod is bound to."),
		wideColumn("Nominated Node", "The node that is making room for the pod."),
		wideColumn("Readiness Gates", "Readiness gates that are open, of all."),
	)
}

func podRow(pod *corev1.Pod, now time.Time) []any {
	s := summarize(pod)
	gates := none
	if all := pod.Spec.ReadinessGates; len(all) > 0 {
		open := 0
		for _, gate := range all {
			if podCondition(pod, gate.ConditionType).Status == corev1.ConditionTrue {
				open++
			}
		}
		gates = fmt.Sprintf("%d/%d", open, len(all))
	}
	return []any{
		pod.Name, fmt.Sprintf("%d/%d", s.ready, s.total), s.status, s.restarts.format(now), since(pod.CreationTimestamp.Time, now),
		cmp.Or(pod.Status.PodIP, none), cmp.Or(pod.Spec.NodeName, none), cmp.Or(pod.Status.NominatedNodeName, none), gates,
	}
}

func podCondition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return corev1.PodCondition{}
}

type restarts struct {
	count int64
	last  time.Time
}

func (r *restarts) add(status *corev1.ContainerStatus) {
	r.count += int64(status.RestartCount)
	if end := status.LastTerminationState.Terminated; end != nil && end.FinishedAt.After(r.last) {
		r.last = end.FinishedAt.Time
	}
}

func (r *restarts) format(now time.Time) string {
	if r.count == 0 || r.last.IsZero() {
		return strconv.FormatInt(r.count, 10)
	}
	return fmt.Sprintf("%d (%s ago)", r.count, since(r.last, now))
}

type podSummary struct {
	status       string
	ready, total int
	restarts     restarts
}

func summarize(pod *corev1.Pod) podSummary {
	s := podSummary{status: cmp.Or(pod.Status.Reason, string(pod.Status.Phase)), total: len(pod.Spec.Containers)}
	if podCondition(pod, corev1.PodScheduled).Reason == corev1.PodReasonSchedulingGated {
		s.status = corev1.PodReasonSchedulingGated
	}
	initializing, ofSidecars := s.addInitContainers(pod)
	if !initializing || podCondition(pod, corev1.PodInitialized).Status == corev1.ConditionTrue {
		// From here on, the restarts of init containers that have ended are history.
		s.restarts = ofSidecars
		s.addContainers(pod)
	}
	switch {
	case pod.DeletionTimestamp == nil:
	case pod.Status.Reason == "NodeLost":
		s.status = "Unknown"
	case !podFinished(pod):
		s.status = "Terminating"
	}
	return s
}

// addInitContainers stops at the first one that holds the pod up.
func (s *podSummary) addInitContainers(pod *corev1.Pod) (initializing bool, ofSidecars restarts) {
	sidecars := map[string]bool{}
	for i := range pod.Spec.InitContainers {
		if c := &pod.Spec.InitContainers[i]; podspec.IsSidecar(c) {
			sidecars[c.Name] = true
			s.total++
		}
	}
	for i := range pod.Status.InitContainerStatuses {
		c := &pod.Status.InitContainerStatuses[i]
		s.restarts.add(c)
		if sidecars[c.Name] {
			ofSidecars.add(c)
		}
		end, waiting := c.State.Terminated, waitingReason(c)
		switch {
		case end != nil && end.ExitCode == 0:
			continue
		case sidecars[c.Name] && ptr.Deref(c.Started, false):
			if c.Ready {
				s.ready++
			}
			continue
		case end != nil:
			s.status = "Init:" + endReason(end)
		case waiting != "" && waiting != "PodInitializing":
			s.status = "Init:" + waiting
		default:
			s.status = fmt.Sprintf("Init:%d/%d", i, len(pod.Spec.InitContainers))
		}
		return true, ofSidecars
	}
	return false, ofSidecars
}

// addContainers lets the first container that is not running name the status.
func (s *podSummary) addContainers(pod *corev1.Pod) {
	running, failure := false, ""
	for _, c := range slices.Backward(pod.Status.ContainerStatuses) {
		s.restarts.add(&c)
		switch end := c.State.Terminated; {
		case waitingReason(&c) != "":
			s.status = waitingReason(&c)
		case end != nil:
			s.status = endReason(end)
			if end.ExitCode != 0 {
				failure = s.status
			}
		case c.Ready && c.State.Running != nil:
			running = true
			s.ready++
		}
	}
	// One container that completed does not speak for others that run or have failed.
	switch {
	case s.status != "Completed":
	case running && podCondition(pod, corev1.PodReady).Status == corev1.ConditionTrue:
		s.status = "Running"
	case failure != "":
		s.status = failure
	case running:
		s.status = "NotReady"
	}
}

func waitingReason(status *corev1.ContainerStatus) string {
	if status.State.Waiting == nil {
		return ""
	}
	return status.State.Waiting.Reason
}

func endReason(end *corev1.ContainerStateTerminated) string {
	switch {
	case end.Reason != "":
		return end.Reason
	case end.Signal != 0:
		return fmt.Sprintf("Signal:%d", end.Signal)
	}
	return fmt.Sprintf("ExitCode:%d", end.ExitCode)
}
