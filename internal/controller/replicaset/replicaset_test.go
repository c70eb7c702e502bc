package replicaset

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/client"
	"mini/internal/podstate"
	"mini/internal/testenv/cluster"
	"mini/internal/testenv/fixture"
)

func newSet(replicas int32) *appsv1.ReplicaSet {
	rs := &appsv1.ReplicaSet{ObjectMeta: fixture.Meta("web"), Spec: appsv1.ReplicaSetSpec{
		Replicas: &replicas, Selector: fixture.Selector("web"), Template: fixture.Template("web", "v1"),
	}}
	rs.Spec.Template.Spec.NodeName = "node"
	return rs
}

func scenario(t *testing.T, rs *appsv1.ReplicaSet, test func(*testing.T, *cluster.Cluster, *appsv1.ReplicaSet)) {
	synctest.Test(t, func(t *testing.T) {
		c := cluster.New(t)
		c.Go("replicaset", New)
		rs := fixture.Create(t, client.ReplicaSets(c), rs)
		fixture.Settle()
		test(t, c, rs)
	})
}

func members(t *testing.T, c client.Interface, rs *appsv1.ReplicaSet) []*corev1.Pod {
	return slices.DeleteFunc(fixture.All(t, client.Pods(c)), func(pod *corev1.Pod) bool { return !podstate.Live(pod) || !metav1.IsControlledBy(pod, rs) })
}

func TestReplacesLostPodsAndCountsThem(t *testing.T) {
	rs := newSet(3)
	rs.Spec.MinReadySeconds = 10
	scenario(t, rs, func(t *testing.T, c *cluster.Cluster, rs *appsv1.ReplicaSet) {
		pods := members(t, c, rs)
		fixture.SetReady(t, c, pods[0], true)
		fixture.Fail(t, c, pods[1])
		fixture.Delete(t, client.Pods(c), pods[2], "")
		want := appsv1.ReplicaSetStatus{ObservedGeneration: 1, Replicas: 3, FullyLabeledReplicas: 3, ReadyReplicas: 1, TerminatingReplicas: new(int32(1))}
		fixture.Same(t, "status", fixture.Current(t, client.ReplicaSets(c), rs).Status, want)
		time.Sleep(10 * time.Second)
		want.AvailableReplicas = 1
		fixture.Same(t, "later status", fixture.Current(t, client.ReplicaSets(c), rs).Status, want)
		fixture.Same(t, "events", len(fixture.Events(t, c, "SuccessfulCreate")), 5)
	})
}

func TestLabelsDecideMembership(t *testing.T) {
	scenario(t, newSet(2), func(t *testing.T, c *cluster.Cluster, rs *appsv1.ReplicaSet) {
		pods := client.Pods(c)
		label := func(pod *corev1.Pod) { pod.Labels = map[string]string{"app": "web"} }
		foreign := fixture.Pod("foreign")
		foreign.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web", UID: "earlier", Controller: new(true)}}
		label(foreign)
		foreign = fixture.Create(t, pods, foreign)
		stray := fixture.Create(t, pods, fixture.Pod("stray"))
		fixture.SetReady(t, c, stray, true)
		fixture.Must(t, c.Bind(t.Context(), &corev1.Binding{ObjectMeta: fixture.Meta("stray"), Target: corev1.ObjectReference{Name: "node"}}))

		fixture.Edit(t, pods, stray, label)
		fixture.Same(t, "adopted", metav1.IsControlledBy(fixture.Current(t, pods, stray), rs), true)
		fixture.Same(t, "members", len(members(t, c, rs)), 2)
		fixture.Same(t, "deletions", len(fixture.Events(t, c, "SuccessfulDelete")), 1)

		fixture.Edit(t, pods, stray, func(pod *corev1.Pod) { pod.Labels = nil })
		fixture.Same(t, "owners", fixture.Current(t, pods, stray).OwnerReferences, nil)
		fixture.Same(t, "members", len(members(t, c, rs)), 2)
		fixture.Same(t, "the foreign pod's version", fixture.Current(t, pods, foreign).ResourceVersion, foreign.ResourceVersion)
	})
}

func TestDeletedSetAdoptsAndCreatesNothing(t *testing.T) {
	scenario(t, newSet(1), func(t *testing.T, c *cluster.Cluster, rs *appsv1.ReplicaSet) {
		fixture.Delete(t, client.ReplicaSets(c), rs, metav1.DeletePropagationOrphan)
		fixture.Edit(t, client.Pods(c), members(t, c, rs)[0], func(pod *corev1.Pod) { pod.OwnerReferences = nil })
		fixture.Same(t, "members", len(members(t, c, rs)), 0)
	})
}

