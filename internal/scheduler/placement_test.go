package scheduler

import (
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"mini/internal/client"
	"mini/internal/controller/deployment"
	"mini/internal/controller/replicaset"
	"mini/internal/testenv/cluster"
	"mini/internal/testenv/fixture"
)

func TestHostPorts(t *testing.T) {
	const taken = "0/1 nodes are available: 1 node(s) didn't have free ports for the requested pod ports."
	on := func(address string, protocol corev1.Protocol, number int32) corev1.ContainerPort {
		return corev1.ContainerPort{HostIP: address, Protocol: protocol, HostPort: number, ContainerPort: 80}
	}
	for name, c := range map[string]struct {
		held, wanted corev1.ContainerPort
		hostNetwork  bool
		want         string
	}{
		"same":            {held: on("", "", 80), wanted: on("", "TCP", 80), want: taken},
		"other number":    {held: on("", "", 80), wanted: on("", "", 81), want: "a"},
		"other protocol":  {held: on("", "", 80), wanted: on("", "UDP", 80), want: "a"},
		"other address":   {held: on("192.0.2.1", "", 80), wanted: on("192.0.2.2", "", 80), want: "a"},
		"same address":    {held: on("192.0.2.1", "", 80), wanted: on("192.0.2.1", "", 80), want: taken},
		"all against one": {held: on("192.0.2.1", "", 80), wanted: on("0.0.0.0", "", 80), want: taken},
		"one against all": {held: on("", "", 80), wanted: on("192.0.2.1", "", 80), want: taken},
		"no host port":    {held: on("", "", 0), wanted: on("", "", 0), want: "a"},
		"host network":    {held: on("", "", 80), wanted: on("", "", 0), hostNetwork: true, want: taken},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(t *testing.T, api *cluster.Cluster) {
				fixture.Create(t, client.Nodes(api), newNode("a", "cpu=1"))
				first, second := newPod("first", ""), newPod("second", "")
				first.Spec.Containers[0].Ports, second.Spec.Containers[0].Ports = []corev1.ContainerPort{c.held}, []corev1.ContainerPort{c.wanted}
				second.Spec.HostNetwork = c.hostNetwork
				fixture.Same(t, "the first", outcome(t, api, fixture.Create(t, client.Pods(api), first)), "a")
				fixture.Same(t, "the second", outcome(t, api, fixture.Create(t, client.Pods(api), second)), c.want)
				fixture.Remove(t, api, first)
				fixture.Same(t, "once the first has gone", outcome(t, api, second), "a")
			})
		})
	}
}

func TestReplicasSpread(t *testing.T) {
	// On the large nodes a pod is too small to move the score for free room.
	for _, offer := range []string{"cpu=2 memory=2Gi", "cpu=128 memory=512Gi"} {
		scenario(t, func(t *testing.T, c *cluster.Cluster) {
			c.Go("deployment", deployment.New)
			c.Go("replicaset", replicaset.New)
			for i := range 3 {
				fixture.Create(t, client.Nodes(c), newNode(fmt.Sprint(i), offer))
				fixture.Create(t, client.Pods(c), fixture.PodOn(fmt.Sprint("bystander", i), "0"))
			}
			fixture.Settle()
			fixture.Create(t, client.Deployments(c), &appsv1.Deployment{ObjectMeta: fixture.Meta("web"), Spec: appsv1.DeploymentSpec{
				Replicas: new(int32(9)), Selector: fixture.Selector("web"), Template: fixture.Template("web", "image"),
			}})
			fixture.Settle()
			count := map[string]int{}
			for _, pod := range fixture.All(t, client.Pods(c)) {
				count[pod.Spec.NodeName] += len(pod.OwnerReferences)
			}
			fixture.Same(t, offer, count, map[string]int{"0": 3, "1": 3, "2": 3})
		})
	}
}
