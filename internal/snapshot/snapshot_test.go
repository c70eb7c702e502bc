package snapshot

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"

	"mini/internal/datadir"
	"mini/internal/reconcile"
	"mini/internal/store"
	"mini/internal/store/bolt"
	"mini/internal/store/storetest"
	"mini/internal/testenv/fixture"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type server struct {
	Source
	Store *bolt.Store
	t     *testing.T
}

func openServer(t *testing.T, dir string) server {
	db := must(bolt.Open(filepath.Join(dir, datadir.StoreFile), bolt.Options{}))
	t.Cleanup(func() { _ = db.Close() })
	fixture.Must(t, db.Register(t.Context(), storetest.Things(false)))
	return server{Source{dir, db}, db, t}
}

func newServer(t *testing.T, authority string) server {
	s := openServer(t, t.TempDir())
	s.file(datadir.AuthorityFile, authority)
	s.file("server/cred/sub/some.key", "key")
	s.file("server/node-token", "token")
	s.put("default/a: 100%", "one")
	return s
}

func (s server) file(name, content string) {
	path := filepath.Join(s.DataDir, name)
	fixture.Must(s.t, os.MkdirAll(filepath.Dir(path), 0o700))
	fixture.Must(s.t, os.WriteFile(path, []byte(content), 0o600))
}

func (s server) put(key, value string) int64 {
	return must(s.Store.Write(s.t.Context(), storetest.Change(key, value, nil))).Revision
}

func (s server) snapshot() []byte {
	var out bytes.Buffer
	fixture.Must(s.t, s.Write(&out, false))
	return out.Bytes()
}

func (s server) records() map[string]string {
	all := map[string]string{}
	fixture.Must(s.t, s.Store.Dump(func(d store.Dump) error {
		return d.Each(func(collection, key string, _ int64, record []byte) error {
			all[collection+" "+key] = string(record)
			return nil
		})
	}))
	return all
}

func contents(dir string, parts ...string) map[string]string {
	all := map[string]string{}
	for _, name := range must(datadir.Files(dir, parts...)) {
		all[name] = string(must(os.ReadFile(filepath.Join(dir, name))))
	}
	return all
}

func TestARestoreBringsBackEverythingAndKeepsWhatItReplaces(t *testing.T) {
	s := newServer(t, "first")
	for i := range 5 { // More than one of Build's transactions.
		s.put(fmt.Sprint("default/big", i), strings.Repeat("x", 1<<20))
	}
	other := newServer(t, "second")
	other.file("server/tls/stray.key", "stray")
	other.file("server/manifests/app.yaml", "app")
	fixture.Must(t, other.Store.Close())
	old := contents(other.DataDir, append(keyParts(), datadir.StoreFile)...)

	_, kept, err := Restore(other.DataDir, bytes.NewReader(s.snapshot()))
	fixture.Must(t, err)
	fixture.Same(t, "keys", contents(other.DataDir, keyParts()...), contents(s.DataDir, keyParts()...))
	fixture.Same(t, "records", openServer(t, other.DataDir).records(), s.records())
	fixture.Same(t, "manifests", len(contents(other.DataDir, "server/manifests")), 1)
	fixture.Same(t, "kept", contents(kept, "."), old)
}

// The file was written by the first release of this format, and must never be made again.
func TestFormatOneIsRestored(t *testing.T) {
	dir := t.TempDir()
	_, _, err := Restore(dir, bytes.NewReader(must(os.ReadFile("testdata/format-1.tar.gz"))))
	fixture.Must(t, err)
	must(openServer(t, dir).Store.Get(t.Context(), storetest.Things(false).Name, "default/a: 100%"))
	fixture.Same(t, "token", contents(dir, "server/node-token"), map[string]string{"server/node-token": "token"})
}

func TestNoRevisionIsUsedAgain(t *testing.T) {
	s := newServer(t, "ca")
	saved := s.snapshot()
	last, again := s.put("default/later", ""), t.TempDir()
	for _, dir := range []string{t.TempDir(), again, again} {
		_, _, err := Restore(dir, bytes.NewReader(saved))
		fixture.Must(t, err)
		restored := openServer(t, dir)
		if first := restored.put("default/new", ""); first <= last {
			t.Fatalf("revision %d follows %d", first, last)
		}
		last = restored.put("default/newer", "")
		fixture.Must(t, restored.Store.Close())
	}
	header, stuck := Header{Ceiling: 7, Created: time.Now()}, time.Unix(0, 0)
	if a, b := revisionAfter(header, 0, stuck), revisionAfter(header, 0, stuck); a == b || min(a, b) < jump || revisionAfter(header, 1<<60, stuck) <= 1<<60 {
		t.Errorf("with a wrong clock: %d and %d", a, b)
	}
}

