package rootca

import (
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/client"
	"mini/internal/reconcile"
	"mini/internal/testenv/cluster"
	"mini/internal/testenv/fixture"
)

func TestEachActiveNamespaceHasTheAuthority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := cluster.New(t)
		c.Go("rootca", func(c client.Interface) reconcile.Runner { return New(c, []byte("PEM")) })
		configMaps, published := client.ConfigMaps(c), &metav1.ObjectMeta{Namespace: "shop", Name: "kube-root-ca.crt"}
		expect := func(after string) {
			fixture.Settle()
			fixture.Same(t, after, fixture.Current(t, configMaps, published).Data, map[string]string{"ca.crt": "PEM"})
		}
		shop := fixture.Create(t, client.Namespaces(c), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}})
		expect("new")
		for _, immutable := range []bool{false, true} {
			fixture.Edit(t, configMaps, published, func(m *corev1.ConfigMap) { m.Data["ca.crt"], m.Immutable = "other", &immutable })
			expect("edited")
		}
		fixture.Delete(t, configMaps, published, "")
		expect("deleted")

		fixture.Delete(t, client.Namespaces(c), shop, "")
		fixture.Delete(t, configMaps, published, "")
		fixture.Same(t, "left", len(fixture.All(t, configMaps)), 2)
		fixture.Same(t, "fault", c.Supervisor.Statuses()[0].LastError, "")
	})
}
