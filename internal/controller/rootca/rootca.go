// Package rootca keeps the API's certificate authority in a ConfigMap in every active namespace.
package rootca

import (
	"context"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"mini/internal/auth/token"
	"mini/internal/client"
	"mini/internal/reconcile"
)

const workers = 8

// New gives the loop, for an authority in PEM.
func New(c client.Interface, authority []byte) reconcile.Runner {
	configMaps := client.ConfigMaps(c)
	data := map[string]string{corev1.ServiceAccountRootCAKey: string(authority)}
	changed := func(_ context.Context, old, obj client.Object, add func(reconcile.Key)) {
		if obj == nil {
			obj = old
		}
		add(reconcile.Key{Name: obj.GetNamespace()})
	}
	return &reconcile.Loop[reconcile.Key]{
		Sources: []reconcile.Source[reconcile.Key]{
			reconcile.Each(client.Namespaces(c), client.Selector{}),
			reconcile.Watch(configMaps.Metadata(), client.Selector{Fields: fields.OneTermEqualSelector("metadata.name", token.RootCAConfigMap)}, changed),
		},
		Reconcile: func(ctx context.Context, namespace reconcile.Key) (time.Duration, error) {
			return 0, client.IgnoreNotFound(ensure(ctx, configMaps, namespace.Name, data))
		},
		Workers: workers,
	}
}

func ensure(ctx context.Context, configMaps client.Resource[*corev1.ConfigMap], namespace string, data map[string]string) error {
	current, err := configMaps.Get(ctx, namespace, token.RootCAConfigMap)
	switch {
	case apierrors.IsNotFound(err):
		_, err = configMaps.Create(ctx, &corev1.ConfigMap{Data: data, ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: token.RootCAConfigMap,
			Annotations: map[string]string{"kubernetes.io/description": "The authority that signs the certificate of this cluster's API."},
		}})
		if apierrors.IsAlreadyExists(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
			return nil
		}
	case err == nil && !maps.Equal(current.Data, data):
		_, err = configMaps.Modify(ctx, current, "", func(m *corev1.ConfigMap) { m.Data = data })
		if apierrors.IsInvalid(err) {
			// It was made immutable, and pods must not go on trusting what it holds.
			err = configMaps.Delete(ctx, namespace, current.Name, client.Only(current))
		}
	}
	return err
}
