package defaultroles

import (
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/auth"
	"mini/internal/auth/rbac"
	"mini/internal/client"
	"mini/internal/controller/aggregation"
	"mini/internal/testenv/cluster"
	"mini/internal/testenv/fixture"
)

func named(name string) *metav1.ObjectMeta { return &metav1.ObjectMeta{Name: name} }

func start(t testing.TB) *cluster.Cluster {
	c := cluster.New(t)
	fixture.Create(t, client.Namespaces(c), &corev1.Namespace{ObjectMeta: *named("kube-system")})
	fixture.Must(t, Ensure(t.Context(), c))
	return c
}

func TestWhatThePeoplesRolesAllow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := start(t)
		c.Go("aggregation", aggregation.New)
		fixture.Settle()
		ranks := []string{"view", "edit", "admin", "cluster-admin"}
		for rank, role := range ranks {
			fixture.Create(t, client.RoleBindings(c), &rbacv1.RoleBinding{
				ObjectMeta: fixture.Meta(role), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role}, Subjects: []rbacv1.Subject{{Kind: "User", Name: role}},
			})
			for least, requests := range [][]auth.Attributes{
				{{Verb: "list", Resource: "pods"}, {Verb: "get", Resource: "pods", Subresource: "log"}, {Verb: "watch", Group: "batch", Resource: "jobs"}},
				{{Verb: "get", Resource: "secrets"}, {Verb: "create", Resource: "pods", Subresource: "exec"}, {Verb: "patch", Group: "apps", Resource: "deployments"}},
				{{Verb: "create", Group: rbacv1.GroupName, Resource: "rolebindings"}, {Verb: "list", Group: rbacv1.GroupName, Resource: "roles"}},
				{{Verb: "update", Resource: "endpoints"}, {Verb: "delete", Resource: "namespaces"}, {Verb: "update", Resource: "pods", Subresource: "status"}},
			} {
				for _, a := range requests {
					a.Namespace = "default"
					if got := (rbac.Authorizer{Registry: c.Registry}).Allows(t.Context(), &auth.User{Name: role}, a); got != (rank >= least) {
						t.Errorf("%s, %+v: %v", role, a, got)
					}
				}
			}
		}

		before, bound := fixture.All(t, client.ClusterRoles(c)), fixture.All(t, client.ClusterRoleBindings(c))
		fixture.Must(t, Ensure(t.Context(), c))
		fixture.Settle()
		fixture.Same(t, "roles after a restart", fixture.All(t, client.ClusterRoles(c)), before)
		fixture.Same(t, "bindings after a restart", fixture.All(t, client.ClusterRoleBindings(c)), bound)
	})
}

func TestAStartAddsWhatIsMissingAndKeepsTheRest(t *testing.T) { synctest.Test(t, restartAfterEdits) }

func restartAfterEdits(t *testing.T) {
	c := start(t)
	roles, bindings := client.ClusterRoles(c), client.ClusterRoleBindings(c)
	extra, ann := rbacv1.PolicyRule{Verbs: []string{"get"}, NonResourceURLs: []string{"/mine"}}, rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: "User", Name: "ann"}
	delegator := fixture.Current(t, roles, named("system:auth-delegator"))
	fixture.Edit(t, roles, delegator, func(r *rbacv1.ClusterRole) { r.Rules = []rbacv1.PolicyRule{extra} })
	fixture.Edit(t, roles, named("system:discovery"), func(r *rbacv1.ClusterRole) { r.Rules, r.Annotations[rbacv1.AutoUpdateAnnotationKey] = nil, "false" })
	fixture.Edit(t, roles, named("view"), func(r *rbacv1.ClusterRole) { r.AggregationRule, r.Labels = nil, nil })
	fixture.Edit(t, bindings, named("cluster-admin"), func(b *rbacv1.ClusterRoleBinding) { b.Subjects = []rbacv1.Subject{ann} })
	fixture.Must(t, bindings.Delete(t.Context(), "", "system:basic-user", metav1.DeleteOptions{}))
	fixture.Create(t, bindings, &rbacv1.ClusterRoleBinding{ObjectMeta: *named("system:basic-user"), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "admin"}})

	fixture.Must(t, Ensure(t.Context(), c))
	fixture.Same(t, "completed", fixture.Current(t, roles, delegator).Rules, append([]rbacv1.PolicyRule{extra}, delegator.Rules...))
	fixture.Same(t, "protected", fixture.Current(t, roles, named("system:discovery")).Rules, nil)
	view := fixture.Current(t, roles, named("view"))
	fixture.Same(t, "selectors and labels", []int{len(view.AggregationRule.ClusterRoleSelectors), len(view.Labels)}, []int{1, 2})
	fixture.Same(t, "subjects", fixture.Current(t, bindings, named("cluster-admin")).Subjects, []rbacv1.Subject{ann, {APIGroup: rbacv1.GroupName, Kind: "Group", Name: auth.GroupMasters}})
	fixture.Same(t, "role", fixture.Current(t, bindings, named("system:basic-user")).RoleRef.Name, "system:basic-user")
}

func TestTheLoopMakesUpForAFailedStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := cluster.New(t)
		c.Go("defaultroles", New)
		fixture.Settle()
		fixture.Same(t, "without their namespace", fixture.Names(t, client.Roles(c)), nil)
		fixture.Create(t, client.Namespaces(c), &corev1.Namespace{ObjectMeta: *named("kube-system")})
		time.Sleep(2 * time.Minute)
		fixture.Same(t, "roles", fixture.Names(t, client.Roles(c)), []string{"extension-apiserver-authentication-reader"})
	})
}

func BenchmarkRestart(b *testing.B) {
	c := start(b)
	for b.Loop() {
		fixture.Must(b, Ensure(b.Context(), c))
	}
}
