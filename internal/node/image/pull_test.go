package image

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	ti "mini/internal/testenv/testimage"
)

// startRegistry runs Debian's docker-registry on loopback.
func startRegistry(t *testing.T, extraConfig string) string {
	dir := t.TempDir()
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	host := listener.Addr().String()
	listener.Close()
	config := fmt.Sprintf("version: 0.1\nstorage: {filesystem: {rootdirectory: %s}}\nhttp: {addr: %q}\n%s", dir, host, extraConfig)
	check(t, os.WriteFile(dir+"/config.yml", []byte(config), 0o600))
	command := exec.Command("docker-registry", "serve", dir+"/config.yml")
	check(t, command.Start())
	t.Cleanup(func() { _, _ = command.Process.Kill(), command.Wait() })
	for range 3000 {
		if connection, err := net.Dial("tcp", host); err == nil {
			connection.Close()
			return host
		}
		time.Sleep(10 * time.Millisecond)
	}
	t.Fatal("docker-registry does not listen")
	return ""
}

func markerImage(text string, config v1.Config) v1.Image {
	return must(ti.New(config, []ti.Entry{ti.File("base", 0o644, "")}, []ti.Entry{ti.File("marker", 0o644, text)}))
}

func TestPullFromARealRegistry(t *testing.T) {
	web := startRegistry(t, "") + "/team/web"
	first := markerImage("one", v1.Config{
		Entrypoint: []string{"a"}, Cmd: []string{"b"}, Env: []string{"C=d"}, User: "1:2", WorkingDir: "/w", StopSignal: "SIGINT", Volumes: map[string]struct{}{"/v": {}},
	})
	index := mutate.AppendManifests(empty.Index,
		mutate.IndexAddendum{Add: markerImage("other", v1.Config{}), Descriptor: on(v1.Descriptor{}, "linux/s390x")},
		mutate.IndexAddendum{Add: first, Descriptor: on(v1.Descriptor{}, "linux/"+runtime.GOARCH)})
	check(t, remote.WriteIndex(must(name.NewTag(web)), index))
	dir := t.TempDir()
	store := open(t, dir, Options{})

	one := must(store.Pull(t.Context(), web, nil))
	wantConfig := Config{[]string{"a"}, []string{"b"}, []string{"C=d"}, "1:2", "/w", "SIGINT", []string{"/v"}}
	if one.ID != must(first.ConfigName()).String() || one.RepoDigest != web+"@"+must(index.Digest()).String() || one.Imported || !cmp.Equal(one.Config, wantConfig) {
		t.Errorf("got %+v", one)
	}
	wantMarker(t, store, web, "one")
	before := changeTimes(t, dir)
	if diff := cmp.Diff(one, must(store.Pull(t.Context(), web, nil))) + cmp.Diff(before, changeTimes(t, dir)); diff != "" {
		t.Errorf("a second pull changed something: %s", diff)
	}

	check(t, remote.Write(must(name.NewTag(web)), markerImage("two", v1.Config{})))
	if two := must(store.Pull(t.Context(), web, nil)); two.Layers[0] != one.Layers[0] {
		t.Error("the base layer is not shared")
	}
	wantMarker(t, store, web, "two")
	wantMarker(t, store, one.RepoDigest, "one")

	fresh := open(t, t.TempDir(), Options{})
	must(fresh.Pull(t.Context(), strings.Replace(one.RepoDigest, "@", ":latest@", 1), nil))
	wantMarker(t, fresh, one.RepoDigest, "one")
	if _, err := fresh.Lookup(web); !errors.Is(err, ErrNotFound) {
		t.Errorf("a pull by digest named the tag: %v", err)
	}
	_, err := store.Pull(t.Context(), web+":absent", nil)
	wantError(t, err, "manifest unknown")
	wantTidy(t, store)
}

func TestPrivateImageNeedsItsCredentials(t *testing.T) {
	passwords := t.TempDir() + "/htpasswd"
	// Both have the password hunter2.
	check(t, os.WriteFile(passwords, []byte("ann:$2b$04$abcdefghijklmnopqrstuuV3duMsC0HpUex6N9qapiuOHHWkwRXVm\nbob:$2b$04$abcdefghijklmnopqrstuuV3duMsC0HpUex6N9qapiuOHHWkwRXVm\n"), 0o600))
	web := startRegistry(t, "auth: {htpasswd: {realm: test, path: "+passwords+"}}") + "/web"
	check(t, remote.Write(must(name.NewTag(web)), markerImage("private", v1.Config{}), remote.WithAuth(&authn.Basic{Username: "ann", Password: "hunter2"})))
	ann, bob, wrong := Credential{Username: "ann", Password: "hunter2"}, Credential{Username: "bob", Password: "hunter2"}, Credential{Username: "ann", Password: "guess"}
	dir := t.TempDir()
	image := must(open(t, dir, Options{}).Pull(t.Context(), web, []Credential{wrong, ann}))

	store := open(t, dir, Options{})
	must(store.Lookup(web, wrong, ann))
	for _, name := range []string{web, image.RepoDigest} {
		for _, credentials := range [][]Credential{nil, {wrong}, {bob}} {
			if _, err := store.Lookup(name, credentials...); !errors.Is(err, ErrNotFound) {
				t.Errorf("%s with %v: got %v", name, credentials, err)
			}
		}
		_, err := store.Pull(t.Context(), name, []Credential{wrong})
		wantError(t, err, "UNAUTHORIZED")
	}
	must(store.Pull(t.Context(), web, []Credential{bob}))
	must(store.Lookup(web, bob))
	if bytes.Contains(must(os.ReadFile(dir+"/index.json")), []byte("hunter2")) {
		t.Error("the index holds the password")
	}
}

