// Package serviceaccount keeps a ServiceAccount named default in every active namespace.
package serviceaccount

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/client"
	"mini/internal/reconcile"
)

const (
	name    = "default"
	workers = 8
)

// New gives the ServiceAccount loop.
func New(c client.Interface) reconcile.Runner {
	accounts := client.ServiceAccounts(c)
	deleted := func(_ context.Context, old, obj client.Object, add func(reconcile.Key)) {
		if obj == nil && old.GetName() == name {
			add(reconcile.Key{Name: old.GetNamespace()})
		}
	}
	return &reconcile.Loop[reconcile.Key]{
		Sources: []reconcile.Source[reconcile.Key]{
			reconcile.Each(client.Namespaces(c), client.Selector{}),
			reconcile.Watch(accounts.Metadata(), client.Selector{}, deleted),
		},
		Reconcile: func(ctx context.Context, namespace reconcile.Key) (time.Duration, error) {
			return 0, ensure(ctx, accounts, namespace.Name)
		},
		Workers: workers,
	}
}

func ensure(ctx context.Context, accounts client.Resource[*corev1.ServiceAccount], namespace string) error {
	if _, err := accounts.Get(ctx, namespace, name); !apierrors.IsNotFound(err) {
		return err
	}
	_, err := accounts.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}})
	if apierrors.IsAlreadyExists(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil
	}
	return client.IgnoreNotFound(err)
}
