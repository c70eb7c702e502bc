package nodelifecycle

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"mini/internal/batch"
	"mini/internal/client"
	"mini/internal/podstate"
)

func isReady(pod *corev1.Pod) bool {
	if pod == nil {
		return false
	}
	_, ready := podstate.ReadySince(pod)
	return ready
}

func (m *monitor) podChanged(ctx context.Context, old, pod *corev1.Pod, add func(string)) {
	if isReady(pod) && !isReady(old) {
		if node, err := m.nodes.Get(ctx, "", pod.Spec.NodeName); err == nil && readiness(node) == corev1.ConditionUnknown {
			add(node.Name)
		}
	}
}

// markPods takes the pods of a node that is not ready out of their Services, and gives the time
// after which to look again. It does not argue with an agent that is there to know better.
func (m *monitor) markPods(ctx context.Context, node *corev1.Node, r *record) (time.Duration, error) {
	status := readiness(node)
	repeated := status == r.podsMarkedFor
	if status == corev1.ConditionTrue || repeated && status != corev1.ConditionUnknown {
		r.podsMarkedFor = status
		return 0, nil
	}
	pods, err := m.pods.List(ctx, podstate.OnNode(node.Name))
	if err != nil {
		return 0, err
	}
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !isReady(pod) })
	// A returning agent may report its pods before itself. Or that was all that got through.
	if repeated && len(pods) > 0 {
		if r.doubtedSince.IsZero() {
			r.doubtedSince = m.now()
		}
		if wait := overdue - m.now().Sub(r.doubtedSince); wait > 0 {
			return wait, nil
		}
	}
	err = batch.Each(pods, func(pod *corev1.Pod) error {
		_, err := m.pods.Modify(ctx, pod, "status", podstate.MarkUnready)
		if err == nil {
			m.events.Warning(ctx, pod, "NodeNotReady", "Node is not ready")
		}
		return client.IgnoreNotFound(err)
	})
	if err == nil {
		r.podsMarkedFor, r.doubtedSince = status, time.Time{}
	}
	return 0, err
}
