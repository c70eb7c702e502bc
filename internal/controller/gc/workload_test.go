package gc

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/client"
	"mini/internal/controller/deployment"
	"mini/internal/controller/replicaset"
	"mini/internal/podstate"
	"mini/internal/testenv/fixture"
)

// The other loops are running, and must neither replace what goes nor take back what is orphaned.
func TestDeletingADeployment(t *testing.T) {
	type census struct{ Deployments, Sets, Pods, Live int }
	for policy, want := range map[metav1.DeletionPropagation][2]census{
		metav1.DeletePropagationBackground: {{0, 0, 6, 0}, {}},
		metav1.DeletePropagationForeground: {{1, 1, 6, 0}, {}},
		metav1.DeletePropagationOrphan:     {{0, 1, 6, 6}, {0, 1, 6, 6}},
	} {
		t.Run(string(policy), func(t *testing.T) {
			scenario(t, func(t *testing.T, w *world) {
				w.c.Go("deployment", deployment.New)
				w.c.Go("replicaset", replicaset.New)
				d := &appsv1.Deployment{ObjectMeta: fixture.Meta("web"), Spec: appsv1.DeploymentSpec{
					Replicas: new(int32(6)), Selector: fixture.Selector("web"), Template: fixture.Template("web", "v1"),
				}}
				d.Spec.Template.Spec.NodeName = "node"
				fixture.Create(t, client.Deployments(w.c), d)
				fixture.Settle()
				fixture.Delete(t, client.Deployments(w.c), d, policy)
				// Before and after the node has stopped the terminating pods.
				for _, want := range want {
					got := census{Deployments: len(fixture.All(t, client.Deployments(w.c))), Sets: len(fixture.All(t, client.ReplicaSets(w.c)))}
					for _, pod := range fixture.All(t, client.Pods(w.c)) {
						if got.Pods++; podstate.Live(pod) {
							got.Live++
						} else {
							fixture.Remove(t, w.c, pod)
						}
					}
					fixture.Same(t, "objects", got, want)
					fixture.Settle()
				}
			})
		})
	}
}
