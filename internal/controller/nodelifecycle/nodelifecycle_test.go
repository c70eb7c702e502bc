package nodelifecycle

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/client"
	"mini/internal/controller/tainteviction"
	"mini/internal/podstate"
	"mini/internal/reconcile"
	"mini/internal/testenv/cluster"
	"mini/internal/testenv/fixture"
)

const (
	held    = "Unknown unreachable:NoSchedule"
	failing = "Unknown unreachable:NoExecute unreachable:NoSchedule"
)

// site plays the agents, a second at a time. Their clocks are decades behind and run backwards.
type site struct {
	*cluster.Cluster
	t      *testing.T
	clock  fixture.Clock
	stop   func()
	names  []string
	cut    map[string]bool
	second int
	// heard is the second of each node's last renewal.
	heard map[string]int
}

func scenario(t *testing.T, names string, test func(*testing.T, *site)) {
	synctest.Test(t, func(t *testing.T) {
		s := &site{Cluster: cluster.New(t), t: t, names: strings.Fields(names), cut: map[string]bool{}, heard: map[string]int{}, stop: func() {}}
		for _, name := range s.names {
			fixture.Create(t, client.Nodes(s), fixture.Node(name))
			s.renew(name)
		}
		s.restart(0)
		test(t, s)
	})
}

func (s *site) restart(away int) {
	s.stop()
	fixture.Wait(time.Duration(away) * time.Second)
	s.second += away
	stopMonitor := s.Go("nodelifecycle", func(c client.Interface) reconcile.Runner { return newLoop(c, "server", s.clock.Now) })
	stopEvictor := s.Go("tainteviction", func(c client.Interface) reconcile.Runner { return tainteviction.New(c, podstate.Failover{}) })
	s.stop = func() { stopMonitor(); stopEvictor() }
	synctest.Wait()
}

func (s *site) node(name string) *corev1.Node {
	return fixture.Current(s.t, client.Nodes(s), &metav1.ObjectMeta{Name: name})
}

func (s *site) renew(name string) {
	s.heard[name] = s.second
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: name, ResourceVersion: "1"}}
	if stored, err := client.Leases(s).Get(s.t.Context(), lease.Namespace, name); err == nil {
		lease = stored.DeepCopy()
	}
	lease.Spec.RenewTime = new(metav1.NewMicroTime(time.Unix(int64(1e6-s.second), 0)))
	_, err := client.Leases(s).Update(s.t.Context(), lease)
	fixture.Must(s.t, err)
	if readiness(s.node(name)) == corev1.ConditionUnknown {
		_, err := client.Nodes(s).Modify(s.t.Context(), s.node(name), "status", func(n *corev1.Node) { n.Status = fixture.Node(name).Status })
		fixture.Must(s.t, err)
	}
}

// pass has the nth node renew at the seconds that end in 3n.
func (s *site) pass(seconds int) {
	for range seconds {
		fixture.Wait(time.Second)
		s.second++
		for i, name := range s.names {
			if !s.cut[name] && s.second%10 == 3*i%10 {
				s.renew(name)
			}
		}
		synctest.Wait()
	}
}

func (s *site) state(name string) string {
	node := s.node(name)
	var taints []string
	for _, taint := range node.Spec.Taints {
		taints = append(taints, strings.TrimPrefix(taint.ToString(), "node.kubernetes.io/"))
	}
	slices.Sort(taints)
	return strings.Join(append([]string{string(readiness(node))}, taints...), " ")
}

func (s *site) expect(when string, want ...string) {
	s.t.Helper()
	fixture.Settle()
	var got []string
	for _, name := range s.names {
		got = append(got, s.state(name))
	}
	fixture.Same(s.t, when, got, want)
}

func (s *site) evicted(pod *corev1.Pod) bool {
	return fixture.Current(s.t, client.Pods(s), pod).DeletionTimestamp != nil
}

