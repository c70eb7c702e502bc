package registry

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"mini/internal/kinds"
)

// completePod completes or refuses a pod by what else is in the cluster. old is nil for a creation.
func (r *Registry) completePod(ctx context.Context, k *kinds.Kind, obj, old Object) error {
	pod, isPod := obj.(*corev1.Pod)
	if !isPod {
		return nil
	}
	if old != nil {
		keepPriority(pod, old.(*corev1.Pod))
		return nil
	}
	assignPriority(pod)
	if err := r.assignServiceAccount(ctx, pod); err != nil {
		return apierrors.NewForbidden(k.GroupResource(), pod.Name, err)
	}
	return nil
}

const defaultServiceAccount = "default"

func (r *Registry) assignServiceAccount(ctx context.Context, pod *corev1.Pod) error {
	if pod.Spec.ServiceAccountName == "" {
		pod.Spec.ServiceAccountName = defaultServiceAccount
		pod.Spec.DeprecatedServiceAccount = defaultServiceAccount
	}
	name := pod.Spec.ServiceAccountName
	account, err := r.Get(ctx, r.Kind(corev1.Resource("serviceaccounts")), pod.Namespace, name)
	switch {
	case apierrors.IsNotFound(err) && name == defaultServiceAccount:
		// It is about to appear, and a file that holds both a namespace and a pod should apply.
	case err != nil:
		return fmt.Errorf("error looking up service account %s/%s: %w", pod.Namespace, name, err)
	case len(pod.Spec.ImagePullSecrets) == 0:
		pod.Spec.ImagePullSecrets = slices.Clone(account.(*corev1.ServiceAccount).ImagePullSecrets)
	}
	return nil
}

func assignPriority(pod *corev1.Pod) {
	if pod.Spec.Priority == nil {
		pod.Spec.Priority = new(int32(0))
	}
	if pod.Spec.PreemptionPolicy == nil {
		pod.Spec.PreemptionPolicy = new(corev1.PreemptLowerPriority)
	}
}

// keepPriority lets a client that does not know these fields replace a pod.
func keepPriority(pod, old *corev1.Pod) {
	if pod.Spec.Priority == nil {
		pod.Spec.Priority = old.Spec.Priority
	}
	if pod.Spec.PreemptionPolicy == nil {
		pod.Spec.PreemptionPolicy = old.Spec.PreemptionPolicy
	}
}
