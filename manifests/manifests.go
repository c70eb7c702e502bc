// Package manifests holds the objects that are built into the binary.
package manifests

import (
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

//go:embed rbac/*.yaml
var files embed.FS

// RBAC gives the default roles and bindings. They are parsed at each call, and kept nowhere.
func RBAC() ([]metav1.Object, error) {
	paths, err := fs.Glob(files, "rbac/*.yaml")
	if err != nil {
		return nil, err
	}
	var objects []metav1.Object
	for _, path := range paths {
		content, err := files.ReadFile(path)
		if err != nil {
			return nil, err
		}
		for document := range strings.SplitSeq(string(content), "\n---\n") {
			obj, err := decode(document)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
			objects = append(objects, obj)
		}
	}
	return objects, nil
}

func decode(document string) (metav1.Object, error) {
	data, err := yaml.YAMLToJSONStrict([]byte(document))
	if err != nil {
		return nil, err
	}
	var head metav1.TypeMeta
	if err := json.Unmarshal(data, &head); err != nil {
		return nil, err
	}
	var obj metav1.Object
	switch head.Kind {
	case "Role":
		obj = &rbacv1.Role{}
	case "ClusterRole":
		obj = &rbacv1.ClusterRole{}
	case "RoleBinding":
		obj = &rbacv1.RoleBinding{}
	case "ClusterRoleBinding":
		obj = &rbacv1.ClusterRoleBinding{}
	default:
		return nil, fmt.Errorf("%q is no kind of role or binding", head.Kind)
	}
	decoder := json.NewDecoder(strings.NewReader(string(data)))
	decoder.DisallowUnknownFields()
	return obj, decoder.Decode(obj)
}
