package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// checkHostPath makes what the type asks for, and checks what is there. Links are followed.
func checkHostPath(source *corev1.HostPathVolumeSource) error {
	path, kind := source.Path, ptr.Deref(source.Type, corev1.HostPathUnset)
	if !filepath.IsAbs(path) {
		return fmt.Errorf("the hostPath %q is not absolute", path)
	}
	var want fs.FileMode
	var noun string
	switch kind {
	case corev1.HostPathUnset:
	case corev1.HostPathDirectory, corev1.HostPathDirectoryOrCreate:
		want, noun = fs.ModeDir, "directory"
	case corev1.HostPathFile, corev1.HostPathFileOrCreate:
		noun = "file"
	case corev1.HostPathSocket:
		want, noun = fs.ModeSocket, "socket file"
	case corev1.HostPathCharDev:
		want, noun = fs.ModeDevice|fs.ModeCharDevice, "character device"
	case corev1.HostPathBlockDev:
		want, noun = fs.ModeDevice, "block device"
	default:
		return fmt.Errorf("%q is not a type of hostPath", kind)
	}
	info, err := os.Stat(path)
	missing := errors.Is(err, fs.ErrNotExist)
	switch {
	// With no type Kubernetes checks nothing, and then its runtimes make a missing path a folder.
	case missing && (kind == corev1.HostPathDirectoryOrCreate || kind == corev1.HostPathUnset):
		return errors.Join(os.MkdirAll(path, 0o755), os.Chmod(path, 0o755))
	case missing && kind == corev1.HostPathFileOrCreate:
		return createEmpty(path)
	case missing:
		return fmt.Errorf("hostPath type check failed: %s is not a %s: it does not exist", path, noun)
	case err == nil && kind != corev1.HostPathUnset && info.Mode().Type() != want:
		return fmt.Errorf("hostPath type check failed: %s is not a %s", path, noun)
	}
	return err
}

func createEmpty(path string) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, 0o644)
	if err != nil {
		return err
	}
	return errors.Join(file.Chmod(0o644), file.Close())
}
