package scheduler

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

// spread is a constraint with the count of its pods in each domain.
type spread struct {
	corev1.TopologySpreadConstraint
	group *group
	domainSums
}

// constraints gives the pod's own of one kind, or else the profile's defaults.
func (c *cycle) constraints(kind corev1.UnsatisfiableConstraintAction) (spreads []spread) {
	own := c.pod.Spec.TopologySpreadConstraints
	for _, given := range own {
		if given.WhenUnsatisfiable == kind {
			spreads = c.appendSpread(spreads, given, selectorOf(given.LabelSelector))
		}
	}
	for _, given := range c.profile.defaultSpread {
		if len(own) == 0 && given.WhenUnsatisfiable == kind && !c.siblings().Empty() {
			spreads = c.appendSpread(spreads, given, c.siblings())
		}
	}
	return spreads
}

func (c *cycle) appendSpread(spreads []spread, given corev1.TopologySpreadConstraint, selector labels.Selector) []spread {
	// As in Kubernetes, an empty selector counts no pod.
	if selector.Empty() {
		selector = labels.Nothing()
	}
	return append(spreads, spread{
		TopologySpreadConstraint: given, domainSums: c.state.lendSums(c.state.topology(given.TopologyKey)),
		group: c.state.group(matcher{{selector: selector, namespaces: []string{c.pod.Namespace}}}, c.pod),
	})
}

func inAll(spreads []spread, n *nodeInfo) bool {
	for i := range spreads {
		if !spreads[i].covers(n) {
			return false
		}
	}
	return true
}

// counts reports whether a node's pods count for s. If strict, nodes that lack one of the labels count for none of the constraints.
func (c *cycle) counts(s *spread, n *nodeInfo, spreads []spread, strict bool) bool {
	return (!strict || inAll(spreads, n)) &&
		(ptr.Deref(s.NodeAffinityPolicy, corev1.NodeInclusionPolicyHonor) != corev1.NodeInclusionPolicyHonor || c.selects(n)) &&
		(ptr.Deref(s.NodeTaintsPolicy, corev1.NodeInclusionPolicyIgnore) != corev1.NodeInclusionPolicyHonor || c.untolerated(n.hardTaints) == 0)
}

// countPods fills in the sums. It looks only at the nodes that have such pods.
func (c *cycle) countPods(spreads []spread, strict bool) {
	for i := range spreads {
		s := &spreads[i]
		for n, count := range s.group.live {
			if n.Node != nil && c.counts(s, n, spreads, strict) {
				s.add(n, count)
			}
		}
	}
}

func topologySpread(c *cycle) check {
	spreads := c.constraints(corev1.DoNotSchedule)
	if spreads == nil {
		return nil
	}
	c.countPods(spreads, true)
	// limits holds the most pods that a domain may have before this one comes.
	limits := make([]int64, len(spreads))
	for i, s := range spreads {
		fewest, domains := int64(math.MaxInt32), int32(0)
		seen := make([]bool, s.size)
		for j, n := range c.state.nodes {
			if domain := s.domain[j]; !seen[domain] && c.counts(&spreads[i], n, spreads, true) {
				seen[domain], fewest, domains = true, min(fewest, s.sums[domain]), domains+1
			}
		}
		if domains < ptr.Deref(s.MinDomains, 1) {
			fewest = 0
		}
		if limits[i] = fewest + int64(s.MaxSkew); c.state.matches(s.group.matcher, c.pod.Pod) {
			limits[i]--
		}
	}
	const reason = "node(s) didn't match pod topology spread constraints"
	unlabelled, skewed := refuse(reason+" (missing required label)", selectionChanged), refuseFor(reason, peersChanged|selectionChanged)
	return func(n *nodeInfo) *refusal {
		for i := range spreads {
			if s := &spreads[i]; !s.covers(n) {
				return unlabelled
			} else if s.at(n) > limits[i] {
				return skewed
			}
		}
		return nil
	}
}

func preferredSpread(c *cycle, nodes []*nodeInfo, points []int64) {
	c.rateSpread(c.constraints(corev1.ScheduleAnyway), true, nodes, points)
}

// selectorSpread is Kubernetes' default for a pod without constraints: its siblings are spread over nodes and zones.
func selectorSpread(c *cycle, nodes []*nodeInfo, points []int64) {
	if len(c.pod.Spec.TopologySpreadConstraints) > 0 || len(c.profile.defaultSpread) > 0 || c.siblings().Empty() {
		return
	}
	spreads := c.appendSpread(nil, corev1.TopologySpreadConstraint{TopologyKey: eachNode, MaxSkew: 3}, c.siblings())
	spreads = c.appendSpread(spreads, corev1.TopologySpreadConstraint{TopologyKey: corev1.LabelTopologyZone, MaxSkew: 5}, c.siblings())
	c.rateSpread(spreads, false, nodes, points)
}

// rateSpread charges a node ln(domains+2) for each pod in its domain, and maxSkew-1 on top, which
// waters the differences down. Charges of 2, 4 and 8 give 100, 75 and 25 points.
func (c *cycle) rateSpread(spreads []spread, strict bool, nodes []*nodeInfo, points []int64) {
	if spreads == nil {
		return
	}
	c.countPods(spreads, strict)
	rated := func(n *nodeInfo) bool { return !strict || inAll(spreads, n) }
	c.state.charges = zeros(c.state.charges, len(nodes))
	charges := c.state.charges
	for i := range spreads {
		s, domains := &spreads[i], 0
		seen := make([]bool, s.size)
		for _, n := range nodes {
			if domain := s.domain[n.index]; !seen[domain] && rated(n) {
				seen[domain], domains = true, domains+1
			}
		}
		each := math.Log(float64(domains + 2))
		for j, n := range nodes {
			if s.covers(n) {
				charges[j] += float64(s.at(n))*each + float64(s.MaxSkew-1)
			}
		}
	}
	low := int64(math.MaxInt64)
	for i, n := range nodes {
		if points[i] = -1; rated(n) {
			points[i] = int64(math.Round(charges[i]))
			low = min(low, points[i])
		}
	}
	high := slices.Max(points)
	for i, charge := range points {
		switch {
		case charge < 0:
			points[i] = 0
		case high == 0:
			points[i] = maxScore
		default:
			points[i] = (high + low - charge) * maxScore / high
		}
	}
}
