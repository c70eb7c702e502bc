package image

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const opaqueAttribute = "trusted.overlay.opaque"

// finishLayer does what depends on the lower layers. It comes last because a whiteout hides
// only their content, wherever in the tar stream it stands.
func finishLayer(root *folder, lowers []string) error {
	below := slices.Clone(lowers)
	slices.Reverse(below)
	if root.opaque {
		// overlayfs ignores the mark on a layer's root, so each name is hidden by itself.
		root.opaque = false
		for _, lower := range below {
			entries, err := os.ReadDir(lower)
			if err != nil {
				return err
			}
			for _, entry := range entries {
				if err := root.whiteout(entry.Name()); err != nil {
					return err
				}
			}
		}
	}
	return root.finish(below)
}

// finish is given the lower folders that overlayfs would merge with this one, the highest first.
func (f *folder) finish(below []string) error {
	if !f.listed {
		if err := f.inherit(below); err != nil {
			return err
		}
	}
	if f.opaque && len(below) > 0 {
		if err := markOpaque(f.path); err != nil {
			return err
		}
		below = nil
	}
	for name := range f.whiteouts {
		// A whiteout that hides nothing would show in listings of a folder that is not merged.
		if _, exists := lookBelow(below, name); !exists {
			continue
		}
		var err error
		if child := f.children[name]; child != nil {
			err = markOpaque(child.path)
		} else if err = unix.Mknod(f.path+"/"+name, unix.S_IFCHR, 0); errors.Is(err, unix.EEXIST) {
			err = nil
		}
		if err != nil {
			return fmt.Errorf("hide %q: %w", name, err)
		}
	}
	for name, child := range f.children {
		var merged []string
		if !f.whiteouts[name] {
			merged, _ = lookBelow(below, name)
		}
		if err := child.finish(merged); err != nil {
			return err
		}
	}
	return setTime(f.path, f.modified)
}

// inherit keeps a folder that the layer does not list as it was: adding tmp/x must not reset /tmp's mode.
func (f *folder) inherit(below []string) error {
	stat := unix.Stat_t{Mode: 0o755}
	if len(below) > 0 {
		if err := unix.Lstat(below[0], &stat); err != nil {
			return err
		}
	}
	f.modified = time.Unix(stat.Mtim.Unix())
	if err := os.Lchown(f.path, int(stat.Uid), int(stat.Gid)); err != nil {
		return err
	}
	return unix.Chmod(f.path, stat.Mode&0o7777)
}

// lookBelow looks a name up as overlayfs does. It returns the folders merged there, if any.
func lookBelow(below []string, name string) (merged []string, exists bool) {
	for _, lower := range below {
		path := lower + "/" + name
		var stat unix.Stat_t
		if unix.Lstat(path, &stat) != nil {
			continue
		}
		if kind := stat.Mode & unix.S_IFMT; kind != unix.S_IFDIR {
			return merged, len(merged) > 0 || kind != unix.S_IFCHR || stat.Rdev != 0
		}
		merged = append(merged, path)
		if _, err := unix.Lgetxattr(path, opaqueAttribute, nil); err == nil {
			break
		}
	}
	return merged, len(merged) > 0
}

func markOpaque(path string) error {
	if err := unix.Lsetxattr(path, opaqueAttribute, []byte("y"), 0); err != nil {
		return fmt.Errorf("mark a folder opaque (the data directory needs a file system with extended attributes): %w", err)
	}
	return nil
}
