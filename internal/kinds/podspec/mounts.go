package podspec

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"mini/internal/kinds/check"
)

func (v *validator) mounts(path *field.Path, c *corev1.Container) {
	deviceNames, devicePaths, mounted := sets.New[string](), sets.New[string](), sets.New[string]()
	for _, device := range c.VolumeDevices {
		deviceNames.Insert(device.Name)
		devicePaths.Insert(device.DevicePath)
	}
	for i, mount := range c.VolumeMounts {
		at := path.Index(i)
		v.volumeName(at.Child("name"), mount.Name)
		v.Required(at.Child("mountPath"), mount.MountPath)
		v.once(at.Child("mountPath"), mount.MountPath, mounted)
		if deviceNames.Has(mount.Name) {
			v.Invalid(at.Child("name"), mount.Name, "must not already exist in volumeDevices")
		}
		if devicePaths.Has(mount.MountPath) {
			v.Invalid(at.Child("mountPath"), mount.MountPath, "must not already exist as a path in volumeDevices")
		}
		if mount.SubPath != "" && mount.SubPathExpr != "" {
			v.Invalid(at.Child("subPathExpr"), mount.SubPathExpr, "subPathExpr and subPath are mutually exclusive")
		}
		options := sets.New[string]()
		for j, name := range mount.BindMountOptions {
			check.OneOf(v.Faults, at.Child("bindMountOptions").Index(j), &name, "nodev", "noexec", "nosuid")
			check.Unique(v.Faults, at.Child("bindMountOptions").Index(j), name, options)
		}
		// Kubernetes reports the remaining faults without the mount's index.
		v.Format(path.Child("subPath"), mount.SubPath, check.Descending)
		v.Format(path.Child("subPathExpr"), mount.SubPathExpr, check.Descending)
		v.mountModes(path, mount, c.SecurityContext != nil && ptr.Deref(c.SecurityContext.Privileged, false))
	}
}

func (v *validator) mountModes(path *field.Path, mount corev1.VolumeMount, privileged bool) {
	propagation := ptr.Deref(mount.MountPropagation, corev1.MountPropagationNone)
	check.OneOf(v.Faults, path.Child("mountPropagation"), &propagation,
		corev1.MountPropagationBidirectional, corev1.MountPropagationHostToContainer, corev1.MountPropagationNone)
	if propagation == corev1.MountPropagationBidirectional && !privileged {
		v.Forbid(path.Child("mountPropagation"), "Bidirectional mount propagation is available only to privileged containers")
	}
	at := path.Child("recursiveReadOnly")
	recursive := ptr.Deref(mount.RecursiveReadOnly, corev1.RecursiveReadOnlyDisabled)
	check.OneOf(v.Faults, at, &recursive, corev1.RecursiveReadOnlyDisabled, corev1.RecursiveReadOnlyEnabled, corev1.RecursiveReadOnlyIfPossible)
	if recursive == corev1.RecursiveReadOnlyEnabled || recursive == corev1.RecursiveReadOnlyIfPossible {
		if !mount.ReadOnly {
			v.Forbid(at, "may only be specified when readOnly is true")
		}
		if propagation != corev1.MountPropagationNone {
			v.Forbid(at, "may only be specified when mountPropagation is None or not specified")
		}
	}
}

func (v *validator) devices(path *field.Path, c *corev1.Container) {
	if len(c.VolumeDevices) == 0 {
		return
	}
	mountNames, mountPaths := sets.New[string](), sets.New[string]()
	for _, mount := range c.VolumeMounts {
		mountNames.Insert(mount.Name)
		mountPaths.Insert(mount.MountPath)
	}
	names, paths := sets.New[string](), sets.New[string]()
	for i, device := range c.VolumeDevices {
		name, where := path.Index(i).Child("name"), path.Index(i).Child("devicePath")
		v.volumeName(name, device.Name)
		v.once(name, device.Name, names)
		if volume := v.volumes[device.Name]; volume != nil && volume.PersistentVolumeClaim == nil && volume.Ephemeral == nil {
			v.Invalid(name, device.Name, "can only use volume source type of PersistentVolumeClaim or Ephemeral for block mode")
		}
		v.Required(where, device.DevicePath, check.NoBacksteps)
		v.once(where, device.DevicePath, paths)
		if mountNames.Has(device.Name) {
			v.Invalid(name, device.Name, "must not already exist in volumeMounts")
		}
		if mountPaths.Has(device.DevicePath) {
			v.Invalid(where, device.DevicePath, "must not already exist as a path in volumeMounts")
		}
	}
}

func (v *validator) volumeName(path *field.Path, name string) {
	v.Required(path, name)
	if v.volumes[name] == nil {
		v.Add(field.NotFound(path, name))
	}
}

// once is check.Unique for the fields where Kubernetes calls a repetition invalid.
func (v *validator) once(path *field.Path, value string, seen sets.Set[string]) {
	if seen.Has(value) {
		v.Invalid(path, value, "must be unique")
	}
	seen.Insert(value)
}
