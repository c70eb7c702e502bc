package registry

import (
	"cmp"
	"context"

	rbacv1 "k8s.io/api/rbac/v1"

	"mini/internal/kinds"
	"mini/internal/store"
)

// ServiceAccountUser gives the user name of a service account.
func ServiceAccountUser(namespace, name string) string {
	return "system:serviceaccount:" + namespace + ":" + name
}

func subjectTerm(kind, name string) string { return "s:" + kind + "=" + name }

// subjectTerms indexes a binding by whom it names. A service account counts as its user.
func subjectTerms(obj Object) []string {
	_, subjects := kinds.Grant(obj)
	var all []string
	for _, subject := range subjects {
		if subject.Kind == rbacv1.ServiceAccountKind {
			subject.Kind, subject.Name = rbacv1.UserKind, ServiceAccountUser(cmp.Or(subject.Namespace, obj.GetNamespace()), subject.Name)
		}
		all = append(all, subjectTerm(subject.Kind, subject.Name))
	}
	return all
}

// Bindings gives the RoleBindings of a namespace, or for "" the ClusterRoleBindings, that name a
// subject of the kind User or Group. Other bindings cost it nothing.
func (r *Registry) Bindings(ctx context.Context, namespace, kind, name string) ([]*store.Item, error) {
	query := store.Query{Collection: "clusterrolebindings." + rbacv1.GroupName, Terms: []string{subjectTerm(kind, name)}}
	if namespace != "" {
		query.Collection, query.Prefix = "rolebindings."+rbacv1.GroupName, namespace+"/"
	}
	items, _, err := r.store.List(ctx, query, 0)
	return items, err
}
