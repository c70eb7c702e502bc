package kinds

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
)

// Event describes core/v1 Event.
func Event() *Kind {
	return &Kind{
		GVK:            corev1.SchemeGroupVersion.WithKind("Event"),
		Resource:       "events",
		Singular:       "event",
		ShortNames:     []string{"ev"},
		Namespaced:     true,
		New:            func() Object { return &corev1.Event{} },
		Volatile:       func(_, _ Object) bool { return true },
		CreateOnUpdate: true,
		ValidateName:   validateEventName,
		Fields:         eventFields(),
		IndexedFields:  []string{"involvedObject.uid"},
	}
}

// validateEventName is lax because an event is named after its subject, which may be a role
// such as "system:node".
func validateEventName(name string, prefix bool) []string {
	if prefix {
		return content.IsPathSegmentPrefix(name)
	}
	return content.IsPathSegmentName(name)
}

func eventFields() map[string]func(Object) string {
	return map[string]func(Object) string{
		"involvedObject.kind":            reading(func(e *corev1.Event) string { return e.InvolvedObject.Kind }),
		"involvedObject.namespace":       reading(func(e *corev1.Event) string { return e.InvolvedObject.Namespace }),
		"involvedObject.name":            reading(func(e *corev1.Event) string { return e.InvolvedObject.Name }),
		"involvedObject.uid":             reading(func(e *corev1.Event) string { return string(e.InvolvedObject.UID) }),
		"involvedObject.apiVersion":      reading(func(e *corev1.Event) string { return e.InvolvedObject.APIVersion }),
		"involvedObject.resourceVersion": reading(func(e *corev1.Event) string { return e.InvolvedObject.ResourceVersion }),
		"involvedObject.fieldPath":       reading(func(e *corev1.Event) string { return e.InvolvedObject.FieldPath }),
		"reason":                         reading(func(e *corev1.Event) string { return e.Reason }),
		"reportingComponent":             reading(func(e *corev1.Event) string { return e.ReportingController }),
		"source":                         reading(eventComponent),
		"type":                           reading(func(e *corev1.Event) string { return e.Type }),
	}
}

func eventComponent(event *corev1.Event) string {
	return cmp.Or(event.Source.Component, event.ReportingController)
}
