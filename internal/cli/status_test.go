package cli

import (
	"io"
	"net/http"
	"testing"

	"mini/internal/control"
)

func TestAnAnswerThatBreaksOffStillGivesAReport(t *testing.T) {
	for _, sent := range []string{"", `{"healthy": true, "ro`} {
		dir := t.TempDir()
		stop, err := control.Serve(dir, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if sent != "" {
				_, _ = io.WriteString(w, sent)
				_ = http.NewResponseController(w).Flush()
			}
			panic(http.ErrAbortHandler)
		}))
		if err != nil {
			t.Fatal(err)
		}
		report, err := fetchStatus(t.Context(), dir)
		if stop(); err != nil || report.Healthy || len(report.Problems) == 0 {
			t.Errorf("after %q: %+v, %v", sent, report, err)
		}
	}
}
