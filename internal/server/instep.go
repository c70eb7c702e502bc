package server

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"mini/internal/join"
	"mini/internal/kinds"
	"mini/internal/tunnel"
)

// inStep has each request see all that other servers had acknowledged when it came, in the checks of
// its sender too. It also serves those servers' own route.
func (s *server) inStep(ctx context.Context, next http.Handler) http.Handler {
	if s.shared == nil {
		return next
	}
	if s.nodes.own != nil {
		s.nodes.tunnels.Share(ctx, s.Node.Name, tunnel.Handler(s.nodes.own, s.api))
	}
	builtIn := kinds.OwnGroups()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		first, rest, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
		if slices.Contains([]string{"livez", "readyz", "healthz", "version", "metrics"}, first) {
			next.ServeHTTP(w, r)
			return
		}
		if s.shared.Sync(r.Context()) != nil {
			// The sender is not known yet, so the cause is left to the log.
			refusal := apierrors.NewServiceUnavailable("the datastore, etcd, is out of reach or has no quorum: see 'mini status' on the server").ErrStatus
			refusal.APIVersion, refusal.Kind = "v1", "Status"
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusServiceUnavailable)
			_ = json.NewEncoder(w).Encode(refusal)
			return
		}
		if group, _, _ := strings.Cut(rest, "/"); first == "openapi" || first == "apis" && (group == "" || !builtIn[group]) {
			_ = s.shared.definitions.CatchUp(r.Context()) // Its loop reports what fails.
		}
		if r.URL.Path == tunnel.RelayPath && join.IsPeer(r, s.keys.serverCA) {
			s.nodes.tunnels.Relay(w, r)
			return
		}
		next.ServeHTTP(w, r)
	})
}
