// Package aggregation fills each ClusterRole that has an aggregationRule with the rules of the
// roles that it selects.
package aggregation

import (
	"context"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"mini/internal/batch"
	"mini/internal/client"
	"mini/internal/reconcile"
)

// New gives the aggregation loop. It has one key, because any role can matter to any other.
func New(c client.Interface) reconcile.Runner {
	roles := client.ClusterRoles(c)
	changed := func(_ context.Context, _, _ *rbacv1.ClusterRole, add func(struct{})) { add(struct{}{}) }
	return &reconcile.Loop[struct{}]{
		Sources: []reconcile.Source[struct{}]{reconcile.Watch(roles, client.Selector{}, changed)},
		Reconcile: func(ctx context.Context, _ struct{}) (time.Duration, error) {
			all, err := roles.List(ctx, client.Selector{})
			if err != nil {
				return 0, err
			}
			return 0, batch.Each(plan(all), func(role *rbacv1.ClusterRole) error {
				_, err := roles.Update(ctx, role)
				return err
			})
		},
	}
}

// plan gives the roles whose rules must change, with the new ones.
func plan(all []*rbacv1.ClusterRole) (changed []*rbacv1.ClusterRole) {
	for _, role := range all {
		if role.AggregationRule == nil {
			continue
		}
		if rules := gather(role, all); !equality.Semantic.DeepEqual(rules, role.Rules) {
			updated := *role
			updated.Rules = rules
			changed = append(changed, &updated)
		}
	}
	return changed
}

// gather looks through aggregated roles to the plain ones behind them. So a chain settles in one
// step, and roles that select each other cannot keep a withdrawn rule alive between them.
func gather(root *rbacv1.ClusterRole, all []*rbacv1.ClusterRole) (rules []rbacv1.PolicyRule) {
	visited, known := map[string]bool{}, map[string]bool{}
	var visit func(role *rbacv1.ClusterRole)
	visit = func(role *rbacv1.ClusterRole) {
		visited[role.Name] = true
		if role.AggregationRule == nil {
			for _, rule := range role.Rules {
				// Marshal fails for no rule.
				if key, _ := rule.Marshal(); !known[string(key)] {
					known[string(key)], rules = true, append(rules, rule)
				}
			}
			return
		}
		for _, written := range role.AggregationRule.ClusterRoleSelectors {
			selector, err := metav1.LabelSelectorAsSelector(&written)
			for _, other := range all {
				if err == nil && !visited[other.Name] && selector.Matches(labels.Set(other.Labels)) {
					visit(other)
				}
			}
		}
	}
	visit(root)
	return rules
}
