package datadir

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAReplacementThatWasCutShortIsCompletedByTheNextOpen(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	write := func(path, content string) {
		check(os.MkdirAll(filepath.Dir(path), 0o700))
		check(os.WriteFile(path, []byte(content), 0o600))
	}
	dir, err := Open(t.TempDir())
	check(err)
	write(dir.Join("server/a"), "old")
	replacement, err := dir.Replace()
	check(err)
	write(replacement.Path("server/a"), "new")
	write(replacement.Path("server/z/b"), "new")
	// A folder in the way stops it after the first file.
	check(os.MkdirAll(dir.Join("server/z/b"), 0o700))
	if _, err := replacement.Commit("server/a", "server/z"); err == nil {
		t.Fatal("it was not stopped")
	}
	replacement.Abandon()
	check(dir.Close())
	if _, err := Open(dir.Path); err == nil {
		t.Fatal("half of a replacement was opened")
	}
	check(os.Remove(dir.Join("server/z/b")))
	dir, err = Open(dir.Path)
	check(err)
	defer dir.Close()
	files, err := Files(dir.Path, "server")
	check(err)
	found := ""
	for _, name := range files {
		content, err := os.ReadFile(dir.Join(name))
		check(err)
		found += filepath.Base(name) + "=" + string(content) + " "
	}
	if found != "a=new a=old b=new " {
		t.Errorf("found %s in %v", found, files)
	}
}
