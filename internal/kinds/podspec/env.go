package podspec

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"mini/internal/kinds/check"
)

const onlyOneField = "may not have more than one field specified at a time"

func (v *validator) env(path *field.Path, vars []corev1.EnvVar) {
	for i, env := range vars {
		v.Required(path.Index(i).Child("name"), env.Name, validation.IsRelaxedEnvVarName)
		if env.ValueFrom != nil {
			v.valueFrom(path.Index(i).Child("valueFrom"), env.ValueFrom, env.Value != "")
		}
	}
}

func (v *validator) valueFrom(path *field.Path, from *corev1.EnvVarSource, hasValue bool) {
	sources := 0
	if from.FieldRef != nil {
		sources++
		v.fieldRef(path.Child("fieldRef"), from.FieldRef, "metadata.name", "metadata.namespace", "metadata.uid",
			"spec.nodeName", "spec.serviceAccountName", "status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs")
	}
	if from.ResourceFieldRef != nil {
		sources++
		v.resourceFieldRef(path.Child("resourceFieldRef"), from.ResourceFieldRef)
	}
	if ref := from.ConfigMapKeyRef; ref != nil {
		sources++
		v.keyRef(path.Child("configMapKeyRef"), ref.Name, ref.Key)
	}
	if ref := from.SecretKeyRef; ref != nil {
		sources++
		v.keyRef(path.Child("secretKeyRef"), ref.Name, ref.Key)
	}
	if from.FileKeyRef != nil {
		sources++
		v.fileKeyRef(path.Child("fileKeyRef"), from.FileKeyRef)
	}
	switch {
	case sources == 0:
		v.Invalid(path, "", "must specify one of: `fieldRef`, `resourceFieldRef`, `configMapKeyRef`, `secretKeyRef` or `fileKeyRef`")
	case hasValue:
		v.Invalid(path, "", "may not be specified when `value` is not empty")
	case sources > 1:
		v.Invalid(path, "", onlyOneField)
	}
}

func (v *validator) keyRef(path *field.Path, name, key string) {
	v.Format(path.Child("name"), name, check.DNSSubdomain)
	v.Required(path.Child("key"), key, validation.IsConfigMapKey)
}

func (v *validator) fileKeyRef(path *field.Path, ref *corev1.FileKeySelector) {
	v.Required(path.Child("key"), ref.Key, validation.IsRelaxedEnvVarName)
	v.Required(path.Child("path"), ref.Path, check.NoBacksteps)
	at := path.Child("volumeName")
	v.Required(at, ref.VolumeName, check.DNSLabel)
	switch volume := v.volumes[ref.VolumeName]; {
	case volume == nil:
		v.Add(field.NotFound(at, ref.VolumeName))
	case volume.EmptyDir == nil:
		v.Invalid(at, ref.VolumeName, "referenced volume must be of type emptyDir")
	}
}

// fieldRef admits the given fields of the pod, and any single label or annotation.
func (v *validator) fieldRef(path *field.Path, ref *corev1.ObjectFieldSelector, allowed ...string) {
	at := path.Child("fieldPath")
	name, key, opened := strings.Cut(ref.FieldPath, "['")
	key, closed := strings.CutSuffix(key, "']")
	switch {
	case ref.FieldPath == "":
		v.Missing(at, "")
	case ref.APIVersion != "v1":
		v.Invalid(at, ref.FieldPath, "unsupported pod version: "+ref.APIVersion)
	case opened && closed && name == "metadata.labels":
		v.Format(path, key, check.LabelKey)
	case opened && closed && name == "metadata.annotations":
		v.Invalid(path, key, check.LabelKey(strings.ToLower(key))...)
	case opened && closed:
		v.Invalid(at, ref.FieldPath, "field label does not support subscript: "+ref.FieldPath)
	case slices.Contains(allowed, ref.FieldPath):
	case isPodField(ref.FieldPath):
		v.Add(field.NotSupported(at, ref.FieldPath, allowed))
	default:
		v.Invalid(at, ref.FieldPath, "field label not supported: "+ref.FieldPath)
	}
}

// isPodField tells a field that is merely out of place from one that is unknown.
func isPodField(name string) bool {
	switch name {
	case "metadata.annotations", "metadata.labels", "spec.nodeName", "spec.restartPolicy", "spec.serviceAccountName",
		"spec.schedulerName", "status.phase", "status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs":
		return true
	}
	return false
}

func (v *validator) resourceFieldRef(path *field.Path, ref *corev1.ResourceFieldSelector) {
	list, name, _ := strings.Cut(ref.Resource, ".")
	if (list != "limits" && list != "requests") || !isStandardResource(corev1.ResourceName(name)) {
		check.RequiredOneOf(v.Faults, path.Child("resource"), ref.Resource, "limits.cpu", "limits.ephemeral-storage",
			"limits.memory", "requests.cpu", "requests.ephemeral-storage", "requests.memory")
		return
	}
	divisors := []string{"1", "1k", "1M", "1G", "1T", "1P", "1E", "1Ki", "1Mi", "1Gi", "1Ti", "1Pi", "1Ei"}
	if name == string(corev1.ResourceCPU) {
		divisors = []string{"1m", "1"}
	}
	if divisor := ref.Divisor.DeepCopy(); !divisor.IsZero() && !slices.Contains(divisors, divisor.String()) {
		v.Invalid(path.Child("divisor"), ref.Resource, fmt.Sprintf("the divisor of %s must be one of %s", name, strings.Join(divisors, ", ")))
	}
}

func (v *validator) envFrom(path *field.Path, sources []corev1.EnvFromSource) {
	// Kubernetes lets a trailing dash pass here, and so must whatever runs its manifests.
	lenientName := func(name string) []string { return apivalidation.NameIsDNSSubdomain(name, true) }
	for i, source := range sources {
		at := path.Index(i)
		v.Optional(at.Child("prefix"), source.Prefix, validation.IsRelaxedEnvVarName)
		if source.ConfigMapRef != nil {
			v.Required(at.Child("configMapRef", "name"), source.ConfigMapRef.Name, lenientName)
		}
		if source.SecretRef != nil {
			v.Required(at.Child("secretRef", "name"), source.SecretRef.Name, lenientName)
		}
		switch {
		case source.ConfigMapRef == nil && source.SecretRef == nil:
			v.Invalid(path, "", "must specify one of: `configMapRef` or `secretRef`")
		case source.ConfigMapRef != nil && source.SecretRef != nil:
			v.Invalid(path, "", onlyOneField)
		}
	}
}
