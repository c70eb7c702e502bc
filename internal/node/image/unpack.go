package image

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
	maxSymlinkHops = 40
)

var errOutside = errors.New("it reaches outside the layer's root")

// folder is a real directory of the layer being unpacked. Every write goes to a name directly
// in one, and nothing else can reach the staging area, so no write follows a symbolic link.
type folder struct {
	path     string
	parent   *folder
	children map[string]*folder
	// listed is false for a folder that is only implied by its content.
	listed    bool
	modified  time.Time
	opaque    bool
	whiteouts map[string]bool
}

type unpacker struct {
	root   *folder
	buffer []byte
}

// unpack writes a layer to the new directory dir, for stacking on lowers (the lowest first).
func unpack(content io.Reader, dir string, lowers []string) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	u := unpacker{root: &folder{path: dir}, buffer: make([]byte, bufferSize)}
	archive := tar.NewReader(content)
	for {
		header, err := archive.Next()
		if err == io.EOF {
			return finishLayer(u.root, lowers)
		} else if err != nil {
			return err
		}
		if err := u.add(header, archive); err != nil {
			return fmt.Errorf("entry %.300q: %w", header.Name, err)
		}
	}
}

func (u *unpacker) add(header *tar.Header, content io.Reader) error {
	name, err := cleanName(header.Name)
	switch {
	case err != nil:
		return err
	case header.Typeflag == tar.TypeXGlobalHeader:
		return nil
	case name == "." && header.Typeflag != tar.TypeDir:
		return errors.New("the root must be a folder")
	case name == ".":
		return u.root.describe(header)
	case strings.HasPrefix(name, ".wh..wh.") && name != opaqueMarker: // Book-keeping of aufs.
		return nil
	}
	hops := 0
	parent, err := descend(u.root, path.Dir(name), true, &hops)
	if err != nil {
		return err
	}
	base := path.Base(name)
	if base == opaqueMarker {
		parent.opaque = true
		return nil
	}
	if hidden, found := strings.CutPrefix(base, whiteoutPrefix); found {
		return parent.whiteout(hidden)
	}
	if header.Typeflag == tar.TypeChar && header.Devmajor == 0 && header.Devminor == 0 { // A whiteout to overlayfs.
		return parent.whiteout(base)
	}
	if header.Typeflag == tar.TypeDir {
		return parent.addFolder(base, header)
	}
	return u.addFile(parent, base, header, content)
}

// cleanName makes a name relative to the root. Some builders write absolute names.
func cleanName(name string) (string, error) {
	name = path.Clean(strings.TrimLeft(name, "/"))
	if name == ".." || strings.HasPrefix(name, "../") {
		return "", errOutside
	}
	return name, nil
}

// descend finds the folder at a relative path, through links that stay within the layer.
func descend(at *folder, relative string, create bool, hops *int) (*folder, error) {
	for part := range strings.SplitSeq(relative, "/") {
		var err error
		switch {
		case part == "" || part == ".":
		case part == ".." && at.parent == nil:
			err = errOutside
		case part == "..":
			at = at.parent
		case at.children[part] != nil:
			at = at.children[part]
		default:
			at, err = at.enter(part, create, hops)
		}
		if err != nil {
			return nil, err
		}
	}
	return at, nil
}

// enter steps to a name that is not a folder yet: it is a link, a file or absent.
func (f *folder) enter(name string, create bool, hops *int) (*folder, error) {
	target, err := os.Readlink(f.path + "/" + name)
	switch {
	case errors.Is(err, fs.ErrNotExist) && create:
		return f.mkdir(name)
	case err != nil:
		return nil, fmt.Errorf("%q is not a folder", name)
	case path.IsAbs(target):
		return nil, fmt.Errorf("%w through the link %q to %q", errOutside, name, target)
	}
	if *hops++; *hops > maxSymlinkHops {
		return nil, unix.ELOOP
	}
	return descend(f, target, create, hops)
}

func (f *folder) mkdir(name string) (*folder, error) {
	child := &folder{path: f.path + "/" + name, parent: f}
	if err := os.Mkdir(child.path, 0o700); err != nil {
		return nil, err
	}
	if f.children == nil {
		f.children = map[string]*folder{}
	}
	f.children[name] = child
	return child, nil
}

func (f *folder) whiteout(name string) error {
	if name == "" || name == "." || name == ".." {
		return errOutside
	}
	if f.whiteouts == nil {
		f.whiteouts = map[string]bool{}
	}
	f.whiteouts[name] = true
	return nil
}

