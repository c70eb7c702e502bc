package image

import (
	"bytes"
	"errors"
	"os"
	"testing"
)

func TestRemoveFreesOnlyWhatNothingElseNeeds(t *testing.T) {
	store := open(t, t.TempDir(), Options{})
	for name, top := range map[string]string{"app:1": "one", "app:stable": "one", "app:2": "two"} {
		must(store.ImportStream(t.Context(), "stdin", bytes.NewReader(gzipped(archiveOf(name, marker("base"), marker(top))))))
	}
	layers := func() int { return len(must(os.ReadDir(store.path(layersDir)))) - 1 }
	remove := func(name string, verdict error, wantLayers int) error {
		t.Helper()
		_, free, err := store.Remove(name, func(*Image, Removal) error { return verdict })
		if err == nil {
			free()
		}
		if layers() != wantLayers {
			t.Fatalf("%d layers after removing %s, want %d", layers(), name, wantLayers)
		}
		return err
	}
	wantError(t, remove("app:2", errors.New("in use"), 3), "in use")
	wantError(t, remove("app:3", nil, 3), "not present")
	check(t, remove("app:1", nil, 3))
	wantMarker(t, store, "app:stable", "one")
	check(t, remove("app:stable", nil, 2))
	wantMarker(t, store, "app:2", "two")
	check(t, remove(must(store.Lookup("app:2")).ID[7:19], nil, 0))
	if left := store.index.Load(); len(left.Names)+len(left.Images)+len(left.Archives) > 0 {
		t.Errorf("left: %+v", left)
	}
	wantTidy(t, store)
}
