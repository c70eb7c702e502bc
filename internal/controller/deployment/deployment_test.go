package deployment

import (
	"cmp"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"mini/internal/client"
	"mini/internal/controller/replicaset"
	"mini/internal/podstate"
	"mini/internal/testenv/cluster"
	"mini/internal/testenv/fixture"
)

var seeds = flag.Int("seeds", 20, "how many random rollouts to try")

// world is a cluster with one Deployment. Pods whose image starts with "bad" never get ready.
type world struct {
	t    *testing.T
	c    *cluster.Cluster
	name string
	// stopSets stops the ReplicaSet loop.
	stopSets func()
}

func newDeployment(name string, replicas int32, image string) *appsv1.Deployment {
	d := &appsv1.Deployment{ObjectMeta: fixture.Meta(name), Spec: appsv1.DeploymentSpec{
		Replicas: &replicas, Selector: fixture.Selector("web"), Template: fixture.Template("web", image),
	}}
	d.Spec.Template.Spec.NodeName = "node"
	return d
}

func rolling(surge, unavailable string) appsv1.DeploymentStrategy {
	return appsv1.DeploymentStrategy{Type: appsv1.RollingUpdateDeploymentStrategyType, RollingUpdate: &appsv1.RollingUpdateDeployment{
		MaxSurge: new(intstr.Parse(surge)), MaxUnavailable: new(intstr.Parse(unavailable)),
	}}
}

// scenario runs a test once d is rolled out as far as it goes.
func scenario(t *testing.T, d *appsv1.Deployment, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, c: cluster.New(t), name: d.Name}
		w.c.Go("deployment", New)
		w.stopSets = w.c.Go("replicaset", replicaset.New)
		fixture.Create(t, client.Deployments(w.c), d)
		w.run()
		test(t, w)
	})
}

func (w *world) deployment() *appsv1.Deployment {
	return fixture.Current(w.t, client.Deployments(w.c), new(fixture.Meta(w.name)))
}

func (w *world) allPods() []*corev1.Pod { return fixture.All(w.t, client.Pods(w.c)) }

func (w *world) advance(pod *corev1.Pod) {
	if !podstate.Live(pod) {
		fixture.Remove(w.t, w.c, pod)
	} else if _, ready := podstate.ReadySince(pod); !ready && !strings.HasPrefix(pod.Spec.Containers[0].Image, "bad") {
		fixture.SetReady(w.t, w.c, pod, true)
	}
}

// run plays the node until nothing more happens.
func (w *world) run() {
	for {
		fixture.Settle()
		before := w.c.Store.Commits()
		for _, pod := range w.allPods() {
			w.advance(pod)
		}
		if w.c.Store.Commits() == before {
			return
		}
	}
}

func (w *world) modify(change func(*appsv1.Deployment)) {
	w.t.Helper()
	fixture.Edit(w.t, client.Deployments(w.c), w.deployment(), change)
}

func (w *world) setImage(image string) {
	w.modify(func(d *appsv1.Deployment) { d.Spec.Template.Spec.Containers[0].Image = image })
}

func (w *world) scale(replicas int32) {
	w.modify(func(d *appsv1.Deployment) { d.Spec.Replicas = &replicas })
}

func (w *world) pause(paused bool) { w.modify(func(d *appsv1.Deployment) { d.Spec.Paused = paused }) }

// done is what kubectl rollout status waits for, with no pod left over.
func (w *world) done() bool {
	d := w.deployment()
	s, n := d.Status, *d.Spec.Replicas
	return s.ObservedGeneration == d.Generation && s.UpdatedReplicas == n && s.Replicas == n && s.AvailableReplicas == n && len(w.allPods()) == int(n)
}

func (w *world) sets() []*appsv1.ReplicaSet {
	sets := fixture.All(w.t, client.ReplicaSets(w.c))
	slices.SortFunc(sets, func(a, b *appsv1.ReplicaSet) int { return cmp.Compare(revisionOf(a), revisionOf(b)) })
	return sets
}

// sizes goes by revision.
func (w *world) sizes() (sizes []int32) {
	for _, rs := range w.sets() {
		sizes = append(sizes, *rs.Spec.Replicas)
	}
	return sizes
}

