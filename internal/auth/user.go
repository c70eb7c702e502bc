package auth

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Groups with a fixed meaning.
const (
	GroupMasters         = "system:masters"
	GroupNodes           = "system:nodes"
	GroupServiceAccounts = "system:serviceaccounts"
	GroupAuthenticated   = "system:authenticated"
	GroupUnauthenticated = "system:unauthenticated"
)

// NodeUserPrefix and a node's name make the name of its user.
const NodeUserPrefix = "system:node:"

// User is a caller whose identity has been checked.
type User struct {
	Name   string
	UID    string
	Groups []string
	Extra  map[string][]string
}

// IsMaster reports whether the user may do everything.
func (u *User) IsMaster() bool { return slices.Contains(u.Groups, GroupMasters) }

// Node gives the name of the node that the user is, if any.
func (u *User) Node() (name string, isNode bool) {
	name, isNode = strings.CutPrefix(u.Name, NodeUserPrefix)
	return name, isNode && name != "" && slices.Contains(u.Groups, GroupNodes)
}

// ServiceAccount gives the account that a user's name stands for, if any.
func (u *User) ServiceAccount() (namespace, name string, isAccount bool) {
	rest, isAccount := strings.CutPrefix(u.Name, "system:serviceaccount:")
	namespace, name, _ = strings.Cut(rest, ":")
	return namespace, name, isAccount && len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) == 0
}

// ServiceAccountGroups gives the groups of a namespace's accounts.
func ServiceAccountGroups(namespace string) []string {
	return []string{GroupServiceAccounts, GroupServiceAccounts + ":" + namespace, GroupAuthenticated}
}

type userKey struct{}

// WithUser marks a context as that of a user's request.
func WithUser(ctx context.Context, user *User) context.Context {
	return context.WithValue(ctx, userKey{}, user)
}

// UserOf gives the user behind a request, or nil for the server's own work, which is trusted.
func UserOf(ctx context.Context) *User {
	user, _ := ctx.Value(userKey{}).(*User)
	return user
}
