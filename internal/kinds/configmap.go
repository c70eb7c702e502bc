package kinds

import (
	"bytes"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"mini/internal/kinds/check"
)

// ConfigMap describes core/v1 ConfigMap.
func ConfigMap() *Kind {
	return &Kind{
		GVK:                 corev1.SchemeGroupVersion.WithKind("ConfigMap"),
		Resource:            "configmaps",
		Singular:            "configmap",
		ShortNames:          []string{"cm"},
		Namespaced:          true,
		New:                 func() Object { return &corev1.ConfigMap{} },
		QualifiedFinalizers: true,
		ValidateName:        apivalidation.NameIsDNSSubdomain,
		Validate:            validating(validateConfigMap),
		Columns:             columns(nameColumn(), column("Data", "The number of keys."), ageColumn()),
		Row: showing(func(c *corev1.ConfigMap, now time.Time) []any {
			return []any{c.Name, int64(len(c.Data) + len(c.BinaryData)), since(c.CreationTimestamp.Time, now)}
		}),
	}
}

const frozen = "field is immutable when `immutable` is set"

func validateConfigMap(f *check.Faults, c, old *corev1.ConfigMap) {
	data, binary := field.NewPath("data"), field.NewPath("binaryData")
	if old != nil && ptr.Deref(old.Immutable, false) {
		if !ptr.Deref(c.Immutable, false) {
			f.Forbid(field.NewPath("immutable"), frozen)
		}
		if !maps.Equal(c.Data, old.Data) {
			f.Forbid(data, frozen)
		}
		if !maps.EqualFunc(c.BinaryData, old.BinaryData, bytes.Equal) {
			f.Forbid(binary, frozen)
		}
	}
	if size := validateKeys(f, data, c.Data) + validateKeys(f, binary, c.BinaryData); size > corev1.MaxSecretSize {
		// The limit is on both maps together, so Kubernetes names no field.
		f.Add(field.TooLong(field.NewPath(""), "", corev1.MaxSecretSize))
	}
	for _, key := range slices.Sorted(maps.Keys(c.BinaryData)) {
		if _, ok := c.Data[key]; ok {
			f.Invalid(data.Key(key), key, "duplicate of key present in binaryData")
		}
	}
}

// validateKeys demands keys that can be file names, and gives the total size of the values.
func validateKeys[V string | []byte](f *check.Faults, path *field.Path, data map[string]V) int {
	size := 0
	for _, key := range slices.Sorted(maps.Keys(data)) {
		f.Format(path.Key(key), key, validation.IsConfigMapKey)
		size += len(data[key])
	}
	return size
}
