package podgc

import (
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/client"
	"mini/internal/controller/gc"
	"mini/internal/podstate"
	"mini/internal/testenv/cluster"
	"mini/internal/testenv/fixture"
)

func TestPodsOfAMissingNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := cluster.New(t)
		c.Go("podgc", New)
		c.Go("gc", gc.New)
		pods, nodes := client.Pods(c), client.Nodes(c)
		node := fixture.Create(t, nodes, fixture.Node("a"))
		fixture.Create(t, client.Leases(c), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
			Namespace: corev1.NamespaceNodeLease, Name: "a", OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: "a", UID: node.UID}},
		}})
		counted := fixture.PodOn("counted", "a")
		counted.Finalizers = []string{"example.com/count"}
		for _, pod := range []*corev1.Pod{counted, fixture.PodOn("plain", "a"), fixture.PodOn("early", "joining"), fixture.PodOn("typo", "nowhere"), fixture.Pod("unbound")} {
			fixture.Create(t, pods, pod)
		}
		fixture.Settle()
		fixture.Delete(t, nodes, node, "")
		fixture.Same(t, "at once", fixture.Names(t, pods), []string{"counted", "early", "typo", "unbound"})
		fixture.Same(t, "Leases", fixture.Names(t, client.Leases(c)), nil)
		counted = fixture.Current(t, pods, counted)
		fixture.Same(t, "the last word", string(counted.Status.Phase)+" "+podstate.Condition(counted, corev1.DisruptionTarget).Reason, "Failed DeletionByPodGC")
		fixture.Edit(t, pods, counted, func(p *corev1.Pod) { p.Finalizers = nil })

		fixture.Wait(39 * time.Second)
		fixture.Create(t, nodes, fixture.Node("joining"))
		fixture.Create(t, pods, fixture.PodOn("later", "a"))
		fixture.Settle()
		fixture.Same(t, "within the grace", fixture.Names(t, pods), []string{"early", "later", "typo", "unbound"})
		fixture.Wait(time.Second)
		fixture.Same(t, "after it", fixture.Names(t, pods), []string{"early", "later", "unbound"})
		fixture.Wait(time.Minute)
		fixture.Same(t, "in the end", fixture.Names(t, pods), []string{"early", "unbound"})
	})
}

func TestTerminatingPodsOfANodeOutOfService(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := cluster.New(t)
		c.Go("podgc", New)
		pods, nodes := client.Pods(c), client.Nodes(c)
		node := fixture.Create(t, nodes, fixture.Node("a"))
		staying := fixture.Create(t, pods, fixture.PodOn("staying", "a"))
		fixture.Delete(t, pods, fixture.Create(t, pods, fixture.PodOn("leaving", "a")), "")
		fixture.Edit(t, nodes, node, func(n *corev1.Node) {
			n.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoExecute}}
		})
		fixture.Same(t, "while the node is ready", fixture.Names(t, pods), []string{"leaving", "staying"})
		fixture.EditStatus(t, nodes, node, func(n *corev1.Node) { n.Status.Conditions[0].Status = corev1.ConditionUnknown })
		fixture.Same(t, "once it is not", fixture.Names(t, pods), []string{"staying"})
		fixture.Delete(t, pods, staying, "")
		fixture.Same(t, "after an eviction", fixture.Names(t, pods), nil)
	})
}
