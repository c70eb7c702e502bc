package store

import (
	"errors"
	"runtime"
	"testing"
)

func TestAKeptEncodingOutlastsACollectionButAFailureDoesNot(t *testing.T) {
	item := &Item{}
	if _, err := item.Kept(func() ([]byte, error) { return nil, errors.New("no") }); err == nil {
		t.Error("the failure is lost")
	}
	for _, text := range []string{"first", "second"} {
		if got, err := item.Kept(func() ([]byte, error) { return []byte(text), nil }); string(got) != "first" || err != nil {
			t.Errorf("got %q, %v", got, err)
		}
		runtime.GC()
	}
}