func TestTheOnlyAgentIsLostAndReturns(t *testing.T) {
	scenario(t, "a server", func(t *testing.T, s *site) {
		pod := fixture.Create(t, client.Pods(s), fixture.PodOn("pod", "a"))
		fixture.SetReady(t, s, pod, true)
		before := fixture.All(t, client.Nodes(s))
		s.pass(600)
		fixture.Same(t, "nodes while all is well", fixture.All(t, client.Nodes(s)), before)
		s.cut["a"] = true
		s.pass(39)
		s.expect("after 39 s", "True", "True")
		s.pass(1)
		s.expect("after 40 s", failing, "True")
		_, ready := podstate.ReadySince(fixture.Current(t, client.Pods(s), pod))
		fixture.Same(t, "the pod is ready", ready, false)
		fixture.Same(t, "reason", condition(s.node("a"), corev1.NodeReady).Reason, "NodeStatusUnknown")
		fixture.Same(t, "events, of the node and the pod", len(fixture.Events(t, s, "NodeNotReady")), 2)
		s.pass(299)
		fixture.Same(t, "evicted after 339 s", s.evicted(pod), false)
		s.pass(1)
		fixture.Same(t, "evicted after 340 s", s.evicted(pod), true)
		s.restart(5)
		s.expect("after a restart", failing, "True")
		s.cut["a"] = false
		s.pass(10)
		s.expect("after its return", "True", "True")
	})
}

func TestNothingIsEvictedWhileEveryAgentIsSilent(t *testing.T) {
	scenario(t, "a b c server", func(t *testing.T, s *site) {
		pod := fixture.Create(t, client.Pods(s), fixture.PodOn("pod", "a", corev1.Toleration{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(0))}))
		s.pass(25)
		s.cut = map[string]bool{"a": true, "b": true, "c": true}
		s.pass(600)
		s.expect("in the outage", held, held, held, "True")
		fixture.Same(t, "events", len(fixture.Events(t, s, "FailoverSuspended")), 3)
		s.restart(5)
		s.pass(600)
		s.expect("after a restart", held, held, held, "True")
		s.renew("b")
		s.pass(600)
		s.expect("after a link that worked for a moment", held, held, held, "True")
		s.cut["b"] = false
		s.renew("b")
		s.pass(39)
		s.expect("in the fresh grace", held, "True", held, "True")
		fixture.Same(t, "evicted", s.evicted(pod), false)
		s.pass(1)
		s.expect("after it", failing, "True", failing, "True")
		fixture.Same(t, "evicted", s.evicted(pod), true)
	})
}

func TestAgentsThatFailOneAfterAnother(t *testing.T) {
	scenario(t, "a b server", func(t *testing.T, s *site) {
		s.cut["a"] = true
		s.pass(100)
		s.cut["b"] = true
		s.pass(100)
		s.expect("both lost", failing, failing, "True")
		s.cut["server"] = true
		s.pass(100)
		s.expect("with nowhere to go", held, held, held)
	})
}

func TestTheServersOwnAbsenceIsNotSilence(t *testing.T) {
	for name, absence := range map[string]func(*site){
		"stopped": func(s *site) { s.restart(3600) },
		"frozen":  func(s *site) { s.clock.Freeze(time.Hour) },
		"briefly": func(s *site) { s.clock.Freeze(20 * time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, "a b server", func(t *testing.T, s *site) {
				s.cut["a"] = true
				s.pass(18)
				absence(s)
				s.pass(39)
				s.expect("in the fresh grace", "True", "True", "True")
				s.pass(5)
				s.expect("after it", failing, "True", "True")
			})
		})
	}
}

func TestANodeThatNeverReports(t *testing.T) {
	scenario(t, "server", func(t *testing.T, s *site) {
		s.pass(100)
		fixture.Create(t, client.Nodes(s), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "new"}})
		s.pass(39)
		fixture.Same(t, "in its grace", s.state("new"), " not-ready:NoSchedule")
		s.pass(1)
		fixture.Same(t, "after it", s.state("new"), failing)
		fixture.Same(t, "reason", condition(s.node("new"), corev1.NodeReady).Reason, "NodeStatusNeverUpdated")

		// An agent may restore its status before it renews its Lease.
		fixture.EditStatus(t, client.Nodes(s), s.node("new"), func(n *corev1.Node) { n.Status = fixture.Node("").Status })
		s.pass(39)
		fixture.Same(t, "after a status", s.state("new"), "True")
	})
}

