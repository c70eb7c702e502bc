package kinds

import (
	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
)

// Secret describes core/v1 Secret.
func Secret() *Kind {
	return &Kind{
		GVK:          corev1.SchemeGroupVersion.WithKind("Secret"),
		Resource:     "secrets",
		Singular:     "secret",
		Namespaced:   true,
		New:          func() Object { return &corev1.Secret{} },
		ValidateName: apivalidation.NameIsDNSSubdomain,
		Default:      changing(defaultSecret),
		Fields: map[string]func(Object) string{
			"type": reading(func(s *corev1.Secret) string { return string(s.Type) }),
		},
	}
}

func defaultSecret(secret *corev1.Secret) {
	if secret.Type == "" {
		secret.Type = corev1.SecretTypeOpaque
	}
	if len(secret.StringData) > 0 && secret.Data == nil {
		secret.Data = make(map[string][]byte, len(secret.StringData))
	}
	for key, value := range secret.StringData {
		secret.Data[key] = []byte(value)
	}
	secret.StringData = nil
}
