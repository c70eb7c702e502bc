package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"mini/internal/atomicfile"
)

// A replacement is prepared in stagingDir. Renaming that to journalDir decides it: before, nothing
// has changed, and after, whoever opens the data directory carries it out.
const (
	stagingDir = "server/restore.tmp"
	journalDir = "server/restore"
	partsFile  = "parts"
)

// Replacement exchanges several files and folders of a data directory: all of them, or none.
type Replacement struct{ dir *Dir }

// Replace begins one, which must end in Commit or Abandon.
func (d *Dir) Replace() (*Replacement, error) {
	r := &Replacement{d}
	if err := os.RemoveAll(d.Join(stagingDir)); err != nil {
		return nil, err
	}
	return r, atomicfile.MkdirAll(r.Path(""), 0o700)
}

// Path is where the caller writes, and syncs, the file that will take a name in the data directory.
func (r *Replacement) Path(name string) string { return r.dir.Join(stagingDir, "new", name) }

// Abandon changes nothing. After Commit it has nothing to do.
func (r *Replacement) Abandon() {
	_ = os.RemoveAll(r.dir.Join(stagingDir))
	_ = syscall.Rmdir(r.dir.Join("server")) // Only if it is empty.
}

// Commit makes each part, a file or a folder, hold just what was written for it. It gives the
// folder that keeps what they held, or "" if that was nothing.
func (r *Replacement) Commit(parts ...string) (kept string, err error) {
	old, err := Files(r.dir.Path, parts...)
	if err != nil {
		return "", err
	}
	for _, name := range old {
		if err := duplicate(r.dir.Join(name), r.dir.Join(stagingDir, "old", name)); err != nil {
			return "", fmt.Errorf("keep %s: %w", name, err)
		}
	}
	if err := atomicfile.Write(r.dir.Join(stagingDir, partsFile), []byte(strings.Join(parts, "\n")), 0o600); err != nil {
		return "", err
	}
	if err := atomicfile.Rename(r.dir.Join(stagingDir), r.dir.Join(journalDir)); err != nil {
		return "", err
	}
	return r.dir.finishReplacement()
}

// Replacing reports whether files may be missing until the next Open completes a Replacement.
func Replacing(path string) bool {
	_, err := os.Stat(filepath.Join(path, journalDir, partsFile))
	return err == nil
}

// finishReplacement may be cut short and repeated. It goes file by file, because a part may be a
// mount or a link to another disk.
func (d *Dir) finishReplacement() (kept string, err error) {
	list, err := os.ReadFile(d.Join(journalDir, partsFile))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return "", nil
	}
	if err == nil {
		err = d.install(strings.Split(string(list), "\n"))
	}
	if _, missing := os.Stat(d.Join(journalDir, "old")); err == nil && missing == nil {
		if kept, err = os.MkdirTemp(d.Join("server"), "replaced-"+time.Now().UTC().Format("20060102T150405Z-")); err == nil {
			// Unlike os.Rename, this replaces an empty folder.
			err = errors.Join(syscall.Rename(d.Join(journalDir, "old"), kept), atomicfile.SyncDir(d.Join("server")))
		}
	}
	if err == nil {
		err = errors.Join(os.RemoveAll(d.Join(stagingDir)), atomicfile.Rename(d.Join(journalDir), d.Join(stagingDir)))
	}
	if err != nil {
		return "", fmt.Errorf("complete the restore, which the next start will try again: %w", err)
	}
	_ = os.RemoveAll(d.Join(stagingDir))
	return kept, nil
}

func (d *Dir) install(parts []string) error {
	old, err := Files(d.Path, parts...)
	if err != nil {
		return err
	}
	for _, name := range old {
		if err := errors.Join(os.Remove(d.Join(name)), atomicfile.SyncDir(filepath.Dir(d.Join(name)))); err != nil {
			return err
		}
	}
	fresh, err := Files(d.Join(journalDir, "new"), parts...)
	for _, name := range fresh {
		err = errors.Join(err, duplicate(d.Join(journalDir, "new", name), d.Join(name)))
	}
	return err
}

// duplicate links if it can, which needs no space and works on a file that cannot be read.
func duplicate(from, to string) error {
	from, err := filepath.EvalSymlinks(from)
	if err != nil {
		return err
	}
	if err := atomicfile.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	if os.Link(from, to) == nil {
		return atomicfile.SyncDir(filepath.Dir(to))
	}
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	return atomicfile.Copy(to, source, 0o600)
}

// Files lists the regular files at and beneath some names in root, in order. Links to files count,
// and a name itself may be a link to a folder.
func Files(root string, names ...string) (files []string, err error) {
	for _, name := range names {
		err := fs.WalkDir(os.DirFS(root), name, func(path string, _ fs.DirEntry, err error) error {
			var info fs.FileInfo
			if err == nil {
				info, err = os.Stat(filepath.Join(root, path))
			}
			if err == nil && info.Mode().IsRegular() {
				files = append(files, path)
			} else if !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}
