package join

import (
	"context"
	"crypto/ecdsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"

	"mini/internal/auth"
	"mini/internal/client"
	"mini/internal/pki"
	"mini/internal/reconcile"
	"mini/internal/tunnel"
)

const (
	certificateLifetime = 365 * 24 * time.Hour
	// longestRequest makes a node ask again now and then: so a watch ends some time after the
	// right to it has, and a certificate is renewed on a connection that never breaks.
	longestRequest = 2 * time.Hour
)

// Config is what the server's side of joining needs.
type Config struct {
	API      client.Interface
	ClientCA *pki.Authority
	// Token is the server's own, with its AuthorityHash.
	Token    Token
	Settings Settings
	// OwnNode is the name of the server's node, if it has one.
	OwnNode string
	Tunnels *tunnel.Hub
	// Images, if set, serves imported images. Only nodes reach it.
	Images http.Handler
	// Servers, if set, gives the address and port of each live server.
	Servers func() []string
}

// Gate stands before the API. It serves the agents' own routes, and lets a node's certificate
// pass only while the very Node that it was issued for exists.
type Gate struct {
	Config
	ownKey  func() ([]byte, error)
	guesses guessLimiter

	mu sync.Mutex
	// standing ends, for each Node, with its deletion.
	standing map[types.UID]standing
}

type standing struct {
	context.Context
	revoke context.CancelFunc
}

// NewGate gives a Gate, whose Revoker must be run.
func NewGate(config Config) *Gate {
	return &Gate{
		Config: config, standing: map[types.UID]standing{}, guesses: guessLimiter{paidUpAt: lru.New(guessers)},
		ownKey: sync.OnceValues(func() ([]byte, error) { return proofKey(config.Token.Secret, config.Token.AuthorityHash) }),
	}
}

// issue binds a certificate to a Node by the serial number in its subject.
func (g *Gate) issue(name string, uid types.UID, key *ecdsa.PublicKey) ([]byte, error) {
	subject := pkix.Name{CommonName: auth.NodeUserPrefix + name, Organization: []string{auth.GroupNodes}, SerialNumber: string(uid)}
	certificate, err := g.ClientCA.IssueClient(subject, key, certificateLifetime)
	if err != nil {
		return nil, err
	}
	return certificate.Raw, nil
}

// claimedNode gives what a request's certificate says of its Node, true or not.
func claimedNode(r *http.Request) (leaf *x509.Certificate, name string, uid types.UID) {
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 {
		return nil, "", ""
	}
	leaf = r.TLS.PeerCertificates[0]
	if name, isNode := strings.CutPrefix(leaf.Subject.CommonName, auth.NodeUserPrefix); isNode {
		return leaf, name, types.UID(leaf.Subject.SerialNumber)
	}
	return nil, "", ""
}

// Before puts the gate in front of the API's handler.
func (g *Gate) Before(api http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == joinPath {
			answer, err := g.join(w, r)
			reply(w, answer, err)
			return
		}
		leaf, name, uid := claimedNode(r)
		if uid == "" {
			api.ServeHTTP(w, r)
			return
		}
		node, err := g.standingOf(r.Context(), name, uid)
		if err != nil {
			reply(w, nil, err)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), longestRequest)
		defer cancel()
		defer context.AfterFunc(node, cancel)()
		forImages := g.Images != nil && strings.HasPrefix(r.URL.Path, imagesPath)
		switch r = r.WithContext(ctx); {
		case r.URL.Path != helloPath && r.URL.Path != tunnel.Path && !forImages:
			api.ServeHTTP(w, r)
		case leaf.CheckSignatureFrom(g.ClientCA.Certificate) != nil:
			reply(w, nil, refuse(http.StatusUnauthorized, "the node's certificate is not this cluster's"))
		case forImages:
			g.Images.ServeHTTP(w, r)
		case r.URL.Path == helloPath:
			answer, err := g.hello(leaf, name, uid, r.URL.Query().Has("renew"))
			reply(w, answer, err)
		default:
			g.Tunnels.Serve(node, w, r, name)
		}
	})
}

// hello goes by the server's clock alone, and renews even a certificate that has expired: a board
// that lay in a drawer for years is still that Node.
func (g *Gate) hello(leaf *x509.Certificate, name string, uid types.UID, renew bool) (answer *greeting, err error) {
	answer = g.greeting()
	if key, usable := leaf.PublicKey.(*ecdsa.PublicKey); usable && (renew || time.Until(leaf.NotAfter) < certificateLifetime/2) {
		answer.Certificate, err = g.issue(name, uid, key)
	}
	return answer, err
}

func (g *Gate) greeting() *greeting {
	answer := &greeting{Settings: g.Settings}
	if g.Servers != nil {
		answer.Servers = g.Servers()
	}
	return answer
}

func reply(w http.ResponseWriter, answer *greeting, err error) {
	if refused, isRefusal := errors.AsType[*refusal](err); isRefusal {
		http.Error(w, refused.text, refused.code)
	} else if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	} else {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(answer)
	}
}

// standingOf looks at the Node under the lock, so that a deletion either shows here or finds the
// standing to revoke.
func (g *Gate) standingOf(ctx context.Context, name string, uid types.UID) (context.Context, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	node, err := client.Nodes(g.API).Metadata().Get(ctx, "", name)
	// IsNotFound allocates even for nil, which can draft the holder of the lock into a collection.
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, err
	}
	if err != nil || node.GetUID() != uid {
		return nil, refuse(http.StatusUnauthorized, "the Node was deleted, which revoked its certificate")
	}
	s, known := g.standing[uid]
	if !known {
		s.Context, s.revoke = context.WithCancel(context.Background())
		g.standing[uid] = s
	}
	return s, nil
}

// Revoker is the loop that ends the open requests of a Node that is deleted.
func (g *Gate) Revoker() reconcile.Runner {
	return reconcile.RunnerFunc(func(ctx context.Context, health *reconcile.Health) error {
		return client.Nodes(g.API).Metadata().Subscribe(ctx, client.Selector{}, func(old, node client.Object) {
			if old == nil || node != nil && node.GetUID() == old.GetUID() {
				return
			}
			g.mu.Lock()
			defer g.mu.Unlock()
			if s, known := g.standing[old.GetUID()]; known {
				s.revoke()
				delete(g.standing, old.GetUID())
			}
		}, health.Ready)
	})
}
