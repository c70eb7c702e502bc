package image

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/zstd"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"mini/internal/testenv/sandbox"
	ti "mini/internal/testenv/testimage"
)

const (
	proxyAddress = "127.0.0.1:3128"
	// lanAddress is given to the sandbox's own loopback link by the tests that use it.
	lanAddress = "192.168.77.1"
)

func TestMain(m *testing.M) {
	sandbox.Enter()
	// net/http reads these once.
	os.Setenv("HTTPS_PROXY", "http://"+proxyAddress)
	os.Setenv("HTTP_PROXY", "http://"+proxyAddress)
	os.Setenv("NO_PROXY", lanAddress)
	unix.Umask(0o077)
	os.Exit(m.Run())
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, reason string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), reason) {
		t.Fatalf("got the error %v, want one with %q", err, reason)
	}
}

func open(t testing.TB, dir string, options Options) *Store {
	t.Helper()
	options.Log = &logrus.Logger{Out: io.Discard}
	store, err := Open(dir, options)
	check(t, err)
	return store
}

func gzipped(data []byte) []byte {
	var buffer bytes.Buffer
	writer := gzip.NewWriter(&buffer)
	must(writer.Write(data))
	writer.Close()
	return buffer.Bytes()
}

func zstded(data []byte) []byte { return must(zstd.NewWriter(nil)).EncodeAll(data, nil) }

func plain(data []byte) []byte { return data }

// blobs is content by digest: the inside of a registry or of an OCI archive.
type blobs map[string][]byte

func (b blobs) put(kind types.MediaType, data []byte) v1.Descriptor {
	b[digestOf(data)] = data
	return v1.Descriptor{MediaType: kind, Size: int64(len(data)), Digest: must(v1.NewHash(digestOf(data)))}
}

func configFor(layers ...[]byte) []byte {
	config := v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH}
	for _, layer := range layers {
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, must(v1.NewHash(digestOf(layer))))
	}
	return must(json.Marshal(config))
}

func (b blobs) manifest(config []byte, layers ...[]byte) v1.Descriptor {
	manifest := v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: b.put(types.OCIConfigJSON, config)}
	for _, layer := range layers {
		manifest.Layers = append(manifest.Layers, b.put(types.OCILayer, layer))
	}
	return b.put(types.OCIManifestSchema1, must(json.Marshal(manifest)))
}

func (b blobs) image(compress func([]byte) []byte, layers ...[]byte) v1.Descriptor {
	var stored [][]byte
	for _, layer := range layers {
		stored = append(stored, compress(layer))
	}
	return b.manifest(configFor(layers...), stored...)
}

func indexOf(entries ...v1.Descriptor) []byte {
	return must(json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: entries}))
}

func (b blobs) archive(extra []ti.Entry, entries ...v1.Descriptor) []byte {
	var members []ti.Entry
	for _, digest := range slices.Sorted(maps.Keys(b)) {
		members = append(members, ti.File(blobName(digest), 0o644, string(b[digest])))
	}
	members = append(members, ti.File("index.json", 0o644, string(indexOf(entries...))))
	return tarOf(append(members, extra...)...)
}

func blobName(digest string) string { return "blobs/" + strings.Replace(digest, ":", "/", 1) }

func annotated(entry v1.Descriptor, pairs ...string) v1.Descriptor {
	entry.Annotations = map[string]string{}
	for pair := range slices.Chunk(pairs, 2) {
		entry.Annotations[pair[0]] = pair[1]
	}
	return entry
}

func named(entry v1.Descriptor, name string) v1.Descriptor {
	return annotated(entry, "io.containerd.image.name", name)
}

func on(entry v1.Descriptor, platform string) v1.Descriptor {
	entry.Platform = must(v1.ParsePlatform(platform))
	return entry
}

func tarOf(entries ...ti.Entry) []byte { return must(ti.Tar(entries...)) }

func marker(text string) []byte { return tarOf(ti.File("marker", 0o644, text)) }

func archiveOf(name string, layers ...[]byte) []byte {
	content := blobs{}
	return content.archive(nil, named(content.image(plain, layers...), name))
}

func importOne(t testing.TB, store *Store, file string, data []byte) ImportResult {
	t.Helper()
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, file), data, 0o644))
	results, err := store.ImportDir(t.Context(), dir)
	check(t, err)
	if len(results) != 1 {
		t.Fatalf("%s gave %d results", file, len(results))
	}
	return results[0]
}

// mount shows an image as a container would see it.
func mount(t *testing.T, image *Image) string {
	t.Helper()
	dir := t.TempDir()
	check(t, unix.Mount("tmpfs", dir, "tmpfs", 0, ""))
	t.Cleanup(func() { check(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	for _, name := range []string{"upper", "work", "root"} {
		check(t, os.Mkdir(filepath.Join(dir, name), 0o755))
	}
	lowers := slices.Clone(image.Layers)
	slices.Reverse(lowers)
	check(t, unix.Mount("overlay", dir+"/root", "overlay", 0, fmt.Sprintf("lowerdir=%s,upperdir=%[2]s/upper,workdir=%[2]s/work", strings.Join(lowers, ":"), dir)))
	return dir + "/root"
}

func wantMarker(t *testing.T, store *Store, name, want string) {
	t.Helper()
	image, err := store.Lookup(name)
	check(t, err)
	if got := string(must(os.ReadFile(mount(t, image) + "/marker"))); got != want {
		t.Fatalf("%s holds %q, want %q", name, got, want)
	}
}

// wantTidy fails if the store holds anything that no image uses.
func wantTidy(t *testing.T, store *Store) {
	t.Helper()
	if left := must(os.ReadDir(store.path(stagingDir))); len(left) > 0 {
		t.Errorf("staging holds %v", left)
	}
	used := store.index.Load().layers()
	for _, layer := range must(os.ReadDir(store.path(layersDir))) {
		if !used[layer.Name()] {
			t.Errorf("no image uses the layer %s", layer.Name())
		}
	}
}

// changeTimes differs after any write beneath dir.
func changeTimes(t *testing.T, dir string) map[string]string {
	times := map[string]string{}
	check(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		var stat unix.Stat_t
		check(t, unix.Lstat(path, &stat))
		times[path] = fmt.Sprint(stat.Ino, stat.Ctim)
		return err
	}))
	return times
}
