package namespace

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// setConditions says what holds a deleted namespace back, with the types, reasons and messages
// that scripts written for Kubernetes look for.
func setConditions(status *corev1.NamespaceStatus, left []item, failed error, now metav1.Time) {
	resources, finalizers := map[string]int{}, map[string]int{}
	for _, i := range left {
		resources[i.kind.Resource.Resource+"."+i.kind.Resource.Group]++
		for _, name := range i.GetFinalizers() {
			finalizers[name]++
		}
	}
	set := func(kind corev1.NamespaceConditionType, state corev1.ConditionStatus, reason, message string) {
		c := corev1.NamespaceCondition{Type: kind, Status: state, Reason: reason, Message: message, LastTransitionTime: now}
		i := slices.IndexFunc(status.Conditions, func(c corev1.NamespaceCondition) bool { return c.Type == kind })
		if i < 0 {
			status.Conditions = append(status.Conditions, c)
			return
		}
		if status.Conditions[i].Status == state {
			c.LastTransitionTime = status.Conditions[i].LastTransitionTime
		}
		status.Conditions[i] = c
	}

	set(corev1.NamespaceDeletionDiscoveryFailure, corev1.ConditionFalse, "ResourcesDiscovered", "All resources successfully discovered")
	set(corev1.NamespaceDeletionGVParsingFailure, corev1.ConditionFalse, "ParsedGroupVersions", "All legacy kube types successfully parsed")
	if failed == nil {
		set(corev1.NamespaceDeletionContentFailure, corev1.ConditionFalse, "ContentDeleted", "All content successfully deleted, may be waiting on finalization")
	} else {
		set(corev1.NamespaceDeletionContentFailure, corev1.ConditionTrue, "ContentDeletionFailed",
			fmt.Sprintf("Failed to delete all resource types, %d remaining: %v", len(resources), failed))
	}
	if len(resources) == 0 {
		set(corev1.NamespaceContentRemaining, corev1.ConditionFalse, "ContentRemoved", "All content successfully removed")
	} else {
		set(corev1.NamespaceContentRemaining, corev1.ConditionTrue, "SomeResourcesRemain", "Some resources are remaining: "+tally(resources, "has"))
	}
	if len(finalizers) == 0 {
		set(corev1.NamespaceFinalizersRemaining, corev1.ConditionFalse, "ContentHasNoFinalizers", "All content-preserving finalizers finished")
	} else {
		set(corev1.NamespaceFinalizersRemaining, corev1.ConditionTrue, "SomeFinalizersRemain", "Some content in the namespace has finalizers remaining: "+tally(finalizers, "in"))
	}
}

func tally(counts map[string]int, word string) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s %s %d resource instances", name, word, counts[name]))
	}
	return strings.Join(parts, ", ")
}