func (w *world) condition(kind appsv1.DeploymentConditionType) string {
	c := (&report{DeploymentStatus: w.deployment().Status}).get(kind)
	return strings.TrimSpace(string(c.Status) + " " + c.Reason)
}

func (w *world) expect(progress string, sizes ...int32) {
	w.t.Helper()
	fixture.Same(w.t, "sizes", w.sizes(), sizes)
	fixture.Same(w.t, "progress", w.condition(appsv1.DeploymentProgressing), progress)
}

const (
	complete    = "True NewReplicaSetAvailable"
	progressing = "True ReplicaSetUpdated"
	timedOut    = "False ProgressDeadlineExceeded"
	paused      = "Unknown DeploymentPaused"
)

func TestFirstRollout(t *testing.T) {
	d := newDeployment("web", 3, "v1")
	d.Annotations = map[string]string{"kubernetes.io/change-cause": "first", corev1.LastAppliedConfigAnnotation: "{}"}
	scenario(t, d, func(t *testing.T, w *world) {
		w.expect(complete, 3)
		d, rs := w.deployment(), w.sets()[0]
		hash := rs.Labels[hashLabel]
		fixture.Same(t, "name", rs.Name, "web-"+hash)
		fixture.Same(t, "selector", rs.Spec.Selector.MatchLabels, map[string]string{"app": "web", hashLabel: hash})
		fixture.Same(t, "annotations", rs.Annotations, map[string]string{
			"kubernetes.io/change-cause": "first", revisionAnnotation: "1", desiredAnnotation: "3", maxAnnotation: "4",
		})
		fixture.Same(t, "owned", metav1.IsControlledBy(rs, d), true)
		fixture.Same(t, "revision", d.Annotations[revisionAnnotation], "1")
		fixture.Same(t, "available", w.condition(appsv1.DeploymentAvailable), "True MinimumReplicasAvailable")
		status := d.Status
		status.Conditions = nil
		fixture.Same(t, "status", status, appsv1.DeploymentStatus{
			ObservedGeneration: 1, Replicas: 3, UpdatedReplicas: 3, ReadyReplicas: 3, AvailableReplicas: 3, TerminatingReplicas: new(int32(0)),
		})
		fixture.Same(t, "event", fixture.Events(t, w.c, "ScalingReplicaSet")[0].Message, "Scaled up replica set "+rs.Name+" from 0 to 3")
	})
}

func TestUndoReusesTheReplicaSet(t *testing.T) {
	scenario(t, newDeployment("web", 2, "v1"), func(t *testing.T, w *world) {
		for _, image := range []string{"v2", "v1", "v2", "v1"} {
			w.setImage(image)
			w.run()
		}
		w.expect(complete, 0, 2)
		var history []string
		for _, rs := range w.sets() {
			history = append(history, fmt.Sprint(rs.Spec.Template.Spec.Containers[0].Image, " ", revisionOf(rs), " ", rs.Annotations[historyAnnotation]))
		}
		fixture.Same(t, "history", history, []string{"v2 4 2", "v1 5 1,3"})
		fixture.Same(t, "revision", w.deployment().Annotations[revisionAnnotation], "5")
	})
}

func TestStalledRolloutTimesOutAndCanBeUndone(t *testing.T) {
	scenario(t, newDeployment("web", 4, "v1"), func(t *testing.T, w *world) {
		w.setImage("bad")
		w.run()
		time.Sleep(599 * time.Second)
		w.expect(progressing, 3, 2)
		time.Sleep(3 * time.Second)
		w.expect(timedOut, 3, 2)
		fixture.Same(t, "unavailable", w.deployment().Status.UnavailableReplicas, 2)
		w.setImage("v1")
		w.expect(progressing, 0, 4)
		w.run()
		w.expect(complete, 0, 4)
	})
}

