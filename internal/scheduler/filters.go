package scheduler

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

const untolerated = "node(s) had untolerated taint(s)"

// unless gives a check with one reason.
func unless(reason string, passes func(*nodeInfo) bool) check {
	reasons := []string{reason}
	return func(n *nodeInfo) []string {
		if passes(n) {
			return nil
		}
		return reasons
	}
}

func (c *candidate) tolerates(taint corev1.Taint) bool {
	return corev1helpers.TolerationsTolerateTaint(klog.Logger{}, c.Spec.Tolerations, &taint, false)
}

func notCordoned(c *candidate, _ []*nodeInfo) check {
	exempt := c.tolerates(corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	return unless("node(s) were unschedulable", func(n *nodeInfo) bool { return exempt || !n.Spec.Unschedulable })
}

func taintsTolerated(c *candidate, _ []*nodeInfo) check {
	repels := func(taint corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !c.tolerates(taint)
	}
	return unless(untolerated, func(n *nodeInfo) bool { return !slices.ContainsFunc(n.Spec.Taints, repels) })
}

// nodeReady acts as the taint that mirrors the condition will, without waiting for it.
func nodeReady(c *candidate, _ []*nodeInfo) check {
	notReady := c.tolerates(corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule})
	unreachable := c.tolerates(corev1.Taint{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoSchedule})
	return unless(untolerated, func(n *nodeInfo) bool {
		for i := range n.Status.Conditions {
			if condition := &n.Status.Conditions[i]; condition.Type == corev1.NodeReady && condition.Status != corev1.ConditionFalse {
				return condition.Status == corev1.ConditionTrue || unreachable
			}
		}
		return notReady
	})
}

func affinityMatches(c *candidate, _ []*nodeInfo) check {
	required := nodeaffinity.GetRequiredNodeAffinity(c.Pod)
	return unless("node(s) didn't match Pod's node affinity/selector", func(n *nodeInfo) bool {
		// A term that does not parse matches no node.
		matches, _ := required.Match(n.Node)
		return matches
	})
}

func hostPortsFree(c *candidate, _ []*nodeInfo) check {
	return unless("node(s) didn't have free ports for the requested pod ports", func(n *nodeInfo) bool {
		for wanted := range c.demand.hostPorts {
			for held := range n.used.hostPorts {
				if wanted.clashes(held) {
					return false
				}
			}
		}
		return true
	})
}

func resourcesFit(c *candidate, _ []*nodeInfo) check {
	// A pod that asks for none of a resource fits even where others have overdrawn it.
	lacks := func(wanted, used, allocatable int64) bool { return wanted > 0 && wanted > allocatable-used }
	return func(n *nodeInfo) (reasons []string) {
		if lacks(1, n.used.pods, n.allocatable.pods) {
			reasons = append(reasons, "Too many pods")
		}
		if lacks(c.demand.cpu, n.used.cpu, n.allocatable.cpu) {
			reasons = append(reasons, "Insufficient cpu")
		}
		if lacks(c.demand.memory, n.used.memory, n.allocatable.memory) {
			reasons = append(reasons, "Insufficient memory")
		}
		for name, wanted := range c.demand.other {
			if lacks(wanted, n.used.other[name], n.allocatable.other[name]) {
				reasons = append(reasons, "Insufficient "+string(name))
			}
		}
		return reasons
	}
}
