package volume

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// maxStackedMounts bounds the work on one mount point.
const maxStackedMounts = 1024

// RemoveTree is os.RemoveAll for a tree that may hold mounts. It detaches each mount that it
// meets and never looks inside one, so what was mounted keeps its data.
func RemoveTree(path string) error {
	path = filepath.Clean(path)
	parent, err := os.Open(filepath.Dir(path))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer parent.Close()
	if err := removeAt(int(parent.Fd()), filepath.Base(path)); err != nil {
		return fmt.Errorf("remove %s: %w", path, err)
	}
	return nil
}

// removeAt relies on the kernel's order of checks: a mount point is "busy" before it is "not
// empty". Unlike a comparison of devices, that also tells a bind mount from a folder.
func removeAt(parent int, name string) error {
	for range maxStackedMounts {
		err := unix.Unlinkat(parent, name, 0)
		if errors.Is(err, unix.EISDIR) {
			err = unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
		}
		switch {
		case err == nil || errors.Is(err, unix.ENOENT):
			return nil
		case errors.Is(err, unix.EBUSY):
			err = detach(fdPath(parent) + "/" + name)
		case errors.Is(err, unix.ENOTEMPTY):
			err = emptyAt(parent, name)
		}
		if err != nil {
			return err
		}
	}
	return fmt.Errorf("%q is still being mounted on or written to", name)
}

// detach first cuts the mounts beneath path off from their peers, or unmounting them would
// propagate to the host's own.
func detach(path string) error {
	err := unix.Mount("", path, "", unix.MS_PRIVATE|unix.MS_REC, "")
	if err == nil {
		err = unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	}
	if err != nil {
		return fmt.Errorf("unmount %q: %w", filepath.Base(path), err)
	}
	return nil
}

func emptyAt(parent int, name string) error {
	const flags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	// Where the kernel can (since 5.6), it also refuses a mount that has appeared just now.
	fd, err := unix.Openat2(parent, name, &unix.OpenHow{Flags: flags, Resolve: unix.RESOLVE_NO_XDEV})
	if errors.Is(err, unix.EXDEV) {
		return nil
	} else if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) {
		fd, err = unix.Openat(parent, name, flags, 0)
	}
	if err != nil {
		return fmt.Errorf("open %q: %w", name, err)
	}
	folder := os.NewFile(uintptr(fd), name)
	defer folder.Close()
	for {
		children, err := folder.Readdirnames(1024)
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		for _, child := range children {
			if err := removeAt(fd, child); err != nil {
				return err
			}
		}
	}
}