func TestPauseStopsTheDeadline(t *testing.T) {
	scenario(t, newDeployment("web", 4, "bad"), func(t *testing.T, w *world) {
		time.Sleep(500 * time.Second)
		w.pause(true)
		time.Sleep(time.Hour)
		w.expect(paused, 4)
		w.pause(false)
		time.Sleep(599 * time.Second)
		w.expect("Unknown DeploymentResumed", 4)
		time.Sleep(3 * time.Second)
		w.expect(timedOut, 4)
	})
}

func TestPausedDeploymentScalesButDoesNotRoll(t *testing.T) {
	scenario(t, newDeployment("web", 2, "v1"), func(t *testing.T, w *world) {
		w.pause(true)
		w.setImage("v2")
		for _, replicas := range []int32{5, 0, 3} {
			w.scale(replicas)
			w.run()
			w.expect(paused, replicas)
		}
		w.pause(false)
		w.run()
		w.expect(complete, 0, 3)
	})
}

func TestScalingHasNoDeadline(t *testing.T) {
	scenario(t, newDeployment("web", 2, "v1"), func(t *testing.T, w *world) {
		w.scale(8)
		time.Sleep(time.Hour)
		w.expect(complete, 8)
		fixture.Same(t, "available", w.condition(appsv1.DeploymentAvailable), "False MinimumReplicasUnavailable")
	})
}

func TestProportionalScaling(t *testing.T) {
	d := newDeployment("web", 10, "v1")
	d.Spec.Strategy = rolling("3", "2")
	scenario(t, d, func(t *testing.T, w *world) {
		w.setImage("bad")
		w.run()
		w.expect(progressing, 8, 5)
		w.scale(15)
		w.run()
		w.expect(progressing, 11, 7)
		// Without unavailable pods to spare, proportions (6 and 4) give way to the floor.
		w.modify(func(d *appsv1.Deployment) { d.Spec.Replicas, d.Spec.Strategy = new(int32(8)), rolling("2", "0") })
		w.expect(progressing, 8, 2)
	})
}

func TestAStatusThatOverstatesAvailabilityIsNotTrusted(t *testing.T) {
	d := newDeployment("web", 2, "v1")
	d.Spec.Strategy = rolling("1", "0")
	scenario(t, d, func(t *testing.T, w *world) {
		w.setImage("bad")
		pods := w.allPods()
		fresh := pods[slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.Spec.Containers[0].Image == "bad" })]
		w.pause(true)
		fixture.SetReady(t, w.c, fresh, true)
		fixture.Settle()
		w.stopSets()
		fixture.SetReady(t, w.c, fresh, false)
		w.pause(false)
		fixture.Same(t, "sizes", w.sizes(), []int32{2, 1})
		fixture.SetReady(t, w.c, fresh, true)
		time.Sleep(2 * time.Second)
		fixture.Same(t, "sizes once it has recovered", w.sizes(), []int32{1, 1})
	})
}

func TestRecreateWaitsForTerminatingPods(t *testing.T) {
	d := newDeployment("web", 2, "v1")
	d.Spec.Strategy.Type, d.Spec.RevisionHistoryLimit = appsv1.RecreateDeploymentStrategyType, new(int32(0))
	scenario(t, d, func(t *testing.T, w *world) {
		w.setImage("v2")
		time.Sleep(time.Minute)
		w.expect(progressing, 0)
		w.run()
		w.expect(complete, 2)
	})
}

func TestMinReadySecondsPacesTheRollout(t *testing.T) {
	d := newDeployment("web", 1, "v1")
	d.Spec.MinReadySeconds = 30
	scenario(t, d, func(t *testing.T, w *world) {
		time.Sleep(time.Minute)
		w.setImage("v2")
		w.run()
		time.Sleep(28 * time.Second)
		w.expect(progressing, 1, 1)
		time.Sleep(3 * time.Second)
		w.expect(complete, 0, 1)
		w.modify(func(d *appsv1.Deployment) { d.Spec.MinReadySeconds = 5 })
		fixture.Same(t, "minReadySeconds", w.sets()[1].Spec.MinReadySeconds, 5)
	})
}

