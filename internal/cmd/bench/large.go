package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"mini/internal/testenv/site"
)

const (
	podsOnEachNode = 30
	// churnRate is the pods that rolling updates replace each second, for churnTime.
	churnRate, churnTime = 50, 20 * time.Second
	// verdictTime is longer than the 40 s of silence after which the server gives a node up.
	verdictTime = 45 * time.Second
	// aboutTenTimes is what ten times the size may cost.
	aboutTenTimes = 12
)

// trial is one cluster of simulated nodes, and what has been measured on it.
type trial struct {
	*cluster
	fleet       *fleetHandle
	caller      *caller
	nodes, pods int64
	// judged is set at the size to which the limits apply.
	judged bool
	// fillOnly ends it once the cluster is full.
	fillOnly bool
	joined   time.Duration
	before   beforeDisruption
	figures  []figure
	// costs are compared between the sizes.
	costs []figure
}

func measureLarge(ctx context.Context, lan *site.Site, o options) ([]figure, error) {
	if err := checkLikeness(ctx, lan, o); err != nil {
		return nil, err
	}
	// A shared machine's speed drifts, so the small size comes before and after. Its fill is short, and is
	// repeated until those together take about as long as the large one.
	const moreFills = 4
	small, large := &trial{nodes: 100}, &trial{nodes: 1000, judged: true}
	trials := []*trial{small, large, {nodes: 100}}
	for range moreFills {
		trials = slices.Concat([]*trial{{nodes: 100, fillOnly: true}}, trials, []*trial{{nodes: 100, fillOnly: true}})
	}
	for _, t := range trials {
		if err := t.run(ctx, lan, o); err != nil {
			return nil, fmt.Errorf("%d nodes: %w", t.nodes, err)
		}
	}
	for _, t := range trials {
		if t != small && t != large {
			pool(small.figures, t.figures)
			pool(small.costs, t.costs)
		}
	}
	figures := slices.Concat(small.figures, large.figures)
	for i, cost := range large.costs {
		figures = append(figures, single("1000 nodes over 100: "+cost.name, "times", cost.samples[0]/median(small.costs[i].samples)).within(cost.limit))
	}
	return figures, nil
}

func (t *trial) note(name, unit string, value float64, limit bound) {
	f := single(fmt.Sprintf("%d nodes: %s", t.nodes, name), unit, value)
	if t.judged {
		f.limit = limit
	}
	t.figures = append(t.figures, f)
	progress("%s: %s %s", f.name, number(value), unit)
}

// noteCost is note for a figure that may grow so many times with the size.
func (t *trial) noteCost(name, unit string, value float64, limit bound, growth float64) {
	t.note(name, unit, value, limit)
	t.costs = append(t.costs, single(name, unit, value).within(atMost(growth)))
}

func (t *trial) run(ctx context.Context, lan *site.Site, o options) error {
	server, err := lan.NewServer(o.binary, "--disable-agent", "--cluster-cidr", "10.64.0.0/12")
	if err != nil {
		return err
	}
	t.cluster, t.pods = &cluster{Mini: server}, t.nodes*podsOnEachNode
	if err := t.start(ctx); err != nil {
		return err
	}
	defer t.Signal(syscall.SIGKILL)
	token, err := newToken(ctx, server)
	if err == nil {
		t.fleet, err = startFleet(ctx, server, token)
	}
	if err != nil {
		return err
	}
	defer t.fleet.stop()
	t.caller = &caller{api: t.Clientset, apps: applications(int(t.pods)), nodes: int(t.nodes)}
	steps := []func(context.Context) error{t.enrol, t.fill}
	if !t.fillOnly {
		steps = append(steps, t.collect, t.churn, t.spread, t.collect, t.disrupt, t.touchPods, t.collect, t.schedule, t.judge)
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return fmt.Errorf("%w\nThe server's log:\n%s", err, t.Log())
		}
	}
	return nil
}

func (t *trial) enrol(ctx context.Context) error {
	for i := range largeNamespaces {
		if _, err := t.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("team-", i)}}, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	if _, err := t.fleet.tell(order{Expect: int(t.nodes)}); err != nil {
		return err
	}
	began := time.Now()
	_, err := t.fleet.tell(order{Join: int(t.nodes)})
	if err == nil {
		_, err = t.fleet.await("the nodes to be Ready and know each other", func(c census) bool { return c.Schedulable == t.nodes && c.LeastNodes == t.nodes })
	}
	t.note("all join, and know each other", "s", time.Since(began).Seconds(), bound{})
	t.joined = time.Since(began)
	return err
}

// settled is true once every pod is Ready, none is leaving, and every node knows every endpoint and has written its Events.
func (t *trial) settled(c census) bool {
	return c.Ready == t.pods && c.Bound-c.Gone == t.pods && c.LeastEndpoints == t.pods && c.MostEndpoints == t.pods && c.Events == 0
}

