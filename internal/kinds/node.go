package kinds

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/kinds/podspec"
)

// Node describes core/v1 Node.
func Node() *Kind {
	return &Kind{
		GVK:          corev1.SchemeGroupVersion.WithKind("Node"),
		Resource:     "nodes",
		Singular:     "node",
		ShortNames:   []string{"no"},
		New:          func() Object { return &corev1.Node{} },
		Resident:     true,
		Volatile:     comparing(onlyHeartbeats),
		ValidateName: apivalidation.NameIsDNSSubdomain,
		Default:      changing(defaultNode),
		Prepare:      preparing(prepareNode),
		Parts: map[string]Part{"status": {
			Prepare: preparing(func(node, old *corev1.Node) { node.Spec = *old.Spec.DeepCopy() }),
		}},
		Fields: map[string]func(Object) string{
			"spec.unschedulable": reading(func(n *corev1.Node) string { return strconv.FormatBool(n.Spec.Unschedulable) }),
		},
	}
}

func defaultNode(node *corev1.Node) {
	// The single field wins a disagreement, because older clients know only that one.
	spec := &node.Spec
	switch {
	case spec.PodCIDR == "" && len(spec.PodCIDRs) > 0:
		spec.PodCIDR = spec.PodCIDRs[0]
	case spec.PodCIDR != "" && (len(spec.PodCIDRs) == 0 || spec.PodCIDRs[0] != spec.PodCIDR):
		spec.PodCIDRs = []string{spec.PodCIDR}
	}
	if node.Status.Allocatable == nil {
		node.Status.Allocatable = node.Status.Capacity.DeepCopy()
	}
	podspec.RoundUp(node.Status.Capacity)
	podspec.RoundUp(node.Status.Allocatable)
}

func prepareNode(node, old *corev1.Node) {
	if old != nil {
		node.Status = *old.Status.DeepCopy()
	}
}

func onlyHeartbeats(node, old *corev1.Node) bool {
	if node == nil || old == nil || len(node.Status.Conditions) != len(old.Status.Conditions) {
		return false
	}
	status := node.Status
	status.Conditions = slices.Clone(status.Conditions)
	for i := range status.Conditions {
		status.Conditions[i].LastHeartbeatTime = old.Status.Conditions[i].LastHeartbeatTime
	}
	return sameMetadata(node.ObjectMeta, old.ObjectMeta) &&
		equality.Semantic.DeepEqual(&node.Spec, &old.Spec) &&
		equality.Semantic.DeepEqual(&status, &old.Status)
}

// sameMetadata ignores the bookkeeping that every write changes.
func sameMetadata(a, b metav1.ObjectMeta) bool {
	a.ResourceVersion, b.ResourceVersion = "", ""
	a.ManagedFields, b.ManagedFields = nil, nil
	return equality.Semantic.DeepEqual(&a, &b)
}
