package join

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509/pkix"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/lru"

	"mini/internal/client"
	"mini/internal/pki"
	"mini/internal/reconcile"
	"mini/internal/testenv/cluster"
	"mini/internal/tunnel"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func fails(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got %v, want %q in it", err, part)
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is a Gate behind real TLS. In place of the API there is a request that never ends.
type rig struct {
	*Gate
	t       *testing.T
	api     *cluster.Cluster
	address string
}

func serveTLS(t *testing.T, authority *pki.Authority, handler http.Handler) string {
	server := httptest.NewUnstartedServer(handler)
	serving := authority.NewServing(nil)
	server.TLS = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		return &tls.Config{GetCertificate: serving.GetCertificate, ClientAuth: tls.RequestClientCert}, nil
	}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func newAuthority(t *testing.T) *pki.Authority { return must(pki.LoadAuthority(t.TempDir(), "ca")) }

func newRig(t *testing.T) *rig {
	t.Parallel()
	api, authority := cluster.New(t), newAuthority(t)
	must(client.Namespaces(api).Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem}}))
	// A secret in the form of an expiring one is not stretched, which under the race detector is slow.
	gate := NewGate(Config{
		API: api, ClientCA: newAuthority(t), Token: Token{HashAuthority(authority.Certificate), "server.0123456789abcdef"}, OwnNode: "server",
		Settings: Settings{ClusterCIDR: netip.MustParsePrefix("10.42.0.0/16"), Overlay: "vxlan"}, Tunnels: &tunnel.Hub{},
	})
	api.Go("revoker", func(client.Interface) reconcile.Runner { return gate.Revoker() })
	for !api.Supervisor.Statuses()[0].Ready {
		time.Sleep(time.Millisecond)
	}
	return &rig{gate, t, api, serveTLS(t, authority, gate.Before(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})))}
}

func (r *rig) enrol(dir, name string, token *Token) (*Member, error) {
	m := must(Open(dir, name, r.address, r.api.Log))
	return m, m.Enrol(r.t.Context(), token, []corev1.Taint{{Key: "a", Effect: corev1.TaintEffectNoSchedule}})
}

func (r *rig) refuses(name string, token *Token, parts ...string) {
	r.t.Helper()
	_, err := r.enrol(r.t.TempDir(), name, token)
	if fails(r.t, err, parts...); token != nil && strings.Contains(err.Error(), token.Secret) {
		r.t.Errorf("the secret is in %q", err)
	}
}