// scripted serves one image under every name. Its hook may answer a request itself.
type scripted struct {
	blobs
	top  string
	hook func(w http.ResponseWriter, r *http.Request, data []byte) (handled bool)
}

func newScripted(layers ...[]byte) *scripted {
	content := blobs{}
	return &scripted{blobs: content, top: content.image(plain, layers...).Digest.String()}
}

func (s *scripted) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	digest := path.Base(r.URL.Path)
	if digest == "latest" {
		digest = s.top
	}
	w.Header().Set("Docker-Content-Digest", digest)
	if s.hook == nil || !s.hook(w, r, s.blobs[digest]) {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(s.blobs[digest]))
	}
}

func (s *scripted) serve(t *testing.T) string {
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String() + "/web"
}

func sendPart(w http.ResponseWriter, status int, data []byte, length int) {
	w.Header().Set("Content-Length", fmt.Sprint(len(data)))
	w.WriteHeader(status)
	_, _ = w.Write(data[:min(length, len(data))])
	w.(http.Flusher).Flush()
}

func TestMisbehavingRegistry(t *testing.T) {
	layer := marker("right")
	swap := func(old, replacement string) func(http.ResponseWriter, *http.Request, []byte) bool {
		return func(w http.ResponseWriter, _ *http.Request, data []byte) bool {
			_, _ = w.Write(bytes.Replace(data, []byte(old), []byte(replacement), 1))
			return true
		}
	}
	onLayer := func(act func(http.ResponseWriter, *http.Request)) func(http.ResponseWriter, *http.Request, []byte) bool {
		return func(w http.ResponseWriter, r *http.Request, data []byte) bool {
			if bytes.Equal(data, layer) {
				act(w, r)
			}
			return bytes.Equal(data, layer)
		}
	}
	for name, test := range map[string]struct {
		hook   func(http.ResponseWriter, *http.Request, []byte) bool
		reason string
	}{
		"wrong manifest": {swap("schemaVersion", "SchemaVersion"), "manifest: wrong digest"},
		"wrong config":   {swap("linux", "Linux"), "configuration: wrong digest"},
		"wrong layer":    {swap("right", "wrong"), "layer 2 of 2: wrong digest"},
		"garbled layer":  {swap("marker", "Marker"), "layer 2 of 2: wrong digest"},
		"huge manifest":  {swap("schemaVersion", strings.Repeat("x", maxDocumentSize)), "limit of 8 MiB"},
		"missing layer":  {onLayer(http.NotFound), "404"},
		"long layer":     {onLayer(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(bytes.Repeat(layer, 9)) }), "wrong digest"},
		"cut off":        {onLayer(func(w http.ResponseWriter, _ *http.Request) { sendPart(w, 200, layer, 514) }), "cut off after 514 bytes"},
		"stall": {onLayer(func(w http.ResponseWriter, r *http.Request) {
			sendPart(w, 200, layer, 514)
			<-r.Context().Done()
		}), "sent nothing for"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			registry, options := newScripted(tarOf(ti.Dir("base", 0o755)), layer), Options{}
			if registry.hook = test.hook; name == "stall" {
				options.StallTimeout = 300 * time.Millisecond
			}
			dir := t.TempDir()
			store := open(t, dir, options)
			_, err := store.Pull(t.Context(), registry.serve(t), nil)
			if wantError(t, err, test.reason); len(store.List()) > 0 {
				t.Error("the image was stored")
			}
			if errors.Is(err, errDownload) { // Whole layers wait for the next attempt, until a restart.
				store = open(t, dir, options)
			}
			wantTidy(t, store)
		})
	}
}

func TestBrokenDownloadResumes(t *testing.T) {
	text := strings.Repeat("0123456789", 5000)
	layer := marker(text)
	registry := newScripted(layer)
	var sent atomic.Int64
	registry.hook = func(w http.ResponseWriter, r *http.Request, data []byte) bool {
		if !bytes.Equal(data, layer) {
			return false
		}
		offset, status := 0, http.StatusOK
		if _, err := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-", &offset); err == nil {
			status = http.StatusPartialContent
		}
		sent.Add(int64(min(5000, len(data)-offset)))
		sendPart(w, status, data[offset:], 5000)
		return true
	}
	store, web := open(t, t.TempDir(), Options{}), registry.serve(t)
	must(store.Pull(t.Context(), web, nil))
	if wantMarker(t, store, web, text); sent.Load() != int64(len(layer)) {
		t.Errorf("%d bytes were sent for a layer of %d", sent.Load(), len(layer))
	}
}

