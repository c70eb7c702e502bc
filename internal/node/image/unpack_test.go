package image

import (
	"archive/tar"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	ti "mini/internal/testenv/testimage"
)

func stack(t *testing.T, layers ...[]byte) string {
	t.Helper()
	dir := t.TempDir()
	check(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "")) // Spares the disk hundreds of syncs.
	t.Cleanup(func() { check(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	store := open(t, dir, Options{})
	check(t, importOne(t, store, "a.tar", archiveOf("app", layers...)).Err)
	return mount(t, must(store.Lookup("app")))
}

type node struct {
	Kind          fs.FileMode
	Mode          uint32
	Owner         int
	Content, Link string
}

// model is a file system as the image specification describes it, by path.
type model map[string]node

func (m model) removeBeneath(dir string) {
	maps.DeleteFunc(m, func(name string, _ node) bool { return dir == "." || strings.HasPrefix(name, dir+"/") })
}

func (m model) apply(entries []ti.Entry) {
	for _, entry := range entries {
		dir, base := path.Dir(entry.Name), path.Base(entry.Name)
		if base == opaqueMarker {
			m.removeBeneath(dir)
		} else if hidden, found := strings.CutPrefix(base, whiteoutPrefix); found {
			m.removeBeneath(path.Join(dir, hidden))
			delete(m, path.Join(dir, hidden))
		}
	}
	for _, entry := range entries {
		m.add(entry)
	}
}

func (m model) add(entry ti.Entry) {
	for dir := path.Dir(entry.Name); dir != "."; dir = path.Dir(dir) {
		if !m[dir].Kind.IsDir() {
			m[dir] = node{Kind: fs.ModeDir, Mode: 0o755}
		}
	}
	if strings.HasPrefix(path.Base(entry.Name), whiteoutPrefix) {
		return
	}
	added := node{entry.FileInfo().Mode().Type(), uint32(entry.Mode), entry.Uid, string(entry.Content), entry.Linkname}
	if entry.Typeflag == tar.TypeLink {
		added = m[entry.Linkname]
	}
	if !added.Kind.IsDir() {
		m.removeBeneath(entry.Name)
	}
	m[entry.Name] = added
}

func randomLayer(random *rand.Rand) []ti.Entry {
	var entries []ti.Entry
	own := model{}
	for range random.IntN(12) {
		dir := "."
		for range random.IntN(3) {
			if next := path.Join(dir, string(rune('a'+random.IntN(3)))); own[next] == (node{}) || own[next].Kind.IsDir() {
				dir = next
			}
		}
		base := string(rune('a' + random.IntN(3)))
		name, mode := path.Join(dir, base), random.Int64N(0o7777)+1
		entry := ti.File(name, mode, fmt.Sprint(random.Int()))
		switch kind := random.IntN(12); {
		case kind < 3:
			entry = ti.Dir(name, mode)
		case kind < 5:
			entry = ti.File(path.Join(dir, whiteoutPrefix+base), 0, "")
		case kind == 5:
			entry = ti.File(path.Join(dir, opaqueMarker), 0, "")
		case kind == 6:
			entry = ti.Symlink(name, []string{"/a", "b", "../c"}[random.IntN(3)])
		case kind == 7:
			for _, other := range slices.Sorted(maps.Keys(own)) {
				if !own[other].Kind.IsDir() && !strings.HasPrefix(other, name) {
					entry = ti.HardLink(name, other)
				}
			}
		}
		entry.Uid = random.IntN(3)
		own.add(entry)
		entries = append(entries, entry)
	}
	return entries
}

func observe(t *testing.T, root string) model {
	seen := model{}
	check(t, filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == root {
			return err
		}
		var stat unix.Stat_t
		check(t, unix.Lstat(name, &stat))
		found := node{Kind: entry.Type(), Mode: stat.Mode & 0o7777, Owner: int(stat.Uid)}
		if entry.Type().IsRegular() {
			found.Content = string(must(os.ReadFile(name)))
		}
		found.Link, _ = os.Readlink(name)
		seen[name[len(root)+1:]] = found
		return nil
	}))
	return seen
}

func TestStackedLayersMatchTheModel(t *testing.T) {
	for seed := range uint64(400) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random, want := rand.New(rand.NewPCG(seed, 0)), model{}
			var history [][]ti.Entry
			var layers [][]byte
			for range random.IntN(6) {
				entries := randomLayer(random)
				if len(history) > 0 && random.IntN(6) == 0 {
					entries = history[random.IntN(len(history))]
				}
				want.apply(entries)
				history, layers = append(history, entries), append(layers, tarOf(entries...))
			}
			if diff := cmp.Diff(want, observe(t, stack(t, layers...))); diff != "" {
				for i, entries := range history {
					for _, entry := range entries {
						t.Logf("layer %d: %c %s %s", i, entry.Typeflag, entry.Name, entry.Linkname)
					}
				}
				t.Fatal(diff)
			}
		})
	}
}

