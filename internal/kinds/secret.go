package kinds

import (
	"bytes"
	"encoding/json"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"mini/internal/kinds/check"
)

// Secret describes core/v1 Secret.
func Secret() *Kind {
	return &Kind{
		GVK:                 corev1.SchemeGroupVersion.WithKind("Secret"),
		Resource:            "secrets",
		Singular:            "secret",
		IndexedFields:       []string{"type"},
		Confidential:        true,
		Namespaced:          true,
		New:                 func() Object { return &corev1.Secret{} },
		QualifiedFinalizers: true,
		ValidateName:        apivalidation.NameIsDNSSubdomain,
		Default:             changing(defaultSecret),
		Validate:            validating(validateSecret),
		Fields: map[string]func(Object) string{
			"type": reading(func(s *corev1.Secret) string { return string(s.Type) }),
		},
		Columns: columns(nameColumn(), column("Type", "What the secret holds."), column("Data", "The number of keys."), ageColumn()),
		Row: showing(func(s *corev1.Secret, now time.Time) []any {
			return []any{s.Name, string(s.Type), int64(len(s.Data)), since(s.CreationTimestamp.Time, now)}
		}),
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

func validateSecret(f *check.Faults, secret, old *corev1.Secret) {
	data := field.NewPath("data")
	if old != nil {
		f.Immutable(field.NewPath("type"), secret.Type, old.Type)
	}
	if old != nil && ptr.Deref(old.Immutable, false) {
		if !ptr.Deref(secret.Immutable, false) {
			f.Forbid(field.NewPath("immutable"), frozen)
		}
		if !maps.EqualFunc(secret.Data, old.Data, bytes.Equal) {
			f.Forbid(data, frozen)
		}
	}
	if validateKeys(f, data, secret.Data) > corev1.MaxSecretSize {
		f.Add(field.TooLong(data, "", corev1.MaxSecretSize))
	}
	validateSecretContent(f, data, secret)
}

func validateSecretContent(f *check.Faults, data *field.Path, secret *corev1.Secret) {
	has := func(key string) bool {
		_, ok := secret.Data[key]
		return ok
	}
	need := func(keys ...string) {
		for _, key := range keys {
			if !has(key) {
				f.Missing(data.Key(key), "")
			}
		}
	}
	needJSON := func(key string) {
		need(key)
		// The parser's message is withheld too, as it quotes from the secret.
		if has(key) && json.Unmarshal(secret.Data[key], &map[string]json.RawMessage{}) != nil {
			f.Invalid(data.Key(key), "<secret contents redacted>", "must be a JSON object")
		}
	}
	switch secret.Type {
	case corev1.SecretTypeServiceAccountToken:
		f.Required(field.NewPath("metadata", "annotations").Key(corev1.ServiceAccountNameKey), secret.Annotations[corev1.ServiceAccountNameKey])
	case corev1.SecretTypeDockercfg:
		needJSON(corev1.DockerConfigKey)
	case corev1.SecretTypeDockerConfigJson:
		needJSON(corev1.DockerConfigJsonKey)
	case corev1.SecretTypeBasicAuth:
		if !has(corev1.BasicAuthUsernameKey) && !has(corev1.BasicAuthPasswordKey) {
			need(corev1.BasicAuthUsernameKey, corev1.BasicAuthPasswordKey)
		}
	case corev1.SecretTypeSSHAuth:
		if len(secret.Data[corev1.SSHAuthPrivateKey]) == 0 {
			f.Missing(data.Key(corev1.SSHAuthPrivateKey), "")
		}
	case corev1.SecretTypeTLS:
		need(corev1.TLSCertKey, corev1.TLSPrivateKeyKey)
	}
}
