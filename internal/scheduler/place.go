package scheduler

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
)

// A filter does once what depends only on the pod or the whole cluster, and gives the check for
// one node, or nil if all pass.
type filter func(c *cycle) check

// A check gives the reason why a node will not do, or nil.
type check func(*nodeInfo) *refusal

type refusal struct {
	reasons []string
	// byPods is set if other pods are in the way, so that preemption may help.
	byPods bool
	// ofPod is set if the fault is the pod's, whatever the node.
	ofPod  bool
	awaits change
}

func refuse(reason string, awaits change) *refusal {
	return &refusal{reasons: []string{reason}, awaits: awaits}
}

// refuseFor is for the sake of other pods.
func refuseFor(reason string, awaits change) *refusal {
	return &refusal{reasons: []string{reason}, awaits: awaits, byPods: true}
}

func refuseAll(reason string, awaits change) check {
	r := &refusal{reasons: []string{reason}, awaits: awaits, ofPod: true}
	return func(*nodeInfo) *refusal { return r }
}

// A rating gives each feasible node from 0 to maxScore points. It sees them together, so it can
// rate them against each other.
type rating func(c *cycle, nodes []*nodeInfo, points []int64)

const maxScore = 100

// scratch spares each pod the allocation of slices as long as the list of nodes.
type scratch struct {
	feasible       []*nodeInfo
	rejections     []rejection
	totals, points []int64
	charges        []float64
	// sums are lent out until the next cycle begins.
	sums []int64
	// cursor is where the next search begins, so that partial ones cover all nodes in turn.
	cursor int
}

// lendSums is t.newSums for one cycle. A cycle that asks again and again, as preemption does, gets new ones.
func (s *scratch) lendSums(t *topology) domainSums {
	used := len(s.sums)
	if used > 4*t.size {
		return t.newSums()
	}
	s.sums = slices.Grow(s.sums, t.size)[:used+t.size]
	clear(s.sums[used:])
	return domainSums{t, s.sums[used:]}
}

// zeros gives a slice of some length, in the memory of an old one if that is enough.
func zeros[T any](old []T, length int) []T {
	fresh := slices.Grow(old[:0], length)[:length]
	clear(fresh)
	return fresh
}

// cycle is one attempt to place one pod.
type cycle struct {
	ctx     context.Context
	state   *state
	lookup  *lookup
	profile *profile
	pod     *podInfo
	// choosy is set if the pod selects nodes by their labels or names.
	choosy bool

	// These are worked out on first use.
	selected        []bool
	siblingSelector labels.Selector
	needs           *storageNeeds

	// fixed are the checks that hold while pods are lifted, because they read the totals as they run.
	fixed []namedCheck
	// awaits gathers what could lift the refusals so far.
	awaits change
	// err is the first failure to read an object. It voids the outcome.
	err error
}

type namedCheck struct {
	filter string
	check
}

type rejection struct {
	node   *nodeInfo
	filter string
	*refusal
}

// begin starts a cycle. Until end, the pod is on no node, and room that is held for less important pods is free.
func (s *state) begin(ctx context.Context, l *lookup, p *podInfo) (c *cycle, end func()) {
	s.sums = s.sums[:0]
	c = &cycle{ctx: ctx, state: s, lookup: l, profile: s.config.profile(p.Spec.SchedulerName), pod: p}
	c.choosy = len(p.Spec.NodeSelector) > 0 || c.requiredTerms() != nil
	return c, s.without(s.nominees, func(other *podInfo) bool { return other == p || other.priority < p.priority })
}

func (c *cycle) prepare(checks []namedCheck, amongPeers bool) []namedCheck {
	for _, f := range c.profile.filters {
		if f.amongPeers == amongPeers {
			if check := f.prepare(c); check != nil {
				checks = append(checks, namedCheck{f.name, check})
			}
		}
	}
	return checks
}

// checks gives the checks for the pods that are counted now.
func (c *cycle) checks() []namedCheck {
	if c.fixed == nil {
		c.fixed = slices.Clip(c.prepare([]namedCheck{}, false))
	}
	checks := c.prepare(c.fixed, true)
	// A nominated pod may never arrive, so it can stand in the way but cannot be relied on.
	if len(checks) > len(c.fixed) && len(c.state.nominees) > 0 {
		defer c.state.without(c.state.nominees, func(*podInfo) bool { return true })()
		checks = c.prepare(checks, true)
	}
	return checks
}