func TestRefusedCreationIsReportedOnceAndTriedGently(t *testing.T) {
	rs := newSet(400)
	rs.Spec.Template.Spec.ServiceAccountName = "missing"
	scenario(t, rs, func(t *testing.T, c *cluster.Cluster, rs *appsv1.ReplicaSet) {
		commits := c.Store.Commits()
		time.Sleep(time.Hour)
		fixture.Same(t, "commits", c.Store.Commits(), commits)
		failure := fixture.Current(t, client.ReplicaSets(c), rs).Status.Conditions[0]
		if failure.Reason != "FailedCreate" || !strings.Contains(failure.Message, "default/missing") {
			t.Errorf("condition: %+v", failure)
		}
		fixture.Same(t, "events", len(fixture.Events(t, c, "FailedCreate")), 1)
	})
}

func TestDeletedNamespaceIsNoFailure(t *testing.T) {
	rs := newSet(1)
	rs.Namespace = corev1.NamespaceNodeLease
	scenario(t, rs, func(t *testing.T, c *cluster.Cluster, rs *appsv1.ReplicaSet) {
		fixture.Delete(t, client.Namespaces(c), &metav1.ObjectMeta{Name: rs.Namespace}, "")
		fixture.Delete(t, client.Pods(c), members(t, c, rs)[0], "")
		status := fixture.Current(t, client.ReplicaSets(c), rs).Status
		fixture.Same(t, "replicas and conditions", []int{int(status.Replicas), len(status.Conditions)}, []int{0, 0})
	})
}

func TestScalesPastTheBurst(t *testing.T) {
	fixture.Same(t, "first step", decide(newSet(1<<31-1), nil, time.Now()).create, burst)
	scenario(t, newSet(burst+10), func(t *testing.T, c *cluster.Cluster, rs *appsv1.ReplicaSet) {
		fixture.Same(t, "pods", len(fixture.Names(t, client.Pods(c))), burst+10)
		fixture.Edit(t, client.ReplicaSets(c), rs, func(rs *appsv1.ReplicaSet) { rs.Spec.Replicas = new(int32(1)) })
		fixture.Same(t, "members", len(members(t, c, rs)), 1)
	})
}

func TestPodsThatFailAtOnceAreReplacedEverMoreSlowly(t *testing.T) {
	scenario(t, newSet(1), func(t *testing.T, c *cluster.Cluster, rs *appsv1.ReplicaSet) {
		for range 600 {
			for _, pod := range members(t, c, rs) {
				fixture.Fail(t, c, pod)
			}
			time.Sleep(time.Second)
		}
		if made := len(fixture.Names(t, client.Pods(c))); made < 15 || made > 20 {
			t.Errorf("%d pods in ten minutes", made)
		}
	})
}

func TestVictimOrder(t *testing.T) {
	now := time.Now()
	ago := func(d time.Duration) metav1.Time { return metav1.NewTime(now.Add(-d)) }
	// Each pod has one flaw, and must go before those with the later ones.
	flaws := []struct {
		name  string
		apply func(*corev1.Pod)
	}{
		{"unassigned", func(p *corev1.Pod) { p.Spec.NodeName = "" }},
		{"pending", func(p *corev1.Pod) { p.Status.Phase = corev1.PodPending }},
		{"unknown", func(p *corev1.Pod) { p.Status.Phase = corev1.PodUnknown }},
		{"unready", func(p *corev1.Pod) { p.Status.Conditions = nil }},
		{"unavailable", func(p *corev1.Pod) { p.Status.Conditions[0].LastTransitionTime = ago(time.Second) }},
		{"cheap", func(p *corev1.Pod) { p.Annotations = map[string]string{corev1.PodDeletionCost: "-1"} }},
		{"doubled-up", func(p *corev1.Pod) { p.Spec.NodeName = "shared" }},
		{"lately-ready", func(p *corev1.Pod) { p.Status.Conditions[0].LastTransitionTime = ago(time.Minute) }},
		{"restarted", func(p *corev1.Pod) { p.Status.ContainerStatuses = []corev1.ContainerStatus{{RestartCount: 1}} }},
		{"sidecar-restarted", func(p *corev1.Pod) {
			p.Spec.InitContainers = []corev1.Container{{Name: "side", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}}
			p.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: "side", RestartCount: 9}}
		}},
		{"young", func(p *corev1.Pod) { p.CreationTimestamp = ago(time.Hour) }},
		{"flawless", func(*corev1.Pod) {}},
	}
	var pods []*corev1.Pod
	var want, got []string
	for _, flaw := range flaws {
		pod := fixture.Pod(flaw.name)
		pod.Spec.NodeName, pod.CreationTimestamp = flaw.name, ago(2*time.Hour)
		pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: ago(time.Hour)}}}
		flaw.apply(pod)
		pods, want = append(pods, pod), append(want, flaw.name)
	}
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(pods), func(i, j int) { pods[i], pods[j] = pods[j], pods[i] })
	for _, pod := range victims(pods, []*corev1.Pod{{Spec: corev1.PodSpec{NodeName: "shared"}}}, 10, now) {
		got = append(got, pod.Name)
	}
	fixture.Same(t, "order", got, want)
}
