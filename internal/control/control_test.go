package control_test

import (
	"errors"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"mini/internal/control"
)

func TestCallsReachTheRunningProcessWhateverTheLengthOfThePath(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("long", 50))
	call := func(path string) (string, error) {
		body, err := control.Call(t.Context(), dir, http.MethodGet, path, nil)
		if err != nil {
			return "", err
		}
		defer body.Close()
		text, err := io.ReadAll(body)
		return string(text), err
	}
	routes := http.NewServeMux()
	routes.HandleFunc("/good", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") })
	routes.HandleFunc("/bad", func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "no luck", http.StatusConflict) })
	for range 2 {
		if _, err := call("/good"); !errors.Is(err, control.ErrNotRunning) {
			t.Fatalf("with nobody there: %v", err)
		}
		stop, err := control.Serve(dir, routes)
		if err != nil {
			t.Fatal(err)
		}
		answer, err := call("/good")
		if _, refusal := call("/bad"); answer != "hello" || err != nil || refusal == nil || refusal.Error() != "no luck" {
			t.Errorf("got %q, %v and %v", answer, err, refusal)
		}
		stop()
	}
}
