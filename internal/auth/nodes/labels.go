package nodes

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// CheckLabel refuses the key of a label that a node may not give itself. Administrators steer
// pods by such labels, and a node that could set them could draw those pods and their Secrets.
func CheckLabel(key string) error {
	switch key {
	case corev1.LabelHostname, corev1.LabelOSStable, corev1.LabelArchStable, "beta.kubernetes.io/os", "beta.kubernetes.io/arch",
		corev1.LabelInstanceType, corev1.LabelTopologyZone, corev1.LabelTopologyRegion,
		corev1.LabelFailureDomainBetaZone, corev1.LabelFailureDomainBetaRegion:
		return nil
	}
	domain, _, hasDomain := strings.Cut(key, "/")
	within := func(parent string) bool {
		return hasDomain && (domain == parent || strings.HasSuffix(domain, "."+parent))
	}
	if !within("kubernetes.io") && !within("k8s.io") || within("node.kubernetes.io") || within("kubelet.kubernetes.io") {
		return nil
	}
	return fmt.Errorf("a node may not set its own label %q: an administrator can, with kubectl label node", key)
}