func TestConditionsBecomeTaints(t *testing.T) {
	scenario(t, "server", func(t *testing.T, s *site) {
		nodes, node := client.Nodes(s), s.node("server")
		pod := fixture.Create(t, client.Pods(s), fixture.PodOn("pod", "server"))
		fixture.SetReady(t, s, pod, true)
		fixture.Edit(t, nodes, node, func(n *corev1.Node) {
			n.Spec.Unschedulable, n.Spec.Taints = true, []corev1.Taint{{Key: "db", Effect: corev1.TaintEffectNoSchedule}}
		})
		fixture.EditStatus(t, nodes, node, func(n *corev1.Node) {
			n.Status.Conditions[0].Status = corev1.ConditionFalse
			for _, kind := range []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure, corev1.NodeNetworkUnavailable} {
				n.Status.Conditions = append(n.Status.Conditions, corev1.NodeCondition{Type: kind, Status: corev1.ConditionTrue})
			}
		})
		s.expect("in trouble", "False db:NoSchedule disk-pressure:NoSchedule memory-pressure:NoSchedule network-unavailable:NoSchedule "+
			"not-ready:NoExecute not-ready:NoSchedule pid-pressure:NoSchedule unschedulable:NoSchedule")
		_, ready := podstate.ReadySince(fixture.Current(t, client.Pods(s), pod))
		fixture.Same(t, "the pod is ready", ready, false)
		fixture.EditStatus(t, nodes, node, func(n *corev1.Node) { n.Status = fixture.Node("").Status })
		fixture.Edit(t, nodes, node, func(n *corev1.Node) { n.Spec.Unschedulable = false })
		s.expect("well again", "True db:NoSchedule")
	})
}

func TestNoPodIsEvictedBeforeItsTime(t *testing.T) {
	evictions := 0
	for seed := range uint64(30) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 2))
			scenario(t, []string{"server a", "server a b", "server a b c"}[seed%3], func(t *testing.T, s *site) { evictions += wander(t, s, random) })
		})
	}
	if evictions < 100 {
		t.Errorf("%d evictions show too little", evictions)
	}
}

// wander cuts and mends links and restarts the server at random, and gives the number of evictions.
func wander(t *testing.T, s *site, random *rand.Rand) (evictions int) {
	agents, started := s.names[1:], 0
	place := func(node string) {
		patience := corev1.Toleration{Key: corev1.TaintNodeUnreachable, Operator: corev1.TolerationOpExists, TolerationSeconds: new(random.Int64N(60)), Effect: corev1.TaintEffectNoExecute}
		fixture.Create(t, client.Pods(s), fixture.PodOn(fmt.Sprint(node, s.second), node, patience))
	}
	for range 1000 {
		switch n := random.IntN(300); {
		case n < 6:
			name := agents[random.IntN(len(agents))]
			s.cut[name] = !s.cut[name]
		case n < 8:
			for _, name := range agents {
				s.cut[name] = n == 6
			}
		case n < 9:
			s.restart(random.IntN(100))
			started = s.second
		case n < 20:
			place(agents[random.IntN(len(agents))])
		}
		var heard []int
		for _, name := range agents {
			heard = append(heard, s.heard[name])
		}
		// A node may return in the second in which its time runs out, so the past is what counts.
		s.pass(1)
		for _, pod := range fixture.All(t, client.Pods(s)) {
			if pod.DeletionTimestamp == nil {
				continue
			}
			silence, patience := s.second-heard[slices.Index(agents, pod.Spec.NodeName)], int(*pod.Spec.Tolerations[0].TolerationSeconds)
			together := len(agents) > 1 && slices.Max(heard)-slices.Min(heard) <= 10
			if silence < 40+patience || s.second-started < 40 || together {
				t.Fatalf("%s, tolerating %d s, was evicted at %d: the server started at %d, and the agents were heard at %v", pod.Name, patience, s.second, started, heard)
			}
			fixture.Remove(t, s, pod)
			evictions++
		}
	}
	return evictions
}

func TestAPodReportFromALostNodeDoesNotLast(t *testing.T) {
	scenario(t, "a server", func(t *testing.T, s *site) {
		pod := fixture.Create(t, client.Pods(s), fixture.PodOn("pod", "a"))
		s.cut["a"] = true
		s.pass(60)
		fixture.SetReady(t, s, pod, true)
		s.pass(14)
		fixture.Same(t, "ready while the agent may be returning", isReady(fixture.Current(t, client.Pods(s), pod)), true)
		s.pass(1)
		fixture.Same(t, "ready after that", isReady(fixture.Current(t, client.Pods(s), pod)), false)
	})
}
