package volume

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
)

// file is one file of a volume whose content comes from the API.
type file struct {
	data        []byte
	mode        fs.FileMode
	user, group int
}

func isRendered(volume *corev1.Volume) bool {
	return volume.ConfigMap != nil || volume.Secret != nil || volume.DownwardAPI != nil || volume.Projected != nil
}

// asProjected states a rendered volume as a projected one, which can express them all.
func asProjected(volume *corev1.Volume) *corev1.ProjectedVolumeSource {
	one := func(mode *int32, user *int64, source corev1.VolumeProjection) *corev1.ProjectedVolumeSource {
		return &corev1.ProjectedVolumeSource{DefaultMode: mode, DefaultUser: user, Sources: []corev1.VolumeProjection{source}}
	}
	if v := volume.ConfigMap; v != nil {
		return one(v.DefaultMode, v.DefaultUser, corev1.VolumeProjection{ConfigMap: &corev1.ConfigMapProjection{
			LocalObjectReference: v.LocalObjectReference, Items: v.Items, Optional: v.Optional,
		}})
	}
	if v := volume.Secret; v != nil {
		return one(v.DefaultMode, v.DefaultUser, corev1.VolumeProjection{Secret: &corev1.SecretProjection{
			LocalObjectReference: corev1.LocalObjectReference{Name: v.SecretName}, Items: v.Items, Optional: v.Optional,
		}})
	}
	if v := volume.DownwardAPI; v != nil {
		return one(v.DefaultMode, v.DefaultUser, corev1.VolumeProjection{DownwardAPI: &corev1.DownwardAPIProjection{Items: v.Items}})
	}
	return volume.Projected
}

type renderer struct {
	pod     *corev1.Pod
	volume  *corev1.ProjectedVolumeSource
	sources Sources
	files   map[string]file
}

// render returns a volume's files by path. Where two sources give one path, the later wins.
func render(ctx context.Context, pod *corev1.Pod, volume *corev1.ProjectedVolumeSource, sources Sources) (map[string]file, error) {
	r := renderer{pod, volume, sources, map[string]file{}}
	for _, source := range volume.Sources {
		var err error
		switch {
		case source.ConfigMap != nil:
			err = r.addConfigMap(ctx, source.ConfigMap)
		case source.Secret != nil:
			err = r.addSecret(ctx, source.Secret)
		case source.DownwardAPI != nil:
			err = r.addDownward(source.DownwardAPI.Items)
		case source.ServiceAccountToken != nil:
			err = r.addToken(ctx, source.ServiceAccountToken)
		case source != corev1.VolumeProjection{}:
			err = fmt.Errorf("the projected source %s is not supported", fieldsSet(source))
		}
		if err != nil {
			return nil, err
		}
	}
	return r.files, nil
}

func (r *renderer) add(name string, data []byte, mode *int32, user *int64) error {
	if name == "" || path.IsAbs(name) || slices.Contains(strings.Split(name, "/"), "..") ||
		path.Clean(name) == "." || strings.HasPrefix(path.Clean(name), "..") {
		return fmt.Errorf("the path %q must be relative, and must not contain or start with '..'", name)
	}
	added := file{
		data: data,
		mode: fs.FileMode(ptr.Deref(cmp.Or(mode, r.volume.DefaultMode), 0o644)).Perm(),
		user: int(ptr.Deref(cmp.Or(user, r.volume.DefaultUser), 0)),
	}
	if group := fsGroup(r.pod); group != nil {
		added.group, added.mode = int(*group), added.mode|0o440
	}
	r.files[path.Clean(name)] = added
	return nil
}

func (r *renderer) addConfigMap(ctx context.Context, source *corev1.ConfigMapProjection) error {
	configMap, err := r.sources.ConfigMap(ctx, r.pod.Namespace, source.Name)
	data := map[string][]byte{}
	if err == nil {
		maps.Copy(data, configMap.BinaryData)
		for key, value := range configMap.Data {
			data[key] = []byte(value)
		}
	}
	return r.addKeys(fmt.Sprintf("configmap %q", source.Name), data, err, source.Items, ptr.Deref(source.Optional, false))
}

func (r *renderer) addSecret(ctx context.Context, source *corev1.SecretProjection) error {
	secret, err := r.sources.Secret(ctx, r.pod.Namespace, source.Name)
	var data map[string][]byte
	if err == nil {
		data = secret.Data
	}
	return r.addKeys(fmt.Sprintf("secret %q", source.Name), data, err, source.Items, ptr.Deref(source.Optional, false))
}

// addKeys empties an optional source only if it is known to be absent, not if it is out of reach.
func (r *renderer) addKeys(object string, data map[string][]byte, readErr error, items []corev1.KeyToPath, optional bool) error {
	switch {
	case apierrors.IsNotFound(readErr) && optional:
		return nil
	case apierrors.IsNotFound(readErr):
		return fmt.Errorf("%s not found", object)
	case readErr != nil:
		return fmt.Errorf("read %s: %w", object, readErr)
	}
	if len(items) == 0 {
		items = nil
		for key := range data {
			items = append(items, corev1.KeyToPath{Key: key, Path: key})
		}
	}
	for _, item := range items {
		if value, found := data[item.Key]; found {
			if err := r.add(item.Path, value, item.Mode, item.User); err != nil {
				return err
			}
		} else if !optional {
			return fmt.Errorf("%s has no key %q", object, item.Key)
		}
	}
	return nil
}

func (r *renderer) addDownward(items []corev1.DownwardAPIVolumeFile) error {
	for _, item := range items {
		var value string
		var err error
		if item.FieldRef != nil {
			value, err = FieldValue(r.pod, item.FieldRef.FieldPath)
		} else if item.ResourceFieldRef != nil {
			value, err = ResourceValue(r.pod, "", item.ResourceFieldRef, r.sources.Allocatable())
		}
		if err == nil {
			err = r.add(item.Path, []byte(value), item.Mode, item.User)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// addToken keeps the token from other users wherever it is known who must read it.
func (r *renderer) addToken(ctx context.Context, source *corev1.ServiceAccountTokenProjection) error {
	token, err := r.sources.Token(ctx, r.pod, source)
	if err != nil {
		return fmt.Errorf("get a service account token: %w", err)
	}
	var mode *int32
	user := cmp.Or(source.User, r.volume.DefaultUser, soleUser(r.pod))
	if user != nil || fsGroup(r.pod) != nil {
		mode = ptr.To[int32](0o600)
	}
	return r.add(source.Path, []byte(token), mode, user)
}

// soleUser is the runAsUser that all the pod's containers share, if there is one. Ephemeral
// containers do not count, or adding one would take the token from the others.
func soleUser(pod *corev1.Pod) *int64 {
	var sole *int64
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		var user *int64
		if container.SecurityContext != nil {
			user = container.SecurityContext.RunAsUser
		}
		if user == nil && pod.Spec.SecurityContext != nil {
			user = pod.Spec.SecurityContext.RunAsUser
		}
		if user == nil || sole != nil && *sole != *user {
			return nil
		}
		sole = user
	}
	return sole
}
