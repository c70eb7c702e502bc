package datadir_test

import (
	"errors"
	"io/fs"
	"strings"
	"syscall"
	"testing"

	"mini/internal/datadir"
)

func TestOnlyFaultsOfThePlaceGetItsRemedy(t *testing.T) {
	dir, err := datadir.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	for cause, remedy := range map[error]string{syscall.ENOSPC: "free some space", syscall.EROFS: "--data-dir", syscall.EACCES: "--data-dir"} {
		err := dir.Explain(&fs.PathError{Op: "write", Path: "state.db", Err: cause})
		if !errors.Is(err, cause) || !strings.Contains(err.Error(), remedy) {
			t.Errorf("%v gave %v", cause, err)
		}
	}
	if got := dir.Explain(errors.New("damaged")).Error(); got != "damaged" {
		t.Errorf("another fault became %q", got)
	}
}
