// Package apiserver speaks Kubernetes' HTTP: routes, codecs, discovery and streams. What a
// request means for an object is the registry's business.
package apiserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/gorilla/mux"
	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"mini/internal/aggregator"
	"mini/internal/auth"
	"mini/internal/auth/token"
	"mini/internal/inflight"
	"mini/internal/kinds"
	"mini/internal/kinds/wire"
	"mini/internal/metrics"
	"mini/internal/reconcile"
	"mini/internal/registry"
	"mini/internal/usage"
)

// Nodes reaches a node, by its name or by a pod that it runs.
type Nodes interface {
	Logs(ctx context.Context, pod *corev1.Pod, options *corev1.PodLogOptions) (io.ReadCloser, error)
	// Exec, Attach and PortForward take over the connection. They give an error only if they have
	// not begun to answer.
	Exec(w http.ResponseWriter, r *http.Request, pod *corev1.Pod, options *corev1.PodExecOptions) error
	Attach(w http.ResponseWriter, r *http.Request, pod *corev1.Pod, options *corev1.PodAttachOptions) error
	PortForward(w http.ResponseWriter, r *http.Request, pod *corev1.Pod, options *corev1.PodPortForwardOptions) error
	// DialPod and DialHost have the node connect, to the address that it knows for the pod or itself.
	DialPod(ctx context.Context, pod *corev1.Pod, port uint16) (net.Conn, error)
	DialHost(ctx context.Context, node string, port uint16) (net.Conn, error)
	// Pages reaches what a kubelet would serve.
	Pages(node string) http.RoundTripper
}

// Config is what the handler needs.
type Config struct {
	Registry      *registry.Registry
	Authenticator auth.Authenticator
	Authorizer    auth.Authorizer
	Tokens        *token.Issuer
	Nodes         Nodes
	// Usage, if set, is served as metrics.k8s.io.
	Usage *usage.Gatherer
	// Aggregator, if set, has the APIs that other servers add.
	Aggregator *aggregator.Aggregator
	// Placement explains where a pod could go.
	Placement func(context.Context, *corev1.Pod) (any, error)
	// Loops gives the state of the control plane, for /readyz.
	Loops func() []reconcile.Status
	// NodesTurn is passed by the nodes' requests, of which thousands can come at once. It may be nil.
	NodesTurn *inflight.Turnstile
	// Metrics, if set, adds to /metrics.
	Metrics func(*metrics.Page)
	Log     logrus.FieldLogger
}

type server struct {
	Config
	faults   *reconcile.Health
	unstored []*kinds.Kind
	requests metrics.Requests
	gate     *inflight.Gate
	// compressors has an element for each answer that is being compressed.
	compressors      chan struct{}
	spareCompressors sync.Pool
	shapes           wire.Shapes
	buffers          buffers
	pacer            pacer

	pressV2, pressV3 *press
}

// handler answers a request, or gives the error to answer it with.
type handler func(w http.ResponseWriter, r *http.Request) error

// New gives the handler of the whole API.
func New(config Config) http.Handler {
	s := &server{Config: config, faults: reconcile.NewHealth("api", config.Log), unstored: kinds.Reviews()}
	if config.Usage != nil {
		s.unstored = append(s.unstored, kinds.Usage()...)
	}
	s.NodesTurn = cmp.Or(s.NodesTurn, &inflight.Turnstile{})
	s.gate, s.compressors = inflight.NewGate(), make(chan struct{}, maxCompressors)
	// Clients keep a version 3 document under its hash, so the server need not.
	s.pressV2, s.pressV3 = newPress(time.Minute), newPress(time.Second)
	router := mux.NewRouter().SkipClean(true)
	// Nothing but health and version is open to strangers.
	router.Handle("/{probe:healthz|livez|readyz}{check:(?:/.*)?}", s.serve(readOnly(s.health)))
	router.Handle("/version{slash:/?}", s.serve(readOnly(serveVersion)))

	for path, h := range map[string]handler{
		"/":                                  s.rootPaths,
		"/api{slash:/?}":                     s.legacyVersions,
		"/api/{version}{slash:/?}":           s.resourceList,
		"/apis{slash:/?}":                    s.groupList,
		"/apis/{group}{slash:/?}":            s.group,
		"/apis/{group}/{version}{slash:/?}":  s.resourceList,
		"/metrics":                           s.metrics,
		"/openapi/v2":                        s.openAPIV2,
		"/openapi/v3{slash:/?}":              s.openAPIIndex,
		"/openapi/v3/api/{version}":          s.openAPIV3,
		"/openapi/v3/apis/{group}/{version}": s.openAPIV3,
		"/.well-known/openid-configuration{slash:/?}": openIDConfiguration,
		token.KeySetPath + "{slash:/?}":               s.keySet,
	} {
		router.Handle(path, s.serve(s.guard(s.orRemote(readOnly(tagged(h))))))
	}
	router.Handle("/mini/v1/placement", s.serve(readOnly(s.placement)))
	router.Handle(wire.BundlePath, s.serve(s.serveBundle))
	router.NotFoundHandler = s.serve(s.guard(s.orRemote(s.resource)))
	return s.counted(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// No route is that deep under these two, and the router would try each one's expression.
		path := r.URL.Path
		if depth := strings.Count(strings.TrimSuffix(path, "/"), "/"); depth > 2 && strings.HasPrefix(path, "/api/") || depth > 3 && strings.HasPrefix(path, "/apis/") {
			router.NotFoundHandler.ServeHTTP(w, r)
		} else {
			router.ServeHTTP(w, r)
		}
	}))
}

// serve turns errors and panics into a Status.
func (s *server) serve(h handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(auditID, requestID(r))
		w.Header().Set("Cache-Control", "no-cache, private")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		err := reconcile.Recovering(func() error { return h(w, r) })
		if err == nil {
			return
		}
		if errors.Is(err, errCutShort) {
			// Part of the answer is out, so only a broken stream can say that it is incomplete.
			panic(http.ErrAbortHandler)
		}
		status := statusOf(err)
		_, notOurs := errors.AsType[elsewhere](err)
		if !notOurs && (status.Code == http.StatusInternalServerError || status.Code == http.StatusServiceUnavailable) {
			s.faults.Fault(fmt.Errorf("%s %q: %w", r.Method, r.URL.Path, err))
		}
		writeStatus(w, r, status)
	})
}

const auditID = "Audit-Id"

// requestID lets a client's log and a proxy's speak of the same request.
func requestID(r *http.Request) string {
	const longest = 64
	if given := r.Header.Get(auditID); given != "" && len(given) <= longest {
		return given
	}
	return string(uuid.NewUUID())
}

func readOnly(next handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			return methodNotAllowed()
		}
		return next(w, r)
	}
}