func TestABadSnapshotChangesNothing(t *testing.T) {
	s := newServer(t, "ca")
	good := s.snapshot()
	edited := func(old, new string) []byte {
		var out bytes.Buffer
		packed := gzip.NewWriter(&out)
		must(packed.Write(bytes.Replace(must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(good))))), []byte(old), []byte(new), 1)))
		fixture.Must(t, packed.Close())
		return out.Bytes()
	}
	var failed bytes.Buffer
	_ = Source{t.TempDir(), s.Store}.Write(&failed, false)
	fixture.Must(t, s.Store.Close())
	before := contents(s.DataDir, "server")
	for want, bad := range map[string][]byte{
		"empty": nil, "not a mini snapshot": []byte("some text in a file"), "cut off": good[:len(good)-1], "server-ca.crt is missing": failed.Bytes(),
		"newer mini": edited(`"format":1`, `"format":2`), "checksum is wrong": edited(`"objects":1`, `"objects":2`), "unreadable": edited("one", "two"),
	} {
		if _, _, err := Restore(s.DataDir, bytes.NewReader(bad)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		fixture.Same(t, "files", contents(s.DataDir, "server"), before)
	}
	for length := range len(good) {
		if _, err := Verify(bytes.NewReader(good[:length])); err == nil {
			t.Fatalf("%d of %d bytes pass", length, len(good))
		}
	}
}

// stalled is a reader that has stopped reading.
type stalled struct{ reached, release chan struct{} }

func (s stalled) Write(data []byte) (int, error) {
	select {
	case s.reached <- struct{}{}:
	case <-s.release:
	}
	<-s.release
	return len(data), nil
}

func TestWritesGoOnDuringASave(t *testing.T) {
	s, out := newServer(t, "ca"), stalled{make(chan struct{}), make(chan struct{})}
	done := make(chan error)
	go func() { done <- s.Write(out, false) }()
	<-out.reached
	// Enough to grow the file many times. The test hangs if that waits for the reader.
	for i := range 8 {
		s.put(fmt.Sprint("default/", i), strings.Repeat("x", 1<<20))
	}
	close(out.release)
	fixture.Must(t, <-done)
}

func TestTheScheduleSavesOnlyChangesAndPrunesOnlyItsOwn(t *testing.T) {
	folder := t.TempDir()
	save := func(s server, name string, automatic bool) string {
		return must(Save(folder, name, func(out io.Writer) error { return s.Write(out, automatic) })).Path
	}
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(30 * year) // to a clock that has been set
		s := newServer(t, "ca")
		notes := filepath.Join(folder, "mini-auto-notes.tar.gz")
		fixture.Must(t, os.WriteFile(notes, []byte("not a snapshot at all"), 0o600))
		foreign := []string{notes, save(s, "", false), save(s, "renamed.tar.gz", true), save(newServer(t, "other"), "", true)}
		schedule := Schedule{Source: s.Source, Folder: folder, Interval: 24 * time.Hour, Keep: 2}
		start := func() context.CancelFunc {
			ctx, stop := context.WithCancel(t.Context())
			go func() { _ = schedule.Run(ctx, reconcile.NewHealth("snapshots", logrus.New())) }()
			return stop
		}
		after := func(wait time.Duration, want ...int) {
			t.Helper()
			time.Sleep(wait)
			synctest.Wait()
			var objects []int
			for _, file := range must(schedule.own(must(Verify(bytes.NewReader(s.snapshot()))).Cluster, true)) {
				objects = append(objects, file.Objects)
			}
			fixture.Same(t, "objects in each", objects, want)
		}
		change := func() { s.put(fmt.Sprint("default/", rand.Int()), "") }
		stop := start()
		after(time.Minute)
		after(time.Hour, 1)
		after(72*time.Hour, 1)
		change()
		after(24*time.Hour, 1, 2)
		change()
		stop()
		defer start()()
		after(time.Hour, 1, 2)
		after(24*time.Hour, 2, 3)
		for _, path := range foreign {
			must(os.Stat(path))
		}
		fixture.Same(t, "mode", must(os.Stat(foreign[1])).Mode(), 0o600)
	})
}

