package kinds

import (
	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
)

// ConfigMap describes core/v1 ConfigMap.
func ConfigMap() *Kind {
	return &Kind{
		GVK:          corev1.SchemeGroupVersion.WithKind("ConfigMap"),
		Resource:     "configmaps",
		Singular:     "configmap",
		ShortNames:   []string{"cm"},
		Namespaced:   true,
		New:          func() Object { return &corev1.ConfigMap{} },
		ValidateName: apivalidation.NameIsDNSSubdomain,
	}
}
