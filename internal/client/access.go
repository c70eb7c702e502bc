package client

import rbacv1 "k8s.io/api/rbac/v1"

func Roles(c Interface) Resource[*rbacv1.Role] { return For[*rbacv1.Role](c, rbacv1.Resource("roles")) }

func ClusterRoles(c Interface) Resource[*rbacv1.ClusterRole] {
	return For[*rbacv1.ClusterRole](c, rbacv1.Resource("clusterroles"))
}

func RoleBindings(c Interface) Resource[*rbacv1.RoleBinding] {
	return For[*rbacv1.RoleBinding](c, rbacv1.Resource("rolebindings"))
}

func ClusterRoleBindings(c Interface) Resource[*rbacv1.ClusterRoleBinding] {
	return For[*rbacv1.ClusterRoleBinding](c, rbacv1.Resource("clusterrolebindings"))
}