func TestTokensAsPeopleGiveThem(t *testing.T) {
	secret, hash := "0123456789abcdef", strings.Repeat("ab", 32)
	for text, want := range map[string]Token{
		secret: {"", secret}, "M1" + hash + "::" + secret: {hash, secret}, "\ufeff M1" + hash + "::" + secret + "\r\n": {hash, secret},
		`"M1` + hash + "::" + secret + "\"\n": {hash, secret}, "“" + secret + "”\u200b\x1a": {"", secret},
		"\xff\xfe" + strings.Join(strings.Split(secret+"\r\n", ""), "\x00") + "\x00": {"", secret},
	} {
		if got, err := ParseToken(text); got != want || err != nil {
			t.Errorf("%q: %v, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		"hunter2": "too short", strings.Repeat("ab", 20): "too plain", "M1" + hash + "::abc": "too short",
		"M1" + hash[2:] + "::" + secret: "damaged", "K10" + hash + "::server:" + secret: "k3s",
		"M1" + hash[:40]: "damaged", hash[9:] + "::" + secret: "damaged", "MINI_TOKEN=M1" + hash + "::" + secret: "other text",
	} {
		_, err := ParseToken(text)
		fails(t, err, want)
	}
}

func TestAJoinMakesTheNodeAndLastsWithoutTheToken(t *testing.T) {
	r, dir := newRig(t), t.TempDir()
	m := must(r.enrol(dir, "pi", &r.Token))
	node := must(client.Nodes(r.api).Get(t.Context(), "", "pi"))
	subject := m.certificate.Subject
	if subject.CommonName != "system:node:pi" || subject.Organization[0] != "system:nodes" || subject.SerialNumber != string(node.UID) ||
		len(node.Spec.Taints) != 1 || m.Settings().Overlay != "vxlan" {
		t.Errorf("subject %v, node %v, settings %v", subject, node, m.Settings())
	}
	must(r.enrol(dir, "pi", nil))

	// As after a power cut between the server's answer and its saving.
	check(t, os.Remove(filepath.Join(dir, certificateFile)))
	if again := must(r.enrol(dir, "pi", &r.Token)); again.certificate.Subject.SerialNumber != string(node.UID) {
		t.Error("the Node was replaced")
	}

	offline := must(Open(dir, "pi", "127.0.0.1:1", r.api.Log))
	if err := offline.Enrol(t.Context(), nil, nil); err != nil || offline.Settings().Overlay != "vxlan" {
		t.Errorf("with the server away: %v, %v", err, offline.Settings())
	}
}

func TestRefusals(t *testing.T) {
	r := newRig(t)
	must(r.enrol(t.TempDir(), "pi", &r.Token))
	r.refuses("pi", &r.Token, "taken", "kubectl delete node pi")
	r.refuses("server", &r.Token, "server's own node", "--node-name")
	r.refuses("Not_A_Name", &r.Token, "metadata.name")
	r.refuses("new", nil, "--token")
	r.refuses("new", &Token{r.Token.AuthorityHash, "server.fedcba9876543210"}, "does not accept the token", "node-token")
	r.refuses("new", &Token{"", "absent.fedcba9876543210"}, "does not accept the token")
	r.refuses("new", &Token{strings.Repeat("0", 64), r.Token.Secret}, "certificate authority", "another cluster")
	if nodes := must(client.Nodes(r.api).List(t.Context(), client.Selector{})); len(nodes) != 1 {
		t.Errorf("%d nodes", len(nodes))
	}
}

func TestExpiringTokens(t *testing.T) {
	r := newRig(t)
	made := must(CreateExpiring(t.Context(), r.api, time.Hour, "shelf"))
	if listed := must(ListExpiring(t.Context(), r.api)); len(listed) != 1 || *listed[0] != *made || made.Description != "shelf" {
		t.Errorf("made %v, listed %v", made, listed)
	}
	token := &Token{Secret: made.Secret}
	must(r.enrol(t.TempDir(), "one", token))
	must(client.Secrets(r.api).Modify(t.Context(), &metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: secretPrefix + made.ID}, "",
		func(s *corev1.Secret) { s.Data["expiration"] = []byte("2001-01-01T00:00:00Z") }))
	r.refuses("two", token, "expired at 2001")
	must(DeleteExpiring(t.Context(), r.api, token.Text()))
	r.refuses("two", token, "deleted")
	_, err := DeleteExpiring(t.Context(), r.api, made.ID)
	fails(t, err, "there is no token "+made.ID)
}

func TestExpiredTokensAreSweptAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := cluster.New(t)
		must(client.Namespaces(api).Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem}}))
		api.Go("sweeper", Sweeper)
		must(CreateExpiring(t.Context(), api, time.Hour, ""))
		must(CreateExpiring(t.Context(), api, 0, ""))
		for _, want := range []int{2, 1} {
			time.Sleep(keptExpired)
			synctest.Wait()
			if left := must(ListExpiring(t.Context(), api)); len(left) != want {
				t.Errorf("%d tokens, want %d", len(left), want)
			}
		}
	})
}

// The impostor is a mock that passes the agent's request on to the real server, and the answer back.
func TestABareTokenIsNeverSentAndItsProofIsGoodInOneSessionOnly(t *testing.T) {
	r := newRig(t)
	heard := make(chan []byte, 1)
	real := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	impostor := serveTLS(t, newAuthority(t), http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body := must(io.ReadAll(request.Body))
		heard <- body
		response, err := real.Post("https://"+r.address+joinPath, "application/json", bytes.NewReader(body))
		if err != nil || response.Body.Close() != nil || response.StatusCode != http.StatusUnauthorized {
			t.Errorf("the server answered the relayed proof with %v, %v", response, err)
		}
		reply(w, &greeting{Settings: r.Settings, Proof: []byte("made up")}, nil)
	}))
	m := must(Open(t.TempDir(), "pi", impostor, r.api.Log))
	fails(t, m.Enrol(t.Context(), &Token{Secret: r.Token.Secret}, nil), "does not know the token")
	if body := <-heard; bytes.Contains(body, []byte("0123456789abcdef")) {
		t.Errorf("the secret was sent: %s", body)
	}
	fails(t, m.Enrol(t.Context(), &r.Token, nil), "another cluster")
	if len(heard) > 0 {
		t.Error("with a full token, something was sent to the wrong server")
	}
}

