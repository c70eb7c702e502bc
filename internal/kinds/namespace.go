package kinds

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"mini/internal/kinds/check"
)

// Namespace describes core/v1 Namespace.
func Namespace() *Kind {
	return &Kind{
		GVK:                 corev1.SchemeGroupVersion.WithKind("Namespace"),
		Resource:            "namespaces",
		Singular:            "namespace",
		ShortNames:          []string{"ns"},
		New:                 func() Object { return &corev1.Namespace{} },
		Resident:            true,
		QualifiedFinalizers: true,
		ValidateName:        apivalidation.ValidateNamespaceName,
		Default:             changing(defaultNamespace),
		Prepare:             preparing(prepareNamespace),
		Validate:            validating(validateFinalizers),
		Parts: map[string]Part{
			"status": {
				Prepare:  preparing(func(ns, old *corev1.Namespace) { ns.Spec = *old.Spec.DeepCopy() }),
				Validate: validating(validateNamespaceStatus),
			},
			"finalize": {
				Prepare:  preparing(func(ns, old *corev1.Namespace) { ns.Status = *old.Status.DeepCopy() }),
				Validate: validating(validateFinalizers),
			},
		},
		Protected:   protectNamespace,
		MarkDeleted: changing(func(ns *corev1.Namespace) { ns.Status.Phase = corev1.NamespaceTerminating }),
		Held:        reading(func(ns *corev1.Namespace) bool { return len(ns.Spec.Finalizers) > 0 }),
		Fields: map[string]func(Object) string{
			"status.phase": reading(func(ns *corev1.Namespace) string { return string(ns.Status.Phase) }),
		},
		Columns: columns(nameColumn(), column("Status", "Whether the namespace is in use or being deleted."), ageColumn()),
		Row: showing(func(ns *corev1.Namespace, now time.Time) []any {
			return []any{ns.Name, string(ns.Status.Phase), since(ns.CreationTimestamp.Time, now)}
		}),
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
	ns.Status = corev1.NamespaceStatus{}
	defaultNamespace(ns) // again, as a generated name is known only now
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

func validateFinalizers(f *check.Faults, ns, _ *corev1.Namespace) {
	path := field.NewPath("spec", "finalizers")
	for _, finalizer := range ns.Spec.Finalizers {
		f.Format(path, string(finalizer), check.LabelKey)
		f.Format(path, string(finalizer), check.QualifiedFinalizer)
	}
}

func validateNamespaceStatus(f *check.Faults, ns, _ *corev1.Namespace) {
	path := field.NewPath("status", "Phase") // as Kubernetes spells it
	switch deleted := ns.DeletionTimestamp != nil; {
	case !deleted && ns.Status.Phase != corev1.NamespaceActive:
		f.Invalid(path, ns.Status.Phase, "may only be 'Active' if `deletionTimestamp` is empty")
	case deleted && ns.Status.Phase != corev1.NamespaceTerminating:
		f.Invalid(path, ns.Status.Phase, "may only be 'Terminating' if `deletionTimestamp` is not empty")
	}
}
