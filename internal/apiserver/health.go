package apiserver

import (
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strings"

	"github.com/gorilla/mux"
	kubeversion "k8s.io/apimachinery/pkg/version"

	"mini/internal/reconcile"
	"mini/internal/version"
)

// health answers /livez by answering at all, and /readyz and /healthz by the state of each loop.
// Strangers can ask, so it gives no error text.
func (s *server) health(w http.ResponseWriter, r *http.Request) error {
	probe, only := mux.Vars(r)["probe"], strings.Trim(mux.Vars(r)["check"], "/")
	checks := []reconcile.Status{{Name: "ping", Ready: true}}
	if probe != "livez" {
		checks = append(checks, s.Loops()...)
	}
	query := r.URL.Query()
	checks = slices.DeleteFunc(checks, func(check reconcile.Status) bool {
		return only != "" && check.Name != only || slices.Contains(query["exclude"], check.Name)
	})
	if only != "" && len(checks) == 0 {
		return noSuchResource()
	}
	var report []byte
	code, verdict := http.StatusOK, "passed"
	for _, check := range checks {
		if check.Ready {
			report = fmt.Appendf(report, "[+]%s ok\n", check.Name)
		} else {
			report = fmt.Appendf(report, "[-]%s failed: not running\n", check.Name)
			code, verdict = http.StatusInternalServerError, "failed"
		}
	}
	report = fmt.Appendf(report, "%s check %s\n", probe, verdict)
	if code == http.StatusOK && !query.Has("verbose") {
		report = []byte("ok")
	}
	send(w, code, "text/plain; charset=utf-8", report)
	return nil
}

func serveVersion(w http.ResponseWriter, _ *http.Request) error {
	return sendJSON(w, kubeversion.Info{
		Major: version.KubernetesMajor, Minor: version.KubernetesMinor, GitVersion: version.Kubernetes,
		GoVersion: runtime.Version(), Compiler: runtime.Compiler, Platform: runtime.GOOS + "/" + runtime.GOARCH,
	})
}