func TestDeletingTheNodeRevokesItsCertificate(t *testing.T) {
	r, dir := newRig(t), t.TempDir()
	m := must(r.enrol(dir, "pi", &r.Token))
	get := func(path string) (code int, body io.Reader) {
		conn := must(m.Dial(t.Context(), "http/1.1"))
		response, err := oneRequest{conn}.RoundTrip(must(http.NewRequestWithContext(t.Context(), http.MethodGet, "https://server"+path, nil)))
		check(t, err)
		t.Cleanup(func() { _ = response.Body.Close() })
		return response.StatusCode, response.Body
	}
	code, watch := get("/api/v1/pods?watch=1")
	check(t, client.Nodes(r.api).Delete(t.Context(), "", "pi", metav1.DeleteOptions{}))
	must(io.ReadAll(watch))
	_, err := r.enrol(dir, "pi", nil)
	fails(t, err, "Node was deleted", "--token")

	// The name comes back, as another Node.
	must(r.enrol(dir, "pi", &r.Token))
	for _, path := range []string{"/api/v1/nodes", helloPath, tunnel.Path} {
		if after, _ := get(path); code != http.StatusOK || after != http.StatusUnauthorized {
			t.Errorf("%s: %d before, and %d with the old certificate", path, code, after)
		}
	}
}

func TestHelloRenewsOnlyThisClustersCertificates(t *testing.T) {
	r, dir := newRig(t), t.TempDir()
	m := must(r.enrol(dir, "pi", &r.Token))
	subject := pkix.Name{CommonName: m.certificate.Subject.CommonName, SerialNumber: m.certificate.Subject.SerialNumber}
	for _, life := range []time.Duration{certificateLifetime / 3, -2 * certificateLifetime} {
		m.certificate = must(r.ClientCA.IssueClient(subject, &m.key.PublicKey, life))
		if err := m.checkIn(t.Context()); !errors.Is(err, tunnel.ErrReconnect) {
			t.Fatalf("got %v", err)
		}
		if saved := must(Open(dir, "pi", r.address, r.api.Log)); !saved.certificate.Equal(m.certificate) || time.Until(saved.certificate.NotAfter) < certificateLifetime/2 {
			t.Errorf("the saved certificate ends %v", saved.certificate.NotAfter)
		}
	}
	check(t, m.checkIn(t.Context()))
	m.settings.Overlay = "direct"
	if err := m.checkIn(t.Context()); !errors.Is(err, ErrNewSettings) || m.Settings().Overlay != "vxlan" {
		t.Errorf("got %v, %v", err, m.Settings())
	}
	m.certificate = must(newAuthority(t).IssueClient(subject, &m.key.PublicKey, time.Hour))
	fails(t, m.checkIn(t.Context()), "not this cluster's")
}

func TestAnUnreachableServerIsWaitedFor(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if err := must(Open(t.TempDir(), "pi", "127.0.0.1:1", r.api.Log)).Enrol(ctx, &r.Token, nil); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestGuessesAreLimitedForEachAddress(t *testing.T) {
	limiter, now := guessLimiter{paidUpAt: lru.New(guessers)}, time.Now()
	allowed := func(remote string, right bool) (count int) {
		for range 100 {
			if forgive, ok := limiter.take(remote, now); ok {
				if count++; right {
					forgive()
				}
			}
		}
		return count
	}
	got := [...]int{allowed("192.0.2.1:1", true), allowed("192.0.2.1:2", false), allowed("192.0.2.1:3", true), allowed("192.0.2.2:1", false), 0}
	now = now.Add(3 * time.Second)
	if got[4] = allowed("192.0.2.1:1", false); got != [...]int{100, 10, 0, 10, 3} {
		t.Errorf("got %v", got)
	}
}

func TestATokenRejoinsOnlyAProcessThatWasNeverAccepted(t *testing.T) {
	r, dir := newRig(t), t.TempDir()
	running := must(r.enrol(dir, "pi", &r.Token))
	check(t, client.Nodes(r.api).Delete(t.Context(), "", "pi", metav1.DeleteOptions{}))
	fails(t, running.Rejoin(t.Context(), running.checkIn(t.Context()), &r.Token, nil), "Node was deleted", "--token")

	restarted := must(Open(dir, "pi", "127.0.0.1:1", r.api.Log))
	check(t, restarted.Enrol(t.Context(), &r.Token, nil))
	restarted.server = r.address
	check(t, restarted.Rejoin(t.Context(), restarted.checkIn(t.Context()), &r.Token, nil))
	check(t, restarted.checkIn(t.Context()))
	if !running.Revoked() || restarted.Revoked() {
		t.Errorf("revoked: %v and %v", running.Revoked(), restarted.Revoked())
	}
}

func TestAChangedHostNameIsExplained(t *testing.T) {
	r, dir := newRig(t), t.TempDir()
	must(r.enrol(dir, "pi", &r.Token))
	_, err := r.enrol(dir, "shelf", nil)
	fails(t, err, "joined as pi", "--node-name pi")
}
