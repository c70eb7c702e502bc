package tainteviction

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/client"
	"mini/internal/podstate"
	"mini/internal/reconcile"
	"mini/internal/testenv/cluster"
	"mini/internal/testenv/fixture"
)

type site struct {
	*cluster.Cluster
	t     *testing.T
	clock fixture.Clock
	stop  func()
}

func scenario(t *testing.T, test func(*testing.T, *site)) {
	synctest.Test(t, func(t *testing.T) {
		s := &site{Cluster: cluster.New(t), t: t, stop: func() {}}
		fixture.Create(t, client.Nodes(s), fixture.Node("a"))
		s.start("5m")
		fixture.Wait(time.Hour)
		test(t, s)
	})
}

func (s *site) start(after string) {
	s.stop()
	synctest.Wait()
	failover, err := podstate.ParseFailover(after)
	fixture.Must(s.t, err)
	s.stop = s.Go("tainteviction", func(c client.Interface) reconcile.Runner { return newLoop(c, failover, s.clock.Now) })
}

// taint dates the taints in 1980, as a server with a wrong clock would.
func (s *site) taint(keys ...string) {
	fixture.Edit(s.t, client.Nodes(s), fixture.Node("a"), func(n *corev1.Node) {
		n.Spec.Taints = []corev1.Taint{{Key: "harmless", Effect: corev1.TaintEffectNoSchedule}}
		for _, key := range keys {
			n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoExecute, TimeAdded: new(metav1.Date(1980, 1, 1, 0, 0, 0, 0, time.UTC))})
		}
	})
}

func (s *site) add(name string, tolerations ...corev1.Toleration) *corev1.Pod {
	return fixture.Create(s.t, client.Pods(s), fixture.PodOn(name, "a", tolerations...))
}

func (s *site) expectAfter(seconds int, staying ...string) {
	s.t.Helper()
	fixture.Wait(time.Duration(seconds) * time.Second)
	var got []string
	for _, pod := range fixture.All(s.t, client.Pods(s)) {
		if pod.DeletionTimestamp == nil {
			got = append(got, pod.Name)
		}
	}
	fixture.Same(s.t, "the pods that stay", got, staying)
}

func tolerate(key string, seconds int64) corev1.Toleration {
	return corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: &seconds}
}

func TestTolerations(t *testing.T) {
	scenario(t, func(t *testing.T, s *site) {
		first := s.add("half", tolerate("x", 100))
		s.add("negative", tolerate("", -1))
		s.add("shortest", tolerate("x", 100), tolerate("y", 25))
		s.add("ever", corev1.Toleration{Operator: corev1.TolerationOpExists})
		s.add("huge", tolerate("", math.MaxInt64))
		s.taint("x", "y")
		s.expectAfter(24, "ever", "huge", "shortest")
		s.add("late", tolerate("", 10))
		s.expectAfter(1, "ever", "huge", "late")
		s.expectAfter(8, "ever", "huge", "late")
		s.expectAfter(1, "ever", "huge")
		fixture.Same(t, "reason", podstate.Condition(fixture.Current(t, client.Pods(s), first), corev1.DisruptionTarget).Reason, conditionReason)
		fixture.Same(t, "events", len(fixture.Events(t, s, eventReason)), 4)
	})
}

func TestATaintThatGoesCancels(t *testing.T) {
	scenario(t, func(t *testing.T, s *site) {
		s.add("pod")
		s.taint(corev1.TaintNodeUnreachable)
		s.expectAfter(299, "pod")
		s.taint()
		fixture.Same(t, "event", fixture.Events(t, s, eventReason)[0].Message, "Cancelling deletion of Pod default/pod")
		s.taint(corev1.TaintNodeNotReady)
		s.expectAfter(200, "pod")
		s.taint(corev1.TaintNodeUnreachable)
		s.expectAfter(99, "pod")
		s.expectAfter(1)
	})
}

func TestARestartBeginsAnew(t *testing.T) {
	scenario(t, func(t *testing.T, s *site) {
		s.add("brief", tolerate(corev1.TaintNodeUnreachable, 10))
		pod := s.add("usual")
		s.taint(corev1.TaintNodeUnreachable)
		fixture.EditStatus(t, client.Pods(s), pod, func(p *corev1.Pod) { podstate.MarkDisrupted(p, conditionReason, "cut short by a crash") })
		s.start("5m")
		s.expectAfter(39, "brief", "usual")
		fixture.Same(t, "still marked", marked(fixture.Current(t, client.Pods(s), pod)), false)
		s.expectAfter(260, "usual")
		s.expectAfter(1)
	})
}

func TestANodeGetsItsGraceAfterAFreeze(t *testing.T) {
	scenario(t, func(t *testing.T, s *site) {
		s.add("pod")
		s.taint(corev1.TaintNodeUnreachable)
		s.expectAfter(15, "pod")
		s.clock.Freeze(280 * time.Second)
		s.expectAfter(44, "pod")
		s.expectAfter(1)
	})
}

func TestTheSettingGovernsPodsThatExist(t *testing.T) {
	scenario(t, func(t *testing.T, s *site) {
		// As the first release stored them: 300 s, and no annotation.
		old := s.add("old", tolerate(corev1.TaintNodeNotReady, 300), tolerate(corev1.TaintNodeUnreachable, 300))
		own := fixture.PodOn("own", "a", old.Spec.Tolerations...)
		own.Annotations = map[string]string{podstate.FailoverAnnotation: ""}
		fixture.Create(t, client.Pods(s), own)
		shown := func() *int64 { return fixture.Current(t, client.Pods(s), old).Spec.Tolerations[1].TolerationSeconds }

		s.start("never")
		s.taint(corev1.TaintNodeUnreachable)
		s.expectAfter(299, "old", "own")
		s.expectAfter(1, "old")
		s.expectAfter(86400, "old")
		fixture.Same(t, "on the pod", shown(), nil)
		s.start("1m")
		s.expectAfter(59, "old")
		fixture.Same(t, "on the pod", *shown(), 60)
		s.expectAfter(1)
	})
}
