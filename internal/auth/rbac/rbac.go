// Package rbac authorizes by roles and their bindings, and keeps users from granting what they lack.
package rbac

import (
	"context"
	"iter"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"

	"mini/internal/auth"
	"mini/internal/kinds"
	"mini/internal/registry"
)

// Authorizer reads the store for each decision, so a change holds from the next request on.
type Authorizer struct{ Registry *registry.Registry }

// Allows implements auth.Authorizer.
func (z Authorizer) Allows(ctx context.Context, user *auth.User, a auth.Attributes) bool {
	for rule := range z.rules(ctx, user, a.Namespace) {
		if allows(rule, &a) {
			return true
		}
	}
	return false
}

// Rules implements auth.Authorizer.
func (z Authorizer) Rules(ctx context.Context, user *auth.User, namespace string) (rules []rbacv1.PolicyRule) {
	for rule := range z.rules(ctx, user, namespace) {
		rules = append(rules, *rule)
	}
	return rules
}

// rules goes over what is granted to a user. A binding or role that cannot be read grants nothing.
func (z Authorizer) rules(ctx context.Context, user *auth.User, namespace string) iter.Seq[*rbacv1.PolicyRule] {
	return func(yield func(*rbacv1.PolicyRule) bool) {
		seen := map[rbacv1.RoleRef]bool{}
		grantedTo := func(scope, kind, name string) bool {
			bindings, _ := z.Registry.Bindings(ctx, scope, kind, name)
			for _, binding := range bindings {
				role, _ := kinds.Grant(binding.Meta)
				// A review can ask about a namespace with a slash in it, which the store takes for a prefix.
				if seen[*role] || binding.Meta.GetNamespace() != scope {
					continue
				}
				seen[*role] = true
				rules, _ := z.rulesOf(ctx, scope, role)
				for i := range rules {
					if !yield(&rules[i]) {
						return false
					}
				}
			}
			return true
		}
		for _, scope := range slices.Compact([]string{"", namespace}) {
			if !grantedTo(scope, rbacv1.UserKind, user.Name) {
				return
			}
			for _, group := range user.Groups {
				if !grantedTo(scope, rbacv1.GroupKind, group) {
					return
				}
			}
		}
	}
}

func resourceOf(role *rbacv1.RoleRef) string {
	if role.Kind == "Role" {
		return "roles"
	}
	return "clusterroles"
}

func (z Authorizer) rulesOf(ctx context.Context, namespace string, ref *rbacv1.RoleRef) ([]rbacv1.PolicyRule, error) {
	role, err := z.Registry.Get(ctx, z.Registry.Kind(rbacv1.Resource(resourceOf(ref))), namespace, ref.Name)
	switch role := role.(type) {
	case *rbacv1.Role:
		return role.Rules, nil
	case *rbacv1.ClusterRole:
		return role.Rules, nil
	}
	return nil, err
}

func allows(rule *rbacv1.PolicyRule, a *auth.Attributes) bool {
	switch {
	case !includes(rule.Verbs, a.Verb):
		return false
	case a.Resource == "" && a.Path != "":
		return includesPath(rule.NonResourceURLs, a.Path)
	}
	return includes(rule.APIGroups, a.Group) && includesResource(rule.Resources, a.FullResource()) &&
		(len(rule.ResourceNames) == 0 || slices.Contains(rule.ResourceNames, a.Name))
}

func includes(values []string, value string) bool {
	return slices.Contains(values, "*") || slices.Contains(values, value)
}

// includesResource knows "*/scale" too. "pods/*" is no wildcard, as in Kubernetes.
func includesResource(resources []string, resource string) bool {
	_, subresource, isPart := strings.Cut(resource, "/")
	return includes(resources, resource) || isPart && slices.Contains(resources, "*/"+subresource)
}

func includesPath(patterns []string, path string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		return pattern == path || strings.HasSuffix(pattern, "*") && strings.HasPrefix(path, strings.TrimRight(pattern, "*"))
	})
}
