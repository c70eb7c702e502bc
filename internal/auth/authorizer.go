package auth

import (
	"context"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/fields"
)

// Attributes say what a request asks for. Resource is empty for a path such as /version.
type Attributes struct {
	Verb, Path                                             string
	Group, Version, Resource, Subresource, Namespace, Name string
	// Fields is the field selector of a list or watch, or nil.
	Fields fields.Selector
}

// FullResource gives the resource as a rule names it: "pods" or "pods/log".
func (a Attributes) FullResource() string {
	if a.Subresource == "" {
		return a.Resource
	}
	return a.Resource + "/" + a.Subresource
}

// Authorizer decides whether a user may do something.
type Authorizer interface {
	Allows(ctx context.Context, user *User, a Attributes) bool
	// Rules gives what a user may do in a namespace, as far as rules can say it.
	Rules(ctx context.Context, user *User, namespace string) []rbacv1.PolicyRule
}

// Union allows what any of its members allows.
type Union []Authorizer

// Allows implements Authorizer.
func (u Union) Allows(ctx context.Context, user *User, a Attributes) bool {
	return slices.ContainsFunc(u, func(member Authorizer) bool { return member.Allows(ctx, user, a) })
}

// Rules implements Authorizer.
func (u Union) Rules(ctx context.Context, user *User, namespace string) (rules []rbacv1.PolicyRule) {
	for _, member := range u {
		rules = append(rules, member.Rules(ctx, user, namespace)...)
	}
	return rules
}

// MastersOnly lets the members of system:masters do everything, and others nothing. It reads
// no object, so no deleted role can lock them out.
type MastersOnly struct{}

// Allows implements Authorizer.
func (MastersOnly) Allows(_ context.Context, user *User, _ Attributes) bool { return user.IsMaster() }

// Rules implements Authorizer. It leaves the saying to the binding cluster-admin.
func (MastersOnly) Rules(context.Context, *User, string) []rbacv1.PolicyRule { return nil }
