package kinds

import (
	"cmp"
	"strings"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"mini/internal/kinds/check"
)

// RoleBinding describes rbac.authorization.k8s.io/v1 RoleBinding.
func RoleBinding() *Kind {
	return bindingKind("RoleBinding", func() Object { return &rbacv1.RoleBinding{} })
}

// ClusterRoleBinding describes rbac.authorization.k8s.io/v1 ClusterRoleBinding.
func ClusterRoleBinding() *Kind {
	return bindingKind("ClusterRoleBinding", func() Object { return &rbacv1.ClusterRoleBinding{} })
}

// Grant gives the role and the subjects of either kind of binding, and nil for any other object.
func Grant(obj Object) (*rbacv1.RoleRef, []rbacv1.Subject) {
	switch binding := obj.(type) {
	case *rbacv1.RoleBinding:
		return &binding.RoleRef, binding.Subjects
	case *rbacv1.ClusterRoleBinding:
		return &binding.RoleRef, binding.Subjects
	}
	return nil, nil
}

func bindingKind(name string, blank func() Object) *Kind {
	k := accessKind(name, blank)
	k.Default = defaultBinding
	k.Validate = validating(func(f *check.Faults, binding, old Object) { validateBinding(f, binding, old, k.Namespaced) })
	k.Columns = columns(
		nameColumn(), column("Role", "The role that is granted."), ageColumn(),
		wideColumn("Users", "The users who get the role."),
		wideColumn("Groups", "The groups that get the role."),
		wideColumn("ServiceAccounts", "The service accounts that get the role."),
	)
	k.Row = bindingRow
	return k
}

func defaultBinding(binding Object) {
	role, subjects := Grant(binding)
	role.APIGroup = cmp.Or(role.APIGroup, rbacv1.GroupName)
	for i, subject := range subjects {
		if subject.Kind == rbacv1.UserKind || subject.Kind == rbacv1.GroupKind {
			subjects[i].APIGroup = cmp.Or(subject.APIGroup, rbacv1.GroupName)
		}
	}
}

func validateBinding(f *check.Faults, binding, old Object, namespaced bool) {
	role, subjects := Grant(binding)
	path := field.NewPath("roleRef")
	check.OneOf(f, path.Child("apiGroup"), &role.APIGroup, rbacv1.GroupName)
	if namespaced {
		check.OneOf(f, path.Child("kind"), &role.Kind, "Role", "ClusterRole")
	} else {
		check.OneOf(f, path.Child("kind"), &role.Kind, "ClusterRole")
	}
	f.Required(path.Child("name"), role.Name, func(name string) []string { return validateAccessName(name, false) })
	if before, _ := Grant(old); before != nil && *before != *role {
		f.Invalid(path, *role, "cannot change roleRef")
	}
	for i, subject := range subjects {
		path := field.NewPath("subjects").Index(i)
		f.Required(path.Child("name"), subject.Name)
		switch subject.Kind {
		case rbacv1.ServiceAccountKind:
			f.Optional(path.Child("name"), subject.Name, check.DNSSubdomain)
			check.OneOf(f, path.Child("apiGroup"), &subject.APIGroup, "")
			if !namespaced {
				f.Required(path.Child("namespace"), subject.Namespace)
			}
		case rbacv1.UserKind, rbacv1.GroupKind:
			check.OneOf(f, path.Child("apiGroup"), &subject.APIGroup, rbacv1.GroupName)
		default:
			check.OneOf(f, path.Child("kind"), &subject.Kind, rbacv1.ServiceAccountKind, rbacv1.UserKind, rbacv1.GroupKind)
		}
	}
}

func bindingRow(binding Object, now time.Time) []any {
	role, subjects := Grant(binding)
	names := map[string][]string{}
	for _, subject := range subjects {
		if subject.Kind == rbacv1.ServiceAccountKind {
			subject.Name = subject.Namespace + "/" + subject.Name
		}
		names[subject.Kind] = append(names[subject.Kind], subject.Name)
	}
	return []any{
		binding.GetName(), role.Kind + "/" + role.Name, since(binding.GetCreationTimestamp().Time, now),
		strings.Join(names[rbacv1.UserKind], ", "), strings.Join(names[rbacv1.GroupKind], ", "), strings.Join(names[rbacv1.ServiceAccountKind], ", "),
	}
}
