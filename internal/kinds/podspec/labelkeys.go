package podspec

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ResolveLabelKeys writes a new pod's own values of matchLabelKeys and mismatchLabelKeys into
// the selectors beside them, so that relabelling the pod later does not change its placement.
func ResolveLabelKeys(spec *corev1.PodSpec, labels map[string]string) {
	narrow := func(selector *metav1.LabelSelector, keys []string, operator metav1.LabelSelectorOperator) {
		for _, key := range keys {
			if value, ok := labels[key]; ok && selector != nil {
				selector.MatchExpressions = append(selector.MatchExpressions,
					metav1.LabelSelectorRequirement{Key: key, Operator: operator, Values: []string{value}})
			}
		}
	}
	resolve := func(term corev1.PodAffinityTerm) {
		narrow(term.LabelSelector, term.MatchLabelKeys, metav1.LabelSelectorOpIn)
		narrow(term.LabelSelector, term.MismatchLabelKeys, metav1.LabelSelectorOpNotIn)
	}
	both := podAffinities(spec)
	for _, affinity := range []*corev1.PodAffinity{both.PodAffinity, (*corev1.PodAffinity)(both.PodAntiAffinity)} {
		if affinity == nil {
			continue
		}
		for _, term := range affinity.RequiredDuringSchedulingIgnoredDuringExecution {
			resolve(term)
		}
		for _, term := range affinity.PreferredDuringSchedulingIgnoredDuringExecution {
			resolve(term.PodAffinityTerm)
		}
	}
	for _, constraint := range spec.TopologySpreadConstraints {
		narrow(constraint.LabelSelector, constraint.MatchLabelKeys, metav1.LabelSelectorOpIn)
	}
}