func TestConcurrentCallersShareADownloadAndOutliveTheFirst(t *testing.T) {
	layer := marker("shared")
	registry := newScripted(layer)
	var downloads atomic.Int32
	started := make(chan struct{})
	registry.hook = func(_ http.ResponseWriter, r *http.Request, data []byte) bool {
		if bytes.Equal(data, layer) && downloads.Add(1) == 1 {
			close(started)
			<-r.Context().Done()
		}
		return false
	}
	store, web := open(t, t.TempDir(), Options{}), registry.serve(t)
	ctx, cancel := context.WithCancel(t.Context())
	var group sync.WaitGroup
	group.Go(func() {
		if _, err := store.Pull(ctx, web+"0", nil); !errors.Is(err, context.Canceled) {
			t.Errorf("the cancelled pull gave %v", err)
		}
	})
	<-started
	for i := range 12 {
		group.Go(func() {
			if _, err := store.Pull(t.Context(), fmt.Sprint(web, i%3), nil); err != nil {
				t.Error(err)
			}
		})
	}
	cancel()
	group.Wait()
	if wantMarker(t, store, web+"0", "shared"); downloads.Load() != 2 {
		t.Errorf("%d downloads, want the cancelled one and one more", downloads.Load())
	}
}

func TestPlainHTTPIsOnlyForLoopback(t *testing.T) {
	check(t, exec.Command("ip", "address", "replace", lanAddress+"/32", "dev", "lo").Run())
	var requests atomic.Int32
	lan := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	lan.Listener.Close()
	lan.Listener = must(net.Listen("tcp", lanAddress+":0"))
	lan.Start()
	defer lan.Close()
	redirecting := newScripted(marker(""))
	redirecting.hook = func(w http.ResponseWriter, r *http.Request, data []byte) bool {
		if data != nil {
			http.Redirect(w, r, lan.URL, http.StatusTemporaryRedirect)
		}
		return data != nil
	}
	for _, web := range []string{lan.Listener.Addr().String() + "/web", redirecting.serve(t)} {
		_, err := open(t, t.TempDir(), Options{}).Pull(t.Context(), web, []Credential{{Username: "ann", Password: "hunter2"}})
		wantError(t, err, "plain HTTP is only for registries on loopback")
	}
	if requests.Load() > 0 {
		t.Error("a request went out in plain HTTP")
	}
}

// Only the proxy knows the way to example.com, the name in httptest's certificate: it leads to the test's own server.
func TestPullWithTokensOverTLSThroughAProxy(t *testing.T) {
	registry := newScripted(marker("far"))
	registry.hook = func(w http.ResponseWriter, r *http.Request, _ []byte) bool {
		switch user, _, _ := r.BasicAuth(); {
		case r.Header.Get("Authorization") == "Bearer granted":
			return false
		case r.URL.Path == "/token" && user == "ann" && r.URL.Query().Get("scope") == "repository:web:pull":
			fmt.Fprint(w, `{"token": "granted"}`)
		default:
			w.Header().Set("WWW-Authenticate", `Bearer realm="https://example.com/token",service="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		}
		return true
	}
	server := httptest.NewUnstartedServer(registry)
	server.TLS = &tls.Config{MinVersion: tls.VersionTLS12}
	server.StartTLS()
	defer server.Close()
	proxy := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		upstream := must(net.Dial("tcp", server.Listener.Addr().String()))
		client, _, _ := w.(http.Hijacker).Hijack()
		defer client.Close()
		fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(upstream, client); upstream.Close() }()
		_, _ = io.Copy(client, upstream)
	})}
	listener := must(net.Listen("tcp", proxyAddress))
	go func() { _ = proxy.Serve(listener) }()
	defer proxy.Close()

	credentials := []Credential{{Username: "ann", Password: "hunter2"}}
	_, err := open(t, t.TempDir(), Options{}).Pull(t.Context(), "example.com/web", credentials)
	wantError(t, err, "certificate")
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	image := must(open(t, t.TempDir(), Options{RootCAs: roots}).Pull(t.Context(), "example.com/web", credentials))
	if got := must(os.ReadFile(image.Layers[0] + "/marker")); string(got) != "far" {
		t.Errorf("got %q", got)
	}
}

// BenchmarkPullLargeLayer shows in B/op that a layer of 256 MiB is never held in memory.
func BenchmarkPullLargeLayer(b *testing.B) {
	layer := marker(strings.Repeat("x", 256<<20))
	registry := &scripted{blobs: blobs{}}
	registry.top = registry.image(gzipped, layer).Digest.String()
	server := httptest.NewServer(registry)
	defer server.Close()
	b.ReportAllocs()
	for b.Loop() {
		must(open(b, b.TempDir(), Options{}).Pull(b.Context(), server.Listener.Addr().String()+"/web", nil))
	}
}