func TestADamagedSnapshotIsSavedAgainAlthoughNothingHasChanged(t *testing.T) {
	schedule := Schedule{Source: newServer(t, "ca").Source, Folder: t.TempDir(), Interval: time.Hour, Keep: 2}
	must(schedule.step(t.Context(), false))
	only := must(Latest(schedule.Folder))
	fixture.Must(t, os.Truncate(only.Path, only.Size-4))
	must(schedule.step(t.Context(), false))
	must(schedule.step(t.Context(), false))
	fixture.Same(t, "snapshots", len(must(List(schedule.Folder))), 2)
	must(Latest(schedule.Folder))
}

func TestTheFolderOfAStoppedServerIsTheOneItLastUsed(t *testing.T) {
	dir := newServer(t, "ca").DataDir
	for _, folder := range []string{DefaultFolder(dir), "/mnt/my usb ", "/mnt/other", DefaultFolder(dir)} {
		fixture.Must(t, NoteFolder(dir, folder))
		fixture.Same(t, "folder", FolderOf(t.Context(), dir), folder)
	}
}

func TestASaveCompletesARestoreThatWasCutShort(t *testing.T) {
	s := newServer(t, "ca")
	fixture.Must(t, s.Store.Close())
	s.file("server/restore/parts", datadir.StoreFile)
	s.file("server/restore/new/"+datadir.StoreFile, "")
	fixture.Must(t, os.Rename(filepath.Join(s.DataDir, datadir.StoreFile), filepath.Join(s.DataDir, "server/restore/new", datadir.StoreFile)))
	var out bytes.Buffer
	fixture.Must(t, Take(t.Context(), s.DataDir, &out))
	fixture.Same(t, "objects", must(Verify(&out)).Objects, 1)
}

func TestOrderComesFromRevisionsAndADamagedSnapshotIsPassedOver(t *testing.T) {
	folder, dir := t.TempDir(), ""
	var saved []File
	save := func(s server) {
		s.put(fmt.Sprint("default/", len(saved)), "")
		saved = append(saved, must(Save(folder, "", func(out io.Writer) error { return s.Write(out, true) })))
		fixture.Must(t, Schedule{Folder: folder, Keep: 2}.prune(saved[len(saved)-1]))
	}
	s := newServer(t, "ca")
	save(s)
	dir = s.DataDir
	fixture.Must(t, s.Store.Close())
	// In here the year is 2000.
	synctest.Test(t, func(t *testing.T) {
		s := openServer(t, dir)
		save(s)
		save(s)
		fixture.Must(t, os.Truncate(saved[2].Path, saved[2].Size-4))
		fixture.Same(t, "latest", must(Latest(folder)).Path, saved[1].Path)
		save(s)
	})
	var left []string
	for _, file := range must(List(folder)) {
		left = append(left, file.Path+file.Fault)
	}
	fixture.Same(t, "left", left, []string{saved[1].Path, saved[2].Path + "it is cut off", saved[3].Path})
}

// Each bubble's clock starts in 2000, so each is a boot.
func TestAServerThatIsOffEachNightSavesWhateverItsClockSays(t *testing.T) {
	for name, boots := range map[string][]time.Duration{"never set": {0, 0}, "ahead once": {90 * year, 30 * year}} {
		folder, dir := t.TempDir(), t.TempDir()
		for boot, clock := range boots {
			synctest.Test(t, func(t *testing.T) {
				time.Sleep(clock)
				s := openServer(t, dir)
				s.file(datadir.AuthorityFile, "ca")
				s.put(fmt.Sprint("default/", boot), "")
				day, stop := context.WithTimeout(t.Context(), 12*time.Hour)
				defer stop()
				fixture.Must(t, Schedule{Source: s.Source, Folder: folder, Interval: 24 * time.Hour, Keep: 5}.Run(day, reconcile.NewHealth("snapshots", logrus.New())))
				fixture.Same(t, name, len(must(List(folder))), boot+1)
			})
		}
	}
}
