// Package failover gives pods the tolerations that keep them, for a time, on a node that is not ready.
package failover

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/podstate"
	"mini/internal/registry"
)

// New gives the mutator. It must be the only source of these tolerations, because it takes any
// that a new pod arrives with for the pod's own.
func New(after podstate.Failover) registry.Admitter {
	return func(_ context.Context, a registry.Admission) error {
		pod, isPod := a.Object.(*corev1.Pod)
		if !isPod {
			return nil
		}
		// A pod that is restored from a copy brings its annotation along. An update may have lost it.
		if _, noted := pod.Annotations[podstate.FailoverAnnotation]; !noted {
			if a.Old == nil {
				metav1.SetMetaDataAnnotation(&pod.ObjectMeta, podstate.FailoverAnnotation, "")
			} else if given, noted := a.Old.GetAnnotations()[podstate.FailoverAnnotation]; noted {
				metav1.SetMetaDataAnnotation(&pod.ObjectMeta, podstate.FailoverAnnotation, given)
			}
		}
		after.Give(pod)
		if len(pod.Annotations) == 0 {
			pod.Annotations = nil
		}
		return nil
	}
}
