// Package aggregator lets other servers add APIs to the cluster's, as APIServices say.
package aggregator

import (
	"cmp"
	"context"
	"fmt"
	"io"
	stdlog "log"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	discoveryv2 "k8s.io/api/apidiscovery/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	registrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"mini/internal/auth"
	"mini/internal/callout"
	"mini/internal/client"
	"mini/internal/kinds"
)

// answerTimeout is how long a server may take to begin its answer.
const answerTimeout = time.Minute

// The headers by which a server learns who is calling. It trusts them for the certificate that comes with them.
const (
	userHeader  = "X-Remote-User"
	uidHeader   = "X-Remote-Uid"
	groupHeader = "X-Remote-Group"
	extraPrefix = "X-Remote-Extra-"
)

// Aggregator passes requests on. Its loop tells it where to.
type Aggregator struct {
	api    client.Interface
	caller *callout.Caller
	// own are the groups that mini cannot do without, so that no APIService takes them over.
	own map[string]bool

	mu      sync.RWMutex
	remotes map[schema.GroupVersion]*Remote
}

// Remote is one version of a group, as it was when last probed. It never changes.
type Remote struct {
	schema.GroupVersion
	// Discovery has the resources last heard of, and says whether they are stale.
	Discovery discoveryv2.APIVersionDiscovery
	// OpenAPI is the path and query of its version 3 document, if it has one.
	OpenAPI string

	spec      *registrationv1.APIServiceSpec
	caller    *callout.Caller
	available bool
}

// New takes a Caller that shows the certificate which such servers are told to trust.
func New(api client.Interface, caller *callout.Caller) *Aggregator {
	return &Aggregator{api: api, caller: caller, own: kinds.OwnGroups(), remotes: map[schema.GroupVersion]*Remote{}}
}

// Remote gives nil for what mini serves itself. A nil Aggregator has none.
func (a *Aggregator) Remote(gv schema.GroupVersion) *Remote {
	if a == nil {
		return nil
	}
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.remotes[gv]
}

// Remotes gives them all, by group, and the preferred version first.
func (a *Aggregator) Remotes() []*Remote {
	if a == nil {
		return nil
	}
	a.mu.RLock()
	defer a.mu.RUnlock()
	return slices.SortedFunc(maps.Values(a.remotes), func(a, b *Remote) int {
		return cmp.Or(strings.Compare(a.Group, b.Group), cmp.Compare(b.spec.VersionPriority, a.spec.VersionPriority),
			version.CompareKubeAwareVersionStrings(b.Version, a.Version))
	})
}

func (a *Aggregator) set(gv schema.GroupVersion, remote *Remote) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.remotes[gv] = remote; remote == nil {
		delete(a.remotes, gv)
	}
}

func (r *Remote) route() (*url.URL, *http.Transport, error) {
	service := r.spec.Service
	return r.caller.Route(callout.Target{CABundle: r.spec.CABundle, Insecure: r.spec.InsecureSkipTLSVerify,
		Service: &callout.Service{Namespace: service.Namespace, Name: service.Name, Port: *service.Port}})
}

// vouch names the user, and removes whatever the client itself said of that.
func vouch(header http.Header, user *auth.User) {
	for name := range header {
		if name == "Authorization" || strings.HasPrefix(name, "X-Remote-") || strings.HasPrefix(name, "Impersonate-") {
			delete(header, name)
		}
	}
	header[userHeader], header[groupHeader] = []string{user.Name}, user.Groups
	if user.UID != "" {
		header.Set(uidHeader, user.UID)
	}
	for key, values := range user.Extra {
		header[extraPrefix+strings.ReplaceAll(url.QueryEscape(key), "+", "%20")] = values
	}
}

// Serve passes on the request of a user who may make it. It gives an error only if it has not begun to answer.
func (r *Remote) Serve(w http.ResponseWriter, request *http.Request, user *auth.User) (failure error) {
	unavailable := func(cause any) error {
		return apierrors.NewServiceUnavailable(fmt.Sprintf("the API %s is unavailable: %v", r.GroupVersion, cause))
	}
	if !r.available {
		return unavailable("see 'kubectl get apiservice " + r.Version + "." + r.Group + "'")
	}
	address, transport, err := r.route()
	if err != nil {
		return unavailable(err)
	}
	ctx, cancel := context.WithCancelCause(request.Context())
	defer cancel(nil)
	patience := time.AfterFunc(answerTimeout, func() { cancel(fmt.Errorf("no answer in %s", answerTimeout)) })
	defer patience.Stop()
	proxy := httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, ErrorLog: stdlog.New(io.Discard, "", 0),
		Rewrite: func(passed *httputil.ProxyRequest) {
			passed.Out.URL.Scheme, passed.Out.URL.Host, passed.Out.Host = address.Scheme, address.Host, ""
			passed.SetXForwarded()
			vouch(passed.Out.Header, user)
		},
		ModifyResponse: func(response *http.Response) error {
			patience.Stop()
			if response.StatusCode/100 == 3 && response.Header.Get("Location") != "" {
				// The client would follow it with its own credentials.
				return fmt.Errorf("it answers with a redirect, %s", response.Status)
			}
			for name := range response.Header {
				w.Header().Del(name)
			}
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			failure = unavailable(cmp.Or(context.Cause(ctx), err))
		},
	}
	proxy.ServeHTTP(w, request.WithContext(ctx))
	return failure
}
