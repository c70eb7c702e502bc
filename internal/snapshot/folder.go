package snapshot

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"mini/internal/atomicfile"
)

// DefaultFolder is where snapshots go unless the user says otherwise.
func DefaultFolder(dataDir string) string { return filepath.Join(dataDir, "server", "snapshots") }

// File is a snapshot in a folder.
type File struct {
	Path string `json:"path"`
	Size int64  `json:"size"`
	Header
	// Fault is why it cannot be restored.
	Fault string `json:"fault,omitempty"`
}

// Save stores what write produces, under a name only once it is on the disk and has been read back.
// With an empty name it makes one up, and replaces nothing.
func Save(folder, name string, write func(io.Writer) error) (saved File, err error) {
	if err := atomicfile.MkdirAll(folder, 0o700); err != nil {
		return saved, err
	}
	removeAbandoned(folder)
	// It is born with mode 600, and FAT, as on a USB stick, would refuse a chmod.
	file, err := os.CreateTemp(folder, temporaryPattern)
	if err != nil {
		return saved, err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	_ = unix.Flock(int(file.Fd()), unix.LOCK_EX)
	buffered := bufio.NewWriterSize(file, 64<<10)
	if err := write(buffered); err != nil {
		return saved, err
	}
	if err := errors.Join(buffered.Flush(), file.Sync()); err != nil {
		return saved, err
	}
	// So that the disk is read, and not the cache.
	_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
	if saved, err = inspect(file.Name(), true); err != nil {
		return saved, fmt.Errorf("the new snapshot is dropped: %w", err)
	}
	if saved.Path = filepath.Join(folder, name); name == "" {
		saved.Path = freePath(folder, saved.Header)
	}
	return saved, atomicfile.Rename(file.Name(), saved.Path)
}

const temporaryPattern = ".mini-snapshot-*.tmp"

// removeAbandoned clears away saves that were cut short. One under way is locked, or still empty.
func removeAbandoned(folder string) {
	names, _ := fs.Glob(os.DirFS(folder), temporaryPattern)
	for _, name := range names {
		path := filepath.Join(folder, name)
		if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
			continue
		}
		if file, err := os.Open(path); err == nil {
			if unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
				_ = os.Remove(path)
			}
			_ = file.Close()
		}
	}
}

func (h Header) stem() string {
	kind := "manual"
	if h.Automatic {
		kind = "auto"
	}
	return fmt.Sprintf("mini-%s-%s", kind, h.Created.UTC().Format("20060102T150405Z"))
}

func freePath(folder string, header Header) string {
	for n, suffix := 2, ""; ; n, suffix = n+1, fmt.Sprint("-", n) {
		path := filepath.Join(folder, header.stem()+suffix+".tar.gz")
		if _, err := os.Lstat(path); err != nil {
			return path
		}
	}
}

func inspect(path string, whole bool) (File, error) {
	found := File{Path: path}
	file, err := os.Open(path)
	if err != nil {
		return found, err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil {
		found.Size = info.Size()
	}
	if whole {
		found.Header, err = Verify(file)
		return found, err
	}
	r, err := open(file)
	if err == nil {
		found.Header = r.header
	}
	return found, err
}

// List verifies the snapshots in a folder, and gives them oldest first. Other files are passed over.
func List(folder string) ([]File, error) { return list(folder, true) }

func list(folder string, whole bool) ([]File, error) {
	entries, err := os.ReadDir(folder)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	files := []File{}
	for _, entry := range entries {
		name, path := entry.Name(), filepath.Join(folder, entry.Name())
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || strings.HasPrefix(name, ".") {
			continue
		}
		file, err := inspect(path, whole)
		if err != nil {
			file.Fault = err.Error()
		}
		if file.Format != 0 || errors.Is(err, errNewer) || strings.HasPrefix(name, "mini-auto-") || strings.HasPrefix(name, "mini-manual-") {
			files = append(files, file)
		}
	}
	slices.SortStableFunc(files, func(a, b File) int {
		return cmp.Or(cmp.Compare(a.Revision, b.Revision), a.Created.Compare(b.Created))
	})
	return files, nil
}

// Latest gives the newest snapshot in a folder that passes verification.
func Latest(folder string) (File, error) {
	files, err := List(folder)
	files = slices.DeleteFunc(files, func(f File) bool { return f.Fault != "" })
	switch {
	case err != nil:
		return File{}, err
	case len(files) == 0:
		return File{}, fmt.Errorf("there is no good snapshot in %s: name a file, or another folder with --snapshot-dir", folder)
	case slices.ContainsFunc(files, func(f File) bool { return f.Cluster != files[0].Cluster }):
		return File{}, fmt.Errorf("%s has snapshots of several clusters: name one from 'mini snapshot list'", folder)
	}
	return files[len(files)-1], nil
}
