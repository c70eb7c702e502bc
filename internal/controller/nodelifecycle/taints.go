package nodelifecycle

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/podstate"
)

func condition(node *corev1.Node, kind corev1.NodeConditionType) *corev1.NodeCondition {
	for i := range node.Status.Conditions {
		if node.Status.Conditions[i].Type == kind {
			return &node.Status.Conditions[i]
		}
	}
	return nil
}

// readiness is empty for a node that has yet to report.
func readiness(node *corev1.Node) corev1.ConditionStatus {
	if ready := condition(node, corev1.NodeReady); ready != nil {
		return ready.Status
	}
	return ""
}

func evicts(taint corev1.Taint) bool {
	return podstate.Governs(taint.Key) && taint.Effect == corev1.TaintEffectNoExecute
}

func isLost(node *corev1.Node) bool {
	return readiness(node) == corev1.ConditionUnknown && slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return evicts(t) && t.Key == corev1.TaintNodeUnreachable
	})
}

func withUnknownConditions(node *corev1.Node, now metav1.Time) *corev1.Node {
	node = node.DeepCopy()
	for _, kind := range []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure, corev1.NodeReady} {
		switch c := condition(node, kind); {
		case c == nil:
			node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{
				Type: kind, Status: corev1.ConditionUnknown, Reason: "NodeStatusNeverUpdated", Message: "Kubelet never posted node status.",
				LastHeartbeatTime: node.CreationTimestamp, LastTransitionTime: now,
			})
		case c.Status != corev1.ConditionUnknown:
			c.Status, c.Reason, c.Message, c.LastTransitionTime = corev1.ConditionUnknown, "NodeStatusUnknown", "Kubelet stopped posting node status.", now
		}
	}
	return node
}

// wantedTaints keeps the order and times of the taints that stay, and those that are not this loop's.
func wantedTaints(node *corev1.Node, silent, outage bool, now metav1.Time) []corev1.Taint {
	holds := func(kind corev1.NodeConditionType) bool {
		c := condition(node, kind)
		return c != nil && c.Status == corev1.ConditionTrue
	}
	ready := readiness(node)
	unknown := ready == corev1.ConditionUnknown
	// When not-ready gives way to unreachable, or the reverse, the pods' time runs on.
	evictingSince := &now
	if i := slices.IndexFunc(node.Spec.Taints, evicts); i >= 0 && node.Spec.Taints[i].TimeAdded != nil {
		evictingSince = node.Spec.Taints[i].TimeAdded
	}
	taints := slices.Clone(node.Spec.Taints)
	for _, rule := range []struct {
		key    string
		effect corev1.TaintEffect
		wanted bool
	}{
		{corev1.TaintNodeUnschedulable, corev1.TaintEffectNoSchedule, node.Spec.Unschedulable},
		{corev1.TaintNodeMemoryPressure, corev1.TaintEffectNoSchedule, holds(corev1.NodeMemoryPressure)},
		{corev1.TaintNodeDiskPressure, corev1.TaintEffectNoSchedule, holds(corev1.NodeDiskPressure)},
		{corev1.TaintNodePIDPressure, corev1.TaintEffectNoSchedule, holds(corev1.NodePIDPressure)},
		{corev1.TaintNodeNetworkUnavailable, corev1.TaintEffectNoSchedule, holds(corev1.NodeNetworkUnavailable)},
		{corev1.TaintNodeNotReady, corev1.TaintEffectNoSchedule, ready != corev1.ConditionTrue && !unknown},
		{corev1.TaintNodeNotReady, corev1.TaintEffectNoExecute, ready == corev1.ConditionFalse},
		{corev1.TaintNodeUnreachable, corev1.TaintEffectNoSchedule, unknown},
		{corev1.TaintNodeUnreachable, corev1.TaintEffectNoExecute, unknown && silent && !outage},
	} {
		taint := corev1.Taint{Key: rule.key, Effect: rule.effect, TimeAdded: &now}
		if evicts(taint) {
			taint.TimeAdded = evictingSince
		}
		switch i := slices.IndexFunc(taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }); {
		case rule.wanted && i < 0:
			taints = append(taints, taint)
		case !rule.wanted && i >= 0:
			taints = slices.Delete(taints, i, i+1)
		}
	}
	return taints
}
