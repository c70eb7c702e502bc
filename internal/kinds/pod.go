package kinds

import (
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"mini/internal/kinds/podspec"
)

// Pod describes core/v1 Pod.
func Pod() *Kind {
	return &Kind{
		GVK:          corev1.SchemeGroupVersion.WithKind("Pod"),
		Resource:     "pods",
		Singular:     "pod",
		ShortNames:   []string{"po"},
		Categories:   []string{"all"},
		Namespaced:   true,
		New:          func() Object { return &corev1.Pod{} },
		Resident:     true,
		ValidateName: apivalidation.NameIsDNSSubdomain,
		Default:      changing(defaultPod),
		Prepare:      preparing(preparePod),
		SpecChanged:  comparing(func(pod, old *corev1.Pod) bool { return !equality.Semantic.DeepEqual(&pod.Spec, &old.Spec) }),
		Parts: map[string]Part{"status": {
			Prepare: preparing(preparePodStatus),
		}},
		GracePeriod:   podGracePeriod,
		Fields:        podFields(),
		IndexedFields: []string{"spec.nodeName"},
	}
}

func podFields() map[string]func(Object) string {
	return map[string]func(Object) string{
		"spec.nodeName":            reading(func(p *corev1.Pod) string { return p.Spec.NodeName }),
		"spec.restartPolicy":       reading(func(p *corev1.Pod) string { return string(p.Spec.RestartPolicy) }),
		"spec.schedulerName":       reading(func(p *corev1.Pod) string { return p.Spec.SchedulerName }),
		"spec.serviceAccountName":  reading(func(p *corev1.Pod) string { return p.Spec.ServiceAccountName }),
		"spec.hostNetwork":         reading(func(p *corev1.Pod) string { return strconv.FormatBool(p.Spec.HostNetwork) }),
		"status.phase":             reading(func(p *corev1.Pod) string { return string(p.Status.Phase) }),
		"status.podIP":             reading(func(p *corev1.Pod) string { return p.Status.PodIP }),
		"status.nominatedNodeName": reading(func(p *corev1.Pod) string { return p.Status.NominatedNodeName }),
	}
}

func defaultPod(pod *corev1.Pod) {
	podspec.DefaultPod(&pod.Spec)
	// The single field wins a disagreement, because older clients know only that one.
	status := &pod.Status
	switch {
	case status.PodIP == "" && len(status.PodIPs) > 0:
		status.PodIP = status.PodIPs[0].IP
	case status.PodIP != "" && (len(status.PodIPs) == 0 || status.PodIPs[0].IP != status.PodIP):
		status.PodIPs = []corev1.PodIP{{IP: status.PodIP}}
	}
}

func preparePod(pod, old *corev1.Pod) {
	if old != nil {
		pod.Status = *old.Status.DeepCopy()
		return
	}
	pod.Status = corev1.PodStatus{Phase: corev1.PodPending, QOSClass: podspec.QOSClass(&pod.Spec)}
	if len(pod.Spec.SchedulingGates) > 0 {
		pod.Status.Conditions = []corev1.PodCondition{{
			Type:               corev1.PodScheduled,
			Status:             corev1.ConditionFalse,
			Reason:             corev1.PodReasonSchedulingGated,
			Message:            "Scheduling is blocked due to non-empty scheduling gates",
			LastTransitionTime: metav1.Now().Rfc3339Copy(),
		}}
	}
}

func preparePodStatus(pod, old *corev1.Pod) {
	pod.Spec = *old.Spec.DeepCopy()
	// A node reports status, and must not be able to hand the pod to another owner with it.
	pod.OwnerReferences = nil
	for _, owner := range old.OwnerReferences {
		pod.OwnerReferences = append(pod.OwnerReferences, *owner.DeepCopy())
	}
	if pod.Status.QOSClass == "" {
		pod.Status.QOSClass = old.Status.QOSClass
	}
}

func podGracePeriod(obj Object, requested *int64) int64 {
	pod := as[*corev1.Pod](obj)
	if pod.Spec.NodeName == "" || podFinished(pod) {
		return 0
	}
	seconds := ptr.Deref(requested, ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, 0))
	if seconds < 0 {
		return 1
	}
	return seconds
}

func podFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}