func (t *trial) fill(ctx context.Context) error {
	began := time.Now()
	var allBound, allKnown time.Duration
	calls, err := t.caller.during(ctx, func() error {
		var both errgroup.Group
		both.Go(func() error { return createApplications(ctx, t.Clientset, t.caller.apps, true, true) })
		both.Go(func() error {
			_, err := t.fleet.await("all pods to be bound", func(c census) bool { return c.Bound >= t.pods })
			if allBound = time.Since(began); err == nil {
				_, err = t.fleet.await("all pods to be Ready and known", t.settled)
			}
			allKnown = time.Since(began)
			return err
		})
		return both.Wait()
	})
	t.note("pods created and scheduled, while the nodes start them", "a second", float64(t.pods)/allBound.Seconds(), bound{})
	t.note("all pods Ready, and every node knows their endpoints", "s", allKnown.Seconds(), bound{})
	t.note("API p99 meanwhile, with both cores saturated", "ms", quantile(calls, 0.99), bound{})
	t.noteCost("from the first join until then", "s", (t.joined + allKnown).Seconds(), bound{}, aboutTenTimes)
	used, usageErr := usageOf(t.Mini)
	t.noteCost("the server's CPU time until then", "s", used.cpuNanoseconds/1e9, bound{}, aboutTenTimes)
	return errors.Join(err, usageErr)
}

// collect keeps the fleet's collections out of the next step. One takes both cores for five seconds,
// where real agents would each collect on a machine of their own.
func (t *trial) collect(context.Context) error {
	_, err := t.fleet.tell(order{Collect: true})
	return err
}

func (t *trial) churn(ctx context.Context) error {
	before, err := t.fleet.tell(order{})
	if err != nil {
		return err
	}
	calls, err := t.caller.during(ctx, func() error {
		began, replaced := time.Now(), int64(0)
		for _, a := range t.caller.apps {
			if time.Since(began) >= churnTime {
				break
			}
			if err := a.restart(ctx, t.Clientset); err != nil {
				return err
			}
			replaced += int64(a.replicas)
			time.Sleep(time.Until(began.Add(time.Duration(replaced) * time.Second / churnRate)))
		}
		_, err := t.fleet.await("the rolling updates to end", func(c census) bool { return c.Gone-before.Gone >= replaced && t.settled(c) })
		return err
	})
	t.note("API median during rolling updates", "ms", quantile(calls, 0.5), bound{})
	t.note("API p99 during rolling updates", "ms", quantile(calls, 0.99), atMost(100))
	return err
}

// spread times one more replica, and then takes it back.
func (t *trial) spread(ctx context.Context) error {
	a := t.caller.apps[len(t.caller.apps)-1]
	for _, more := range []int32{1, 0} {
		began, patch := time.Now(), fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, a.replicas+more)
		if _, err := t.AppsV1().Deployments(a.namespace).Patch(ctx, a.name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
			return err
		}
		if _, err := t.fleet.await("a change of replicas to be known", func(c census) bool {
			return more == 0 && t.settled(c) || more == 1 && c.LeastEndpoints > t.pods
		}); err != nil {
			return err
		}
		if more == 1 {
			t.note("one more replica, until every node knows its endpoint", "ms", milliseconds(time.Since(began)), bound{})
		}
	}
	return nil
}

// touchPods gives the server's CPU time for a write to a pod, which only that pod's node is sent.
// Heartbeats and collections are counted in. One collection of the large heap costs as much as
// a thousand patches, so the figure is a mean over many.
func (t *trial) touchPods(ctx context.Context) error {
	const pods, rounds = 500, 20
	list, err := t.CoreV1().Pods("").List(ctx, metav1.ListOptions{Limit: pods})
	before, usageErr := usageOf(t.Mini)
	if err := errors.Join(err, usageErr); err != nil {
		return err
	}
	for round := range rounds {
		if err := concurrently(pods, func(i int) error {
			_, err := t.CoreV1().Pods(list.Items[i].Namespace).Patch(ctx, list.Items[i].Name, types.MergePatchType, annotation(round), metav1.PatchOptions{})
			return err
		}); err != nil {
			return err
		}
	}
	after, err := usageOf(t.Mini)
	t.noteCost("server CPU for a patch of a pod", "µs", (after.cpuNanoseconds-before.cpuNanoseconds)/1000/pods/rounds, bound{}, 1.5)
	return err
}

// schedule adds pods to the full cluster, which the nodes are sent but do not start.
func (t *trial) schedule(ctx context.Context) error {
	const pods, rounds = 2000, 3
	t.before.Bound += pods * rounds
	all, placed := applications(int(t.pods)+rounds*pods), len(t.caller.apps)
	known, err := t.fleet.tell(order{})
	if err == nil {
		err = createApplications(ctx, t.Clientset, all[placed:], true, false)
	}
	if err != nil {
		return err
	}
	if _, err := t.fleet.await("the new Services to be known", func(c census) bool { return c.LeastServices >= known.LeastServices+int64(len(all)-placed) }); err != nil {
		return err
	}
	var rates []float64
	for apps := range slices.Chunk(all[placed:], (len(all)-placed)/rounds) {
		before, err := t.fleet.tell(order{Hold: true})
		began := time.Now()
		if err == nil {
			err = createApplications(ctx, t.Clientset, apps, false, true)
		}
		if err == nil {
			_, err = t.fleet.await("more pods to be bound", func(c census) bool { return c.Bound >= before.Bound+pods })
		}
		if err != nil {
			return err
		}
		rates = append(rates, pods/time.Since(began).Seconds())
	}
	t.note("pods created and scheduled in the full cluster", "a second", quantile(rates, 0.5), atLeast(1000))
	return nil
}
