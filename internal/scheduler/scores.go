package scheduler

// leastRequested prefers the node with the largest share of CPU and memory left: with half of
// its CPU and a quarter of its memory free once the pod is there, a node gets (50+25)/2.
func leastRequested(c *candidate, feasible []*nodeInfo, ratings []int64) {
	free := func(used, allocatable int64) int64 {
		if used >= allocatable {
			return 0
		}
		return (allocatable - used) * maxScore / allocatable
	}
	for i, n := range feasible {
		ratings[i] = (free(n.used.likelyCPU+c.demand.likelyCPU, n.allocatable.cpu) +
			free(n.used.likelyMemory+c.demand.likelyMemory, n.allocatable.memory)) / 2
	}
}

// fewestReplicas spreads the pods of one controller, so that a lost node takes few of them. With
// 0, 1 and 4 of them, three nodes get 100, 75 and 0.
func fewestReplicas(c *candidate, feasible []*nodeInfo, ratings []int64) {
	for owner := range c.demand.replicas {
		most := int64(1)
		for _, n := range feasible {
			most = max(most, n.used.replicas[owner])
		}
		for i, n := range feasible {
			ratings[i] = (most - n.used.replicas[owner]) * maxScore / most
		}
	}
}
