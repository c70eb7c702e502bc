package podspec

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"mini/internal/kinds/check"
)

const (
	appArmorAnnotation         = "container.apparmor.security.beta.kubernetes.io/"
	podSeccompAnnotation       = "seccomp.security.alpha.kubernetes.io/pod"
	containerSeccompAnnotation = "container.seccomp.security.alpha.kubernetes.io/"
)

// AdoptAppArmorAnnotations turns a new pod's AppArmor annotations into the fields that replaced
// them, so that the node has one place to look.
func AdoptAppArmorAnnotations(spec *corev1.PodSpec, annotations map[string]string) {
	if spec.OS != nil && spec.OS.Name == corev1.Windows {
		return
	}
	for c := range lasting(spec) {
		value := annotations[appArmorAnnotation+c.Name]
		var profile corev1.AppArmorProfile
		switch local, isLocal := strings.CutPrefix(value, "localhost/"); {
		case value == "unconfined":
			profile.Type = corev1.AppArmorProfileTypeUnconfined
		case value == "runtime/default":
			profile.Type = corev1.AppArmorProfileTypeRuntimeDefault
		case isLocal && local != "":
			profile = corev1.AppArmorProfile{Type: corev1.AppArmorProfileTypeLocalhost, LocalhostProfile: &local}
		default:
			continue
		}
		fillPointer(&c.SecurityContext, corev1.SecurityContext{})
		fillPointer(&c.SecurityContext.AppArmorProfile, profile)
	}
}

// ValidateAnnotationsUpdate checks a change to a pod's annotations. Those that took effect at
// its start stay as they are.
func ValidateAnnotationsUpdate(f *check.Faults, path *field.Path, annotations, old map[string]string, spec *corev1.PodSpec) {
	if maps.Equal(annotations, old) {
		return
	}
	ValidateAnnotations(f, path, annotations, spec)
	for _, key := range sets.List(sets.KeySet(annotations).Union(sets.KeySet(old))) {
		value, has := annotations[key]
		was, had := old[key]
		if (key == corev1.MirrorPodAnnotationKey || strings.HasPrefix(key, appArmorAnnotation)) && (has != had || value != was) {
			f.Forbid(path.Key(key), "may not be added, changed or removed")
		}
	}
}

// ValidateAnnotations checks the annotations that have a meaning on a pod.
func ValidateAnnotations(f *check.Faults, path *field.Path, annotations map[string]string, spec *corev1.PodSpec) {
	if len(annotations) == 0 {
		return
	}
	containers := sets.New[string]()
	for c := range lasting(spec) {
		containers.Insert(c.Name)
	}
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		value := annotations[key]
		local, isLocal := strings.CutPrefix(value, "localhost/")
		known := isLocal || value == "runtime/default" || value == "unconfined"
		switch {
		case key == corev1.PodDeletionCost:
			// Only the plain spelling, without a plus sign or leading zeros.
			if _, err := strconv.ParseInt(value, 10, 32); err != nil || value[0] == '+' || (value[0] == '0' && value != "0") {
				f.Invalid(path.Key(key), value, "must be a 32bit integer")
			}
		case key == corev1.MirrorPodAnnotationKey && spec.NodeName == "":
			f.Invalid(path.Key(key), value, "must set spec.nodeName if mirror pod annotation is set")
		case key == podSeccompAnnotation || strings.HasPrefix(key, containerSeccompAnnotation):
			if isLocal {
				f.Format(path.Child(key), local, check.Descending)
			} else if !known && value != "docker/default" {
				f.Invalid(path.Child(key), value, "must be a valid seccomp profile")
			}
		case strings.HasPrefix(key, appArmorAnnotation):
			if name := strings.TrimPrefix(key, appArmorAnnotation); !containers.Has(name) {
				f.Invalid(path.Key(key), name, "container not found")
			}
			if !known && value != "" {
				f.Invalid(path.Key(key), value, "invalid AppArmor profile name")
			}
		}
	}
}
