package volume

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/utils/ptr"
)

// Programs that watch their configuration rely on these names, which are Kubernetes'.
const (
	dataLink    = "..data"
	newDataLink = "..data_tmp"
)

// publish makes dir show files. Each top-level name is a link through ..data to a folder that
// holds one version, so one rename changes them all. The next call finishes an interrupted one.
func publish(dir string, files map[string]file, group *int64) error {
	mode := uint32(0o755)
	if group != nil {
		mode |= unix.S_ISGID
	}
	if err := ensureFolder(dir, mode, int(ptr.Deref(group, 0))); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	version, err := root.Readlink(dataLink)
	if err != nil || !holds(root, version, files) {
		version = time.Now().UTC().Format("..2006_01_02_15_04_05.000000000")
		if err := root.Mkdir(version, 0o755); err != nil {
			return err
		}
		if err := swapIn(root, version, files, mode); err != nil {
			return errors.Join(err, root.RemoveAll(version))
		}
	}
	return relink(root, version, files)
}

func holds(root *os.Root, version string, files map[string]file) bool {
	count := 0
	err := fs.WalkDir(root.FS(), version, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		// An empty file that nobody asked for is a mount point.
		want, wanted := files[strings.TrimPrefix(name, version+"/")]
		info, err := entry.Info()
		if err != nil || !wanted && info.Mode() == mountPointMode && info.Size() == 0 {
			return err
		}
		data, err := root.ReadFile(name)
		if !wanted || info.Mode() != want.mode || !bytes.Equal(data, want.data) {
			return fs.ErrInvalid
		}
		count++
		return err
	})
	return err == nil && count == len(files)
}

func swapIn(root *os.Root, version string, files map[string]file, folderMode uint32) error {
	for name, content := range files {
		name = version + "/" + name
		if err := root.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			return err
		}
		if err := root.WriteFile(name, content.data, 0o600); err != nil {
			return err
		}
		if err := errors.Join(root.Lchown(name, content.user, content.group), root.Chmod(name, content.mode)); err != nil {
			return err
		}
	}
	// Whatever the umask, a container's user must be able to enter the folders.
	err := filepath.WalkDir(filepath.Join(root.Name(), version), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			err = unix.Chmod(path, folderMode)
		}
		return err
	})
	if err != nil {
		return err
	}
	_ = root.Remove(newDataLink) // Left by a crash, if at all.
	if err := root.Symlink(version, newDataLink); err != nil {
		return err
	}
	return root.Rename(newDataLink, dataLink)
}

// relink removes old versions and their links, and adds the new links. It leaves the points
// where other volumes are mounted.
func relink(root *os.Root, version string, files map[string]file) error {
	missing := map[string]bool{}
	for name := range files {
		top, _, _ := strings.Cut(name, "/")
		missing[top] = true
	}
	entries, err := fs.ReadDir(root.FS(), ".")
	if err != nil {
		return err
	}
	var stale []string
	for _, entry := range entries {
		name := entry.Name()
		switch {
		case name == version || name == dataLink:
		case missing[name]:
			delete(missing, name)
		case strings.HasPrefix(name, "..") || entry.Type() == fs.ModeSymlink:
			stale = append(stale, name)
		}
	}
	for name := range missing {
		err = errors.Join(err, root.Symlink(dataLink+"/"+name, name))
	}
	for _, name := range stale {
		err = errors.Join(err, root.RemoveAll(name))
	}
	return err
}
