package serviceaccount

import (
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/client"
	"mini/internal/testenv/cluster"
	"mini/internal/testenv/fixture"
)

func TestEachActiveNamespaceHasADefault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := cluster.New(t)
		c.Go("serviceaccount", New)
		accounts := client.ServiceAccounts(c)
		ns := fixture.Create(t, client.Namespaces(c), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}})
		fixture.Settle()
		account := &metav1.ObjectMeta{Namespace: "shop", Name: "default"}
		fixture.Delete(t, accounts, account, "")
		fixture.Same(t, "accounts", fixture.Names(t, accounts), []string{"default", "default", "default"})

		fixture.Delete(t, client.Namespaces(c), ns, "")
		fixture.Delete(t, accounts, account, "")
		fixture.Same(t, "accounts", fixture.Names(t, accounts), []string{"default", "default"})
		fixture.Same(t, "fault", c.Supervisor.Statuses()[0].LastError, "")
	})
}
