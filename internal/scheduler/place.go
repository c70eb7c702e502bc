package scheduler

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// candidate is a pod that is to be placed.
type candidate struct {
	*corev1.Pod
	demand demand
}

func newCandidate(pod *corev1.Pod) *candidate { return &candidate{Pod: pod, demand: demandOf(pod)} }

// A filter does once what depends only on the pod or the whole cluster, and gives the check for
// one node.
type filter func(c *candidate, all []*nodeInfo) check

// A check gives the reasons why a node will not do, or none.
type check func(*nodeInfo) []string

// A score rates each feasible node from 0 to maxScore. It sees them together, so it can rate
// them against each other.
type score struct {
	weight int64
	rate   func(c *candidate, feasible []*nodeInfo, ratings []int64)
}

const maxScore = 100

// profile is the rules by which pods are placed.
type profile struct {
	// filters run in order, and the first that refuses a node gives the reasons.
	filters []filter
	scores  []score
}

func defaultProfile() profile {
	return profile{
		filters: []filter{notCordoned, taintsTolerated, nodeReady, affinityMatches, hostPortsFree, resourcesFit},
		scores:  []score{{weight: 1, rate: leastRequested}, {weight: 2, rate: fewestReplicas}},
	}
}

// place gives the best node for a pod, or else the reason why there is none. pick draws a number
// below n, to settle a tie.
func (p profile) place(c *candidate, nodes []*nodeInfo, pick func(n int) int) (best *nodeInfo, refusal string) {
	feasible, reasons := p.filter(c, nodes)
	if len(feasible) == 0 {
		return nil, describeRefusal(len(nodes), reasons)
	}
	totals := p.score(c, feasible)
	top, tied := slices.Max(totals), feasible[:0]
	for i, node := range feasible {
		if totals[i] == top {
			tied = append(tied, node)
		}
	}
	return tied[pick(len(tied))], ""
}

func (p profile) filter(c *candidate, nodes []*nodeInfo) (feasible []*nodeInfo, reasons map[string]int) {
	feasible, reasons = slices.Clone(nodes), map[string]int{}
	for _, prepare := range p.filters {
		check := prepare(c, nodes)
		feasible = slices.DeleteFunc(feasible, func(node *nodeInfo) bool {
			refused := check(node)
			for _, reason := range refused {
				reasons[reason]++
			}
			return len(refused) > 0
		})
	}
	return feasible, reasons
}

func (p profile) score(c *candidate, feasible []*nodeInfo) []int64 {
	totals, ratings := make([]int64, len(feasible)), make([]int64, len(feasible))
	for _, s := range p.scores {
		clear(ratings)
		s.rate(c, feasible, ratings)
		for i, rating := range ratings {
			totals[i] += s.weight * rating
		}
	}
	return totals
}

func describeRefusal(nodes int, reasons map[string]int) string {
	if nodes == 0 {
		return "no nodes available to schedule pods"
	}
	var parts []string
	for reason, count := range reasons {
		parts = append(parts, fmt.Sprintf("%d %s", count, reason))
	}
	slices.Sort(parts)
	return fmt.Sprintf("0/%d nodes are available: %s.", nodes, strings.Join(parts, ", "))
}
