package kinds

import (
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

func scaleOf(wanted *int32, present int32, selector *metav1.LabelSelector) (autoscalingv1.ScaleSpec, autoscalingv1.ScaleStatus) {
	status := autoscalingv1.ScaleStatus{Replicas: present}
	if parsed, err := metav1.LabelSelectorAsSelector(selector); err == nil {
		status.Selector = parsed.String()
	}
	return autoscalingv1.ScaleSpec{Replicas: ptr.Deref(wanted, 0)}, status
}