// judge gives the first refusal of a node, if there is one.
func (c *cycle) judge(checks []namedCheck, n *nodeInfo) rejection {
	for i := range checks {
		if r := checks[i].check(n); r != nil {
			c.awaits |= r.awaits
			return rejection{n, checks[i].filter, r}
		}
	}
	return rejection{}
}

// filter sorts nodes until it has enough that are feasible. Its results last until the next call.
func (c *cycle) filter(checks []namedCheck, enough int) ([]*nodeInfo, []rejection) {
	s := c.state
	s.feasible, s.rejections = s.feasible[:0], s.rejections[:0]
	for range s.nodes {
		if s.cursor++; s.cursor >= len(s.nodes) {
			s.cursor = 0
		}
		if r := c.judge(checks, s.nodes[s.cursor]); r.refusal != nil {
			s.rejections = append(s.rejections, r)
		} else if s.feasible = append(s.feasible, s.nodes[s.cursor]); len(s.feasible) == enough {
			break
		}
	}
	return s.feasible, s.rejections
}

// score gives each node's weighted sum, and shows each score's points to observe.
func (c *cycle) score(nodes []*nodeInfo, observe func(scorer, []int64)) []int64 {
	s := c.state
	s.totals, s.points = zeros(s.totals, len(nodes)), zeros(s.points, len(nodes))
	for _, score := range c.profile.scores {
		clear(s.points)
		score.rate(c, nodes, s.points)
		observe(score, s.points)
		for i, points := range s.points {
			s.totals[i] += score.weight * points
		}
	}
	return s.totals
}

// place gives the best node, or else why each was refused. The nominated node, which may be nil,
// wins if it will do. pick draws a number below n, to settle a tie.
func (c *cycle) place(nominated *nodeInfo, pick func(n int) int) (*nodeInfo, []rejection) {
	checks := c.checks()
	if nominated != nil && c.judge(checks, nominated).refusal == nil {
		return nominated, nil
	}
	feasible, rejections := c.filter(checks, c.profile.enough(len(c.state.nodes)))
	if shunned := func(n *nodeInfo) bool { return slices.Contains(c.pod.shunned, n) }; len(c.pod.shunned) > 0 {
		if others := slices.DeleteFunc(slices.Clone(feasible), shunned); len(others) > 0 {
			feasible = others
		}
	}
	switch len(feasible) {
	case 0:
		return nil, rejections
	case 1:
		return feasible[0], nil
	}
	totals := c.score(feasible, func(scorer, []int64) {})
	top, tied := slices.Max(totals), feasible[:0]
	for i, n := range feasible {
		if totals[i] == top {
			tied = append(tied, n)
		}
	}
	return tied[pick(len(tied))], nil
}

// describe sums up the refusals of all nodes.
func describe(rejections []rejection) string {
	nodes := map[*refusal]int{}
	for _, r := range rejections {
		nodes[r.refusal]++
	}
	reasons := map[string]int{}
	for r, count := range nodes {
		if r.ofPod {
			return fmt.Sprintf("0/%d nodes are available: %s.", len(rejections), r.reasons[0])
		}
		for _, reason := range r.reasons {
			reasons[reason] += count
		}
	}
	var parts []string
	for reason, count := range reasons {
		parts = append(parts, fmt.Sprintf("%d %s", count, reason))
	}
	slices.Sort(parts)
	return fmt.Sprintf("0/%d nodes are available: %s.", len(rejections), strings.Join(parts, ", "))
}

// refused gives the message for a pod that fits nowhere, and the way to make room if there is one.
func (c *cycle) refused(nominated *nodeInfo, rejections []rejection) (string, *clearance) {
	switch {
	case len(rejections) == 0:
		return "no nodes available to schedule pods", nil
	case !c.profile.preempts:
		return describe(rejections), nil
	}
	outcome, plan := c.preempt(nominated, rejections)
	return describe(rejections) + " preemption: " + outcome, plan
}