func TestAttributesSurvive(t *testing.T) {
	const rawSockets = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	then := time.Unix(1_000_000_000, 0)
	program, folder := ti.File("./usr/bin/ping", 0o6755, "x"), ti.Dir("usr/", 0o751)
	program.Uid, program.Gid, program.ModTime, folder.ModTime = 7, 8, then, then
	program.PAXRecords = map[string]string{"SCHILY.xattr.security.capability": rawSockets, "SCHILY.xattr.com.apple.provenance": "x"}
	folder.PAXRecords = map[string]string{"SCHILY.xattr.trusted.overlay.opaque": "y", "SCHILY.xattr.user.overlay.opaque": "y"}
	device := ti.Entry{Header: tar.Header{Typeflag: tar.TypeChar, Name: "dev/null", Mode: 0o666, Devmajor: 1, Devminor: 3}}
	fifo := ti.Entry{Header: tar.Header{Typeflag: tar.TypeFifo, Name: "pipe", Mode: 0o640}}
	root := stack(t, tarOf(ti.File("usr/lower", 0o644, "")), tarOf(
		folder, program, ti.HardLink("ping", "/usr/bin/ping"), ti.HardLink("ping", "ping"), device, fifo,
		ti.Symlink("bin", "usr/bin"), ti.File("bin/through", 0o644, ""), ti.File("/absolute", 0o644, ""),
	))
	stat := func(name string) (stat unix.Stat_t) {
		check(t, unix.Lstat(root+"/"+name, &stat))
		return stat
	}
	if got := stat("usr/bin/ping"); got.Mode&0o7777 != 0o6755 || got.Uid != 7 || got.Gid != 8 || got.Nlink != 2 || got.Mtim.Nano() != then.UnixNano() {
		t.Errorf("the program has %+v", got)
	}
	if got := stat("usr"); got.Mode&0o7777 != 0o751 || got.Mtim.Nano() != then.UnixNano() {
		t.Errorf("the folder has %+v", got)
	}
	if stat("dev/null").Rdev != unix.Mkdev(1, 3) || stat("pipe").Mode != unix.S_IFIFO|0o640 {
		t.Error("the device or the pipe is wrong")
	}
	value := make([]byte, 64)
	if n := must(unix.Getxattr(root+"/ping", "security.capability", value)); string(value[:n]) != rawSockets {
		t.Errorf("the capability is %q", value[:n])
	}
	if _, err := unix.Getxattr(root+"/usr", "user.overlay.opaque", value); err == nil {
		t.Error("the layer set a control attribute of overlayfs")
	}
	for _, name := range []string{"usr/lower", "usr/bin/through", "absolute"} {
		stat(name)
	}
}

func TestLayerCannotReachOutside(t *testing.T) {
	outside := t.TempDir()
	check(t, os.WriteFile(outside+"/keep", []byte("keep"), 0o600))
	up := strings.Repeat("../", 20) + outside[1:]
	before := changeTimes(t, outside)
	for name, test := range map[string]struct {
		reason  string
		entries []ti.Entry
	}{
		"dots":                {"outside", []ti.Entry{ti.File(up+"/new", 0o644, "")}},
		"dots within":         {"outside", []ti.Entry{ti.File("/a/"+up+"/new", 0o644, "")}},
		"absolute link":       {"outside", []ti.Entry{ti.Symlink("l", outside), ti.File("l/new", 0o644, "")}},
		"relative link":       {"outside", []ti.Entry{ti.Symlink("l", up), ti.File("l/new", 0o644, "")}},
		"two links":           {"outside", []ti.Entry{ti.Symlink("a/up", ".."), ti.Symlink("l", "a/up/.."), ti.File("l/new", 0o644, "")}},
		"replaced folder":     {"outside", []ti.Entry{ti.File("l/x", 0o644, ""), ti.Symlink("l", outside), ti.File("l/keep", 0o644, "")}},
		"whiteout by link":    {"outside", []ti.Entry{ti.Symlink("l", outside), ti.File("l/.wh.keep", 0, "")}},
		"whiteout of dots":    {"outside", []ti.Entry{ti.File(".wh...", 0, "")}},
		"hard link":           {"outside", []ti.Entry{ti.HardLink("h", up+"/keep")}},
		"hard link by link":   {"outside", []ti.Entry{ti.Symlink("l", outside), ti.HardLink("h", "l/keep")}},
		"absolute hard link":  {"hard link to", []ti.Entry{ti.HardLink("h", outside+"/keep")}},
		"loop":                {"symbolic links", []ti.Entry{ti.Symlink("l", "l"), ti.File("l/new", 0o644, "")}},
		"root replaced":       {"root must be a folder", []ti.Entry{ti.Symlink(".", outside)}},
		"file over link":      {"", []ti.Entry{ti.Symlink("l", outside+"/keep"), ti.File("l", 0o777, "new")}},
		"folder over link":    {"", []ti.Entry{ti.Symlink("l", outside), ti.Dir("l", 0o777), ti.File("l/new", 0o644, "")}},
		"link over whiteouts": {"", []ti.Entry{ti.File("l/.wh.keep", 0, ""), ti.Symlink("l", outside)}},
	} {
		t.Run(name, func(t *testing.T) {
			store := open(t, t.TempDir(), Options{})
			result := importOne(t, store, "a.tar", archiveOf("app", marker("base"), tarOf(test.entries...)))
			if test.reason == "" {
				check(t, result.Err)
			} else if wantError(t, result.Err, test.reason); len(store.List()) > 0 {
				t.Error("the image was stored")
			}
			wantTidy(t, store)
			if diff := cmp.Diff(before, changeTimes(t, outside)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestLinkInALowerLayerIsNotFollowed(t *testing.T) {
	outside := t.TempDir()
	root := stack(t, tarOf(ti.Symlink("l", outside)), tarOf(ti.File("l/new", 0o644, "")))
	if _, err := os.Stat(outside + "/new"); !errors.Is(err, fs.ErrNotExist) || !must(os.Lstat(root+"/l")).IsDir() {
		t.Fatalf("the link was followed: %v", err)
	}
}
