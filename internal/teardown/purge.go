package teardown

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/moby/sys/mountinfo"

	"mini/internal/datadir"
	"mini/internal/node/runtime"
)

// ownEntries are what mini makes in a data directory, which may be a folder with other uses too.
// The lock is last, so that a purge that was cut short still finds a data directory.
func ownEntries() []string {
	return []string{"storage", "bin/keeper-*", "bin/kubectl-*", "bin/.k*.tmp", "control", "agent", "server", "lock"}
}

// checkDataDir refuses a folder in which mini has never run.
func checkDataDir(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(entries) == 0 {
		return nil
	} else if err != nil {
		return err
	}
	marked := slices.ContainsFunc([]string{datadir.StoreFile, datadir.AuthorityFile, "agent/image-store", "agent/tls"},
		func(mark string) bool { return exists(filepath.Join(dir, mark)) })
	foreign := slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return !slices.Contains(ownEntries(), entry.Name()) })
	if lock, err := os.Lstat(filepath.Join(dir, "lock")); err == nil && lock.Mode().IsRegular() && (marked || !foreign) {
		return nil
	}
	return fmt.Errorf("mini has never run in %s, so nothing was changed: name the data directory with --data-dir, or leave out --purge", dir)
}

func (n *node) purgeData() error {
	if !exists(n.dataDir) {
		return nil
	}
	if err := runtime.RemovePublishedLogs(n.dataDir); err != nil {
		return err
	}
	for _, pattern := range ownEntries() {
		// Through a file system, so that the directory's own name is no pattern.
		names, _ := fs.Glob(os.DirFS(n.dataDir), pattern)
		for _, name := range names {
			path := filepath.Join(n.dataDir, name)
			if parent := filepath.Dir(path); parent != n.dataDir && !isPlainFolder(parent) {
				continue
			}
			if err := n.purge(path); err != nil {
				return err
			}
		}
	}
	_ = syscall.Rmdir(filepath.Join(n.dataDir, "bin"))
	if syscall.Rmdir(n.dataDir) == nil {
		n.say("Deleted %s.", n.dataDir)
	} else {
		n.say("Deleted mini's data in %s. The folder stays: it is a mount point, or holds something else.", n.dataDir)
	}
	return nil
}

func isPlainFolder(path string) bool {
	info, err := os.Lstat(path)
	mounted, _ := mountinfo.Mounted(path)
	return err == nil && info.IsDir() && !mounted
}

func (n *node) purge(path string) error {
	kept, err := removeOutsideMounts(path)
	for _, mount := range kept {
		n.say("%q is a mount point: it stays, with all that is in it.", mount)
	}
	return err
}

// removeOutsideMounts is os.RemoveAll, but leaves mounts as they are, and lists them.
func removeOutsideMounts(path string) (kept []string, err error) {
	// The mount table holds resolved paths. The last element is not followed.
	parent, err := datadir.Resolve(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	path = filepath.Join(parent, filepath.Base(path))
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(path))
	switch {
	case err != nil || !exists(path):
		return nil, err
	case len(mounts) == 0:
		return nil, os.RemoveAll(path)
	case slices.ContainsFunc(mounts, func(m *mountinfo.Info) bool { return m.Mountpoint == path }):
		return []string{path}, nil
	}
	if info, err := os.Lstat(path); err != nil || !info.IsDir() {
		return nil, os.Remove(path)
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		more, failure := removeOutsideMounts(filepath.Join(path, entry.Name()))
		kept, err = append(kept, more...), errors.Join(err, failure)
	}
	return kept, err
}
