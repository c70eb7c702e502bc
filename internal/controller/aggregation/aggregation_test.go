package aggregation

import (
	"strings"
	"testing"
	"testing/synctest"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/client"
	"mini/internal/testenv/cluster"
	"mini/internal/testenv/fixture"
)

func TestRulesFollowTheSelectedRolesThroughChainsAndCycles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := cluster.New(t)
		c.Go("aggregation", New)
		roles := client.ClusterRoles(c)
		create := func(name, into string, verbs ...string) *rbacv1.ClusterRole {
			role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"into": into}}}
			for _, verb := range verbs {
				role.Rules = append(role.Rules, rbacv1.PolicyRule{Verbs: []string{verb}, NonResourceURLs: []string{"/"}})
			}
			if verbs == nil {
				role.AggregationRule = &rbacv1.AggregationRule{ClusterRoleSelectors: []metav1.LabelSelector{{MatchLabels: map[string]string{"into": name}}}}
			}
			return fixture.Create(t, roles, role)
		}
		top, middle := create("top", "none"), create("middle", "top")
		expect := func(ofTop, ofMiddle string) {
			t.Helper()
			fixture.Settle()
			for role, want := range map[*rbacv1.ClusterRole]string{top: ofTop, middle: ofMiddle} {
				var verbs []string
				for _, rule := range fixture.Current(t, roles, role).Rules {
					verbs = append(verbs, rule.Verbs...)
				}
				fixture.Same(t, role.Name, strings.Join(verbs, " "), want)
			}
		}
		a, b := create("a", "middle", "get", "list"), create("b", "top", "get", "put")
		expect("get put list", "get list")
		fixture.Edit(t, roles, middle, func(r *rbacv1.ClusterRole) { r.Rules = nil })
		expect("get put list", "get list")
		fixture.Edit(t, roles, top, func(r *rbacv1.ClusterRole) { r.Labels["into"] = "middle" })
		expect("get put list", "get list put")
		fixture.Edit(t, roles, b, func(r *rbacv1.ClusterRole) { r.Labels = nil })
		expect("get list", "get list")
		fixture.Delete(t, roles, a, "")
		expect("", "")
	})
}
