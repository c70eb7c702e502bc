package client

import (
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// For gives any resource, with objects of type T.
func For[T Object](c Interface, resource schema.GroupResource) Resource[T] {
	return Resource[T]{c, Target{GroupResource: resource}}
}

// Metadata gives any resource to a reader of metadata only.
func Metadata(c Interface, resource schema.GroupResource) Resource[Object] {
	return Resource[Object]{c, Target{GroupResource: resource, MetadataOnly: true}}
}

func Namespaces(c Interface) Resource[*corev1.Namespace] {
	return For[*corev1.Namespace](c, corev1.Resource("namespaces"))
}

func Nodes(c Interface) Resource[*corev1.Node] {
	return For[*corev1.Node](c, corev1.Resource("nodes"))
}

func Pods(c Interface) Resource[*corev1.Pod] {
	return For[*corev1.Pod](c, corev1.Resource("pods"))
}

func ConfigMaps(c Interface) Resource[*corev1.ConfigMap] {
	return For[*corev1.ConfigMap](c, corev1.Resource("configmaps"))
}

func Secrets(c Interface) Resource[*corev1.Secret] {
	return For[*corev1.Secret](c, corev1.Resource("secrets"))
}

func ServiceAccounts(c Interface) Resource[*corev1.ServiceAccount] {
	return For[*corev1.ServiceAccount](c, corev1.Resource("serviceaccounts"))
}

func Events(c Interface) Resource[*corev1.Event] {
	return For[*corev1.Event](c, corev1.Resource("events"))
}

func Leases(c Interface) Resource[*coordinationv1.Lease] {
	return For[*coordinationv1.Lease](c, coordinationv1.Resource("leases"))
}

func Deployments(c Interface) Resource[*appsv1.Deployment] {
	return For[*appsv1.Deployment](c, appsv1.Resource("deployments"))
}

func ReplicaSets(c Interface) Resource[*appsv1.ReplicaSet] {
	return For[*appsv1.ReplicaSet](c, appsv1.Resource("replicasets"))
}