func TestHistoryLimitDropsTheLowestRevisions(t *testing.T) {
	d := newDeployment("web", 1, "v1")
	d.Spec.RevisionHistoryLimit = new(int32(2))
	scenario(t, d, func(t *testing.T, w *world) {
		for _, image := range []string{"v2", "v3", "v1", "v4"} {
			w.setImage(image)
			w.run()
		}
		w.expect(complete, 0, 0, 1)
		fixture.Same(t, "oldest kept", w.sets()[0].Spec.Template.Spec.Containers[0].Image, "v3")
	})
}

func TestHashCollision(t *testing.T) {
	scenario(t, newDeployment("web", 1, "v1"), func(t *testing.T, w *world) {
		next := w.deployment().DeepCopy()
		next.Spec.Template.Spec.Containers[0].Image = "v2"
		fixture.Create(t, client.ReplicaSets(w.c), &appsv1.ReplicaSet{ObjectMeta: fixture.Meta(newReplicaSet(next).Name), Spec: appsv1.ReplicaSetSpec{
			Replicas: new(int32(0)), Selector: fixture.Selector("other"), Template: fixture.Template("other", "v1"),
		}})
		w.setImage("v2")
		w.run()
		w.expect(complete, 0, 0, 1)
		fixture.Same(t, "collisions", w.deployment().Status.CollisionCount, new(int32(1)))
	})
}

func TestAdoptsAndReleasesReplicaSets(t *testing.T) {
	scenario(t, newDeployment("web", 2, "v1"), func(t *testing.T, w *world) {
		sets, rs := client.ReplicaSets(w.c), w.sets()[0]
		fixture.Delete(t, client.Deployments(w.c), w.deployment(), "")
		fixture.Edit(t, sets, rs, func(rs *appsv1.ReplicaSet) { rs.OwnerReferences = nil })
		d := fixture.Create(t, client.Deployments(w.c), newDeployment("web", 2, "v1"))
		fixture.Settle()
		w.expect(complete, 2)
		fixture.Same(t, "adopted", metav1.IsControlledBy(w.sets()[0], d), true)

		fixture.Edit(t, sets, rs, func(rs *appsv1.ReplicaSet) { rs.Labels = nil })
		w.run()
		w.expect(complete, 2, 2)
		fixture.Same(t, "owners", fixture.Current(t, sets, rs).OwnerReferences, nil)
	})
}

func TestLongNames(t *testing.T) {
	for dot := 240; dot < 246; dot++ {
		scenario(t, newDeployment(strings.Repeat("a", dot)+"."+strings.Repeat("b", 252-dot), 1, "v1"), func(t *testing.T, w *world) {
			w.expect(complete, 1)
			fixture.Same(t, "events", len(fixture.Events(t, w.c, "ScalingReplicaSet")), 1)
		})
	}
}

func TestSelectorOnTheHashLabelIsExplained(t *testing.T) {
	d := newDeployment("web", 1, "v1")
	d.Spec.Selector.MatchLabels[hashLabel], d.Spec.Template.Labels[hashLabel] = "pasted", "pasted"
	scenario(t, d, func(t *testing.T, w *world) { w.expect("False ReplicaSetCreateError") })
}

func TestReplicaFailureShowsAndClears(t *testing.T) {
	d := newDeployment("web", 1, "v1")
	d.Spec.Template.Spec.ServiceAccountName = "late"
	scenario(t, d, func(t *testing.T, w *world) {
		fixture.Same(t, "failure", w.condition(appsv1.DeploymentReplicaFailure), "True FailedCreate")
		fixture.Create(t, client.ServiceAccounts(w.c), &corev1.ServiceAccount{ObjectMeta: fixture.Meta("late")})
		time.Sleep(time.Second)
		w.run()
		w.expect(complete, 1)
		fixture.Same(t, "failure", w.condition(appsv1.DeploymentReplicaFailure), "")
	})
}

func TestDeletedDeploymentMakesNothing(t *testing.T) {
	scenario(t, newDeployment("web", 1, "v1"), func(t *testing.T, w *world) {
		fixture.Delete(t, client.Deployments(w.c), w.deployment(), metav1.DeletePropagationForeground)
		fixture.Delete(t, client.ReplicaSets(w.c), w.sets()[0], "")
		fixture.Same(t, "sizes", w.sizes(), nil)
	})
}
