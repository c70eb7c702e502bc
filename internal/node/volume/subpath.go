package volume

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const maxSymlinkHops = 40

var errOutside = errors.New("it leads out of the volume")

// pinSubPath bind-mounts a path within a volume on pin. Running containers can rearrange the
// volume at any moment, so the runtime is never handed a path that passes through it.
func pinSubPath(volume, subPath, pin string) error {
	if filepath.IsAbs(subPath) || slices.Contains(strings.Split(subPath, "/"), "..") {
		return errors.New("it must be relative, and must not contain '..'")
	}
	fd, isFolder, err := openBeneath(volume, subPath)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	// An earlier pin may show a ConfigMap's file that has since been replaced.
	if err := errors.Join(RemoveTree(pin), os.MkdirAll(filepath.Dir(pin), 0o700)); err != nil {
		return err
	}
	if isFolder {
		err = os.Mkdir(pin, 0o700)
	} else {
		err = os.WriteFile(pin, nil, 0o600)
	}
	if err != nil {
		return err
	}
	if err := unix.Mount(fdPath(fd), pin, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("bind it to %s: %w", pin, err)
	}
	return nil
}

func fdPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// walker resolves a path one name at a time, and never lets the kernel follow a link or "..".
// os.Root will not do: it cannot hand out a descriptor of a socket or a device without opening it.
type walker struct {
	root string
	// open holds a descriptor for each step from the root to the present place.
	open []int
	// mode is the volume's, which new folders get.
	mode     uint32
	hops     int
	isFolder bool
}

// openBeneath returns an O_PATH descriptor, and makes missing names as folders.
func openBeneath(volume, subPath string) (fd int, isFolder bool, err error) {
	root, err := filepath.EvalSymlinks(volume)
	if err != nil {
		return -1, false, err
	}
	if fd, err = unix.Open(root, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err != nil {
		return -1, false, fmt.Errorf("open %s: %w", volume, err)
	}
	w := walker{root: root, open: []int{fd}, isFolder: true}
	defer w.backTo(0)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return -1, false, err
	}
	w.mode = stat.Mode & 0o7777
	if err := w.walk(subPath, true); err != nil {
		return -1, false, err
	}
	last := len(w.open) - 1
	fd, w.open = w.open[last], w.open[:last]
	return fd, w.isFolder, nil
}

func (w *walker) backTo(length int) {
	for _, fd := range w.open[length:] {
		_ = unix.Close(fd)
	}
	w.open, w.isFolder = w.open[:length], true
}

func (w *walker) walk(relative string, create bool) error {
	for name := range strings.SplitSeq(relative, "/") {
		switch {
		case name == "" || name == ".":
		case name == ".." && len(w.open) == 1:
			return errOutside
		case name == "..":
			w.backTo(len(w.open) - 1)
		default:
			if err := w.step(name, create); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *walker) step(name string, create bool) error {
	const flags = unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC
	parent, made := w.open[len(w.open)-1], false
	fd, err := unix.Openat(parent, name, flags, 0)
	if errors.Is(err, unix.ENOENT) && create {
		err = unix.Mkdirat(parent, name, 0o700)
		if made = err == nil; made || errors.Is(err, unix.EEXIST) {
			fd, err = unix.Openat(parent, name, flags, 0)
		}
	}
	if err != nil {
		return fmt.Errorf("open %q: %w", name, err)
	}
	w.open = append(w.open, fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	w.isFolder = stat.Mode&unix.S_IFMT == unix.S_IFDIR
	switch {
	case stat.Mode&unix.S_IFMT == unix.S_IFLNK:
		return w.follow(fd)
	case made && w.isFolder:
		return unix.Chmod(fdPath(fd), w.mode)
	}
	return nil
}

func (w *walker) follow(link int) error {
	buffer := make([]byte, unix.PathMax)
	length, err := unix.Readlinkat(link, "", buffer)
	if err != nil {
		return err
	}
	if w.hops++; w.hops > maxSymlinkHops {
		return unix.ELOOP
	}
	target := string(buffer[:length])
	w.backTo(len(w.open) - 1)
	if filepath.IsAbs(target) {
		var within bool
		if target, within = strings.CutPrefix(target+"/", strings.TrimSuffix(w.root, "/")+"/"); !within {
			return errOutside
		}
		w.backTo(1)
	}
	return w.walk(target, false)
}
