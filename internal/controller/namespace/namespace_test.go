package namespace

import (
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/client"
	"mini/internal/testenv/cluster"
	"mini/internal/testenv/fixture"
)

func expectOnlyStandard(t *testing.T, c client.Interface) {
	t.Helper()
	fixture.Same(t, "namespaces", fixture.Names(t, client.Namespaces(c)), []string{"default", "kube-node-lease", "kube-public", "kube-system"})
}

func TestCreateStandardWritesOnlyOnce(t *testing.T) {
	c := cluster.New(t)
	fixture.Must(t, CreateStandard(t.Context(), c))
	expectOnlyStandard(t, c)
	commits := c.Store.Commits()
	fixture.Must(t, CreateStandard(t.Context(), c))
	fixture.Same(t, "commits", c.Store.Commits(), commits)
}

func TestStandardNamespacesComeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := cluster.New(t)
		c.Go("namespace", New)
		leases := &metav1.ObjectMeta{Name: corev1.NamespaceNodeLease}
		fixture.Delete(t, client.Namespaces(c), leases, "")
		expectOnlyStandard(t, c)
		fixture.Same(t, "phase", fixture.Current(t, client.Namespaces(c), leases).Status.Phase, corev1.NamespaceActive)
	})
}

func TestDeletionWaitsAndSaysForWhat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := cluster.New(t)
		c.Go("namespace", New)
		namespaces, secrets := client.Namespaces(c), client.Secrets(c)
		ns := fixture.Create(t, namespaces, &corev1.Namespace{
			ObjectMeta: metav1.ObjectMeta{Name: "shop"}, Spec: corev1.NamespaceSpec{Finalizers: []corev1.FinalizerName{"example.com/audit"}},
		})
		expect := func(messages ...string) {
			t.Helper()
			fixture.Settle()
			var got []string
			for _, condition := range fixture.Current(t, namespaces, ns).Status.Conditions {
				if condition.Status == corev1.ConditionTrue {
					got = append(got, condition.Message)
				}
			}
			fixture.Same(t, "conditions", got, messages)
		}
		pod := fixture.Pod("pod")
		pod.Namespace, pod.Spec.NodeName = "shop", "node"
		fixture.Create(t, client.Pods(c), pod)
		held := fixture.Create(t, secrets, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "held", Finalizers: []string{"example.com/hold"}}})
		fixture.Create(t, secrets, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "plain"}})
		fixture.Create(t, secrets, &corev1.Secret{ObjectMeta: fixture.Meta("outside")})

		fixture.Delete(t, namespaces, ns, "")
		expect("Some resources are remaining: pods. has 1 resource instances")
		fixture.Same(t, "secrets", fixture.Names(t, secrets), []string{"outside", "held", "plain"})
		fixture.Remove(t, c, pod)
		expect("Some resources are remaining: secrets. has 1 resource instances",
			"Some content in the namespace has finalizers remaining: example.com/hold in 1 resource instances")
		fixture.Edit(t, secrets, held, func(s *corev1.Secret) { s.Finalizers = nil })
		expect()
		fixture.Same(t, "secrets", fixture.Names(t, secrets), []string{"outside"})
		fixture.Same(t, "finalizers", fixture.Current(t, namespaces, ns).Spec.Finalizers, []corev1.FinalizerName{"example.com/audit"})
	})
}

func TestDeletionResumesAfterARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := cluster.New(t)
		ns := fixture.Create(t, client.Namespaces(c), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}})
		fixture.Create(t, client.ConfigMaps(c), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "settings"}})
		fixture.Delete(t, client.Namespaces(c), ns, "")
		c.Go("namespace", New)
		fixture.Settle()
		expectOnlyStandard(t, c)
		fixture.Same(t, "ConfigMaps", fixture.Names(t, client.ConfigMaps(c)), nil)
	})
}