func (f *folder) addFolder(name string, header *tar.Header) error {
	child := f.children[name]
	if child == nil {
		var err error
		if os.Remove(f.path+"/"+name) == nil {
			// The file that stood here had already replaced whatever the lower layers hold.
			err = f.whiteout(name)
		}
		if err == nil {
			child, err = f.mkdir(name)
		}
		if err != nil {
			return err
		}
	}
	return child.describe(header)
}

func (f *folder) describe(header *tar.Header) error {
	f.listed, f.modified = true, header.ModTime
	return setAttributes(f.path, header)
}

func (u *unpacker) addFile(parent *folder, name string, header *tar.Header, content io.Reader) error {
	target := parent.path + "/" + name
	err := u.create(target, header, content)
	if errors.Is(err, fs.ErrExist) { // A later entry replaces an earlier one.
		if header.Typeflag == tar.TypeLink && path.Clean("/"+header.Linkname) == path.Clean("/"+header.Name) {
			return nil // GNU tar writes this for a file that it was given twice.
		}
		delete(parent.children, name)
		if err = os.RemoveAll(target); err == nil {
			err = u.create(target, header, content)
		}
	}
	if err != nil || header.Typeflag == tar.TypeLink {
		return err
	}
	if err := setAttributes(target, header); err != nil {
		return err
	}
	return setTime(target, header.ModTime)
}

func (u *unpacker) create(target string, header *tar.Header, content io.Reader) error {
	device := int(unix.Mkdev(uint32(header.Devmajor), uint32(header.Devminor)))
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		file, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		// The wrapper hides ReadFrom, which would allocate a buffer for each file.
		_, err = io.CopyBuffer(struct{ io.Writer }{file}, content, u.buffer)
		return errors.Join(err, file.Close())
	case tar.TypeSymlink:
		return os.Symlink(header.Linkname, target)
	case tar.TypeLink:
		if err := u.link(header.Linkname, target); err != nil {
			return fmt.Errorf("hard link to %.300q: %w", header.Linkname, err)
		}
		return nil
	case tar.TypeChar:
		return unix.Mknod(target, unix.S_IFCHR, device)
	case tar.TypeBlock:
		return unix.Mknod(target, unix.S_IFBLK, device)
	case tar.TypeFifo:
		return unix.Mkfifo(target, 0o600)
	}
	return fmt.Errorf("unknown type %q", header.Typeflag)
}

func (u *unpacker) link(original, target string) error {
	original, err := cleanName(original)
	if err != nil {
		return err
	}
	hops := 0
	parent, err := descend(u.root, path.Dir(original), false, &hops)
	if err != nil {
		return err
	}
	// Without AT_SYMLINK_FOLLOW, a link to a symbolic link names that link itself.
	err = unix.Linkat(unix.AT_FDCWD, parent.path+"/"+path.Base(original), unix.AT_FDCWD, target, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return errors.New("the layer holds no such file")
	}
	return err
}

// setAttributes goes in this order because a change of owner clears setuid bits and file capabilities.
func setAttributes(target string, header *tar.Header) error {
	if err := os.Lchown(target, header.Uid, header.Gid); err != nil {
		return err
	}
	if header.Typeflag != tar.TypeSymlink {
		if err := unix.Chmod(target, uint32(header.Mode&0o7777)); err != nil {
			return err
		}
	}
	for key, value := range header.PAXRecords {
		name, found := strings.CutPrefix(key, "SCHILY.xattr.")
		// An image must not steer overlayfs, or choose its label on the host.
		if !found || strings.HasPrefix(name, "trusted.") || strings.HasPrefix(name, "user.overlay.") || name == "security.selinux" {
			continue
		}
		// ENOTSUP: another system's attribute, as com.apple.*. EPERM: user.* on a link or device.
		err := unix.Lsetxattr(target, name, []byte(value), 0)
		if err != nil && !errors.Is(err, unix.ENOTSUP) && (!errors.Is(err, unix.EPERM) || !strings.HasPrefix(name, "user.")) {
			return fmt.Errorf("set the attribute %q: %w", name, err)
		}
	}
	return nil
}

func setTime(target string, modified time.Time) error {
	stamp, err := unix.TimeToTimespec(modified)
	if err != nil { // Beyond 2038 on a 32-bit machine.
		stamp = unix.Timespec{Sec: math.MaxInt32}
	}
	return unix.UtimesNanoAt(unix.AT_FDCWD, target, []unix.Timespec{stamp, stamp}, unix.AT_SYMLINK_NOFOLLOW)
}
