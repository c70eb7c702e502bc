package kinds

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Namespace describes core/v1 Namespace.
func Namespace() *Kind {
	return &Kind{
		GVK:          corev1.SchemeGroupVersion.WithKind("Namespace"),
		Resource:     "namespaces",
		Singular:     "namespace",
		ShortNames:   []string{"ns"},
		New:          func() Object { return &corev1.Namespace{} },
		Resident:     true,
		ValidateName: apivalidation.ValidateNamespaceName,
		Default:      changing(defaultNamespace),
		Prepare:      preparing(prepareNamespace),
		Parts: map[string]Part{
			"status": {
				Prepare: preparing(func(ns, old *corev1.Namespace) { ns.Spec = *old.Spec.DeepCopy() }),
			},
			"finalize": {
				Prepare: preparing(func(ns, old *corev1.Namespace) { ns.Status = *old.Status.DeepCopy() }),
			},
		},
		Protected:   protectNamespace,
		MarkDeleted: changing(func(ns *corev1.Namespace) { ns.Status.Phase = corev1.NamespaceTerminating }),
		Held:        reading(func(ns *corev1.Namespace) bool { return len(ns.Spec.Finalizers) > 0 }),
		Fields: map[string]func(Object) string{
			"status.phase": reading(func(ns *corev1.Namespace) string { return string(ns.Status.Phase) }),
		},
	}
}

func defaultNamespace(ns *corev1.Namespace) {
	if ns.Name != "" {
		metav1.SetMetaDataLabel(&ns.ObjectMeta, corev1.LabelMetadataName, ns.Name)
	}
	if ns.Status.Phase == "" {
		ns.Status.Phase = corev1.NamespaceActive
	}
}

func prepareNamespace(ns, old *corev1.Namespace) {
	if old != nil {
		ns.Spec, ns.Status = *old.Spec.DeepCopy(), *old.Status.DeepCopy()
		return
	}
	ns.Status = corev1.NamespaceStatus{Phase: corev1.NamespaceActive}
	if !slices.Contains(ns.Spec.Finalizers, corev1.FinalizerKubernetes) {
		ns.Spec.Finalizers = append(ns.Spec.Finalizers, corev1.FinalizerKubernetes)
	}
}

func protectNamespace(ns Object) string {
	switch ns.GetName() {
	case metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic:
		return "this namespace may not be deleted"
	}
	return ""
}
