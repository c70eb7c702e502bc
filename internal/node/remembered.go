package node

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// freshTimeout is how long a container's start waits for a newer version of what it has had before.
const freshTimeout = 3 * time.Second

// remembered holds, by name and in memory only, what a pod's containers were last started with,
// so that they restart while the server is away. Volumes need none: they keep their files.
type remembered[T any] map[string]T

type getter[T any] func(ctx context.Context, namespace, name string) (T, error)

// get falls back on the last version if the API gives no verdict.
func (r *remembered[T]) get(ctx, soon context.Context, get getter[T], namespace, name string) (T, error) {
	last, known := (*r)[name]
	if known {
		ctx = soon
	}
	obj, err := get(ctx, namespace, name)
	switch {
	case err == nil:
		if *r == nil {
			*r = remembered[T]{}
		}
		(*r)[name] = obj
	case apierrors.IsNotFound(err), apierrors.IsForbidden(err):
		delete(*r, name)
	case known:
		return last, nil
	}
	return obj, err
}

// startSources gives the ConfigMaps and Secrets for one start of a container, until ctx ends.
func (w *worker) startSources(ctx context.Context) (func(string) (*corev1.ConfigMap, error), func(string) (*corev1.Secret, error)) {
	// One deadline for all, or a container with many variables would wait many times.
	soon, cancel := context.WithTimeout(ctx, freshTimeout)
	context.AfterFunc(ctx, cancel)
	from, namespace := sources{w}, w.pod.Namespace
	return func(name string) (*corev1.ConfigMap, error) {
			return w.configMaps.get(ctx, soon, from.ConfigMap, namespace, name)
		}, func(name string) (*corev1.Secret, error) {
			return w.secrets.get(ctx, soon, from.Secret, namespace, name)
		}
}
