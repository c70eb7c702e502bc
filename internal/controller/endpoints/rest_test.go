package endpoints

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/client"
	"mini/internal/reconcile"
	"mini/internal/testenv/cluster"
	"mini/internal/testenv/fixture"
)

// starting gives a function that makes the next of a Service's ten pods ready, and says how many are published as such.
func starting(t *testing.T, c *cluster.Cluster, nodes int, service *corev1.Service) (startNext, published func() int) {
	for i := range nodes {
		fixture.Create(t, client.Nodes(c), fixture.Node(fmt.Sprint("n", i)))
	}
	for i := range 10 {
		fixture.Create(t, client.Pods(c), newPod(fmt.Sprint("p", i), "web", 8080))
	}
	fixture.Create(t, client.Services(c), service)
	fixture.Wait(longestWait)
	published = func() (ready int) {
		synctest.Wait()
		all, err := client.EndpointSlices(c).List(t.Context(), client.Selector{})
		fixture.Must(t, err)
		for _, slice := range all {
			for _, e := range slice.Endpoints {
				if *e.Conditions.Serving {
					ready++
				}
			}
		}
		return ready
	}
	started := 0
	return func() int {
		started++
		report(t, c, started-1, corev1.ConditionFalse)
		report(t, c, started-1, corev1.ConditionTrue)
		return published()
	}, published
}

// report lets no time pass, as package fixture would.
func report(t *testing.T, c *cluster.Cluster, number int, ready corev1.ConditionStatus) {
	_, err := client.Pods(c).Modify(t.Context(), new(fixture.Meta(fmt.Sprint("p", number))), "status", func(pod *corev1.Pod) {
		pod.Status.PodIP, pod.Status.Conditions = fmt.Sprint("10.42.0.", number+1), []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}
	})
	fixture.Must(t, err)
	synctest.Wait()
}

func TestAmongManyNodesAServiceWaitsForItsOtherPods(t *testing.T) {
	scenario(t, func(t *testing.T, c *cluster.Cluster) {
		startNext, published := starting(t, c, 40, newService("web", "web"))
		fixture.Same(t, "the first comes at once, and the next two wait", []int{startNext(), startNext(), startNext()}, []int{1, 1, 1})
		fixture.Wait(199 * time.Millisecond)
		fixture.Same(t, "shortly before the wait is over", published(), 1)
		fixture.Wait(time.Millisecond)
		fixture.Same(t, "when it is", published(), 3)
		fixture.Same(t, "two more", []int{startNext(), startNext()}, []int{3, 3})
		report(t, c, 0, corev1.ConditionFalse)
		fixture.Same(t, "a loss takes them along", published(), 4)
		report(t, c, 0, corev1.ConditionTrue)
		fixture.Same(t, "the last ends the wait", []int{startNext(), startNext(), startNext(), startNext(), startNext()}, []int{4, 4, 4, 4, 10})
	})
}

func TestWhoDoesNotWaitForOtherPods(t *testing.T) {
	peers := newService("web", "web")
	peers.Spec.PublishNotReadyAddresses = true
	for nodes, service := range map[int]*corev1.Service{19: newService("web", "web"), 40: peers} {
		scenario(t, func(t *testing.T, c *cluster.Cluster) {
			startNext, _ := starting(t, c, nodes, service)
			fixture.Same(t, fmt.Sprint("among ", nodes, " nodes"), []int{startNext(), startNext(), startNext()}, []int{1, 2, 3})
		})
	}
}

func TestWhatEndsAWait(t *testing.T) {
	for name, test := range map[string]struct {
		do   func(*testing.T, *cluster.Cluster) error
		want int
	}{
		"a pod finishes, and still says that it is ready": {func(t *testing.T, c *cluster.Cluster) error {
			_, err := client.Pods(c).Modify(t.Context(), new(fixture.Meta("p0")), "status", func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodFailed })
			return err
		}, 2},
		"an awaited pod is deleted": {func(t *testing.T, c *cluster.Cluster) error {
			return client.Pods(c).Delete(t.Context(), metav1.NamespaceDefault, "p9", metav1.DeleteOptions{})
		}, 3},
		"the slice is deleted": {func(t *testing.T, c *cluster.Cluster) error {
			return client.EndpointSlices(c).Delete(t.Context(), metav1.NamespaceDefault, slicesFor(t, c, "web")[0].Name, metav1.DeleteOptions{})
		}, 3},
	} {
		scenario(t, func(t *testing.T, c *cluster.Cluster) {
			startNext, published := starting(t, c, 40, newService("web", "web"))
			fixture.Same(t, "the start", []int{startNext(), startNext(), startNext()}, []int{1, 1, 1})
			fixture.Must(t, test.do(t, c))
			fixture.Same(t, name, published(), test.want)
		})
	}
}

type refusing struct {
	client.Interface
	now *atomic.Bool
}

func (r refusing) Update(ctx context.Context, t client.Target, subresource string, obj client.Object) (client.Object, error) {
	if r.now.Load() {
		return nil, errors.New("refused")
	}
	return r.Interface.Update(ctx, t, subresource, obj)
}

func TestALossThatWasRefusedDoesNotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, refuse := cluster.New(t), &atomic.Bool{}
		c.Go("endpoints", func(api client.Interface) reconcile.Runner { return New(refusing{api, refuse}) })
		startNext, published := starting(t, c, 40, newService("web", "web"))
		fixture.Same(t, "the start", []int{startNext(), startNext(), startNext()}, []int{1, 1, 1})
		refuse.Store(true)
		report(t, c, 0, corev1.ConditionFalse)
		fixture.Same(t, "while writes fail", published(), 1)
		refuse.Store(false)
		fixture.Wait(50 * time.Millisecond)
		fixture.Same(t, "a quarter into the wait", published(), 2)
	})
}
