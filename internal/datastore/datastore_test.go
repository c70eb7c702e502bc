package datastore

import (
	"context"
	"crypto/ecdsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"mini/internal/datadir"
	"mini/internal/pki"
	"mini/internal/store"
	"mini/internal/testenv/etcdtest"
	"mini/internal/testenv/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func says(t *testing.T, outcome any, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(outcome), want) {
		t.Fatalf("got %v, want %q", outcome, want)
	}
}

func TestEndpoints(t *testing.T) {
	for text, want := range map[string]string{
		"": "[] <nil>",
		"https://a:2379,https://b:2380/, https://a,": "[https://a:2379 https://b:2380] <nil>",
		"HTTP://[::1]\r\n":                           "[http://[::1]:2379] <nil>",
		"a:2379":                                     "want URLs of the form",
		"https://a/v3":                               "want URLs of the form",
		"https://a:70000":                            "between 1 and 65535",
		"https://root:hunter2@a":                     "give --datastore-certfile",
		"mysql://root:hunter2@tcp(a:3306)/k3s":       "must be etcd, not mysql",
	} {
		got := fmt.Sprintln(ParseEndpoints([]string{text}))
		if says(t, got, want); strings.Contains(got, "hunter2") {
			t.Errorf("the error has the password: %s", got)
		}
	}
}

type localConn struct{ net.Conn }

func (localConn) LocalAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }

// startEtcd gives one that takes only clients with a certificate.
func startEtcd(t *testing.T) Config {
	dir := t.TempDir()
	authority := must(pki.LoadAuthority(dir, "ca"))
	must(authority.LoadClient(dir, "client", "mini"))
	serving := must(authority.NewServing(nil).GetCertificate(&tls.ClientHelloInfo{Conn: localConn{}}))
	key := pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: must(x509.MarshalECPrivateKey(serving.PrivateKey.(*ecdsa.PrivateKey)))})
	at := func(name string) string { return filepath.Join(dir, name) }
	must(0, errors.Join(os.WriteFile(at("etcd.key"), key, 0o600), os.WriteFile(at("etcd.crt"), pki.EncodeCertificate(serving.Leaf), 0o600)))
	// As an editor on Windows saves it.
	must(0, os.WriteFile(at("ca.pem"), []byte("\uFEFF"+strings.ReplaceAll(string(must(os.ReadFile(at("ca.crt")))), "\n", "\r\n")), 0o600))

	cluster := etcdtest.New(etcdtest.Place{}).WithoutFsync()
	cluster[0].URL = strings.Replace(cluster[0].URL, "http:", "https:", 1)
	cluster[0].Args = append(cluster[0].Args, "--cert-file", at("etcd.crt"), "--key-file", at("etcd.key"), "--trusted-ca-file", at("ca.crt"), "--client-cert-auth")
	t.Cleanup(cluster.Remove)
	must(0, cluster.Start())
	config := Config{Endpoints: cluster.Endpoints(), CAFile: at("ca.pem"), CertFile: at("client.crt"), KeyFile: at("client.key")}
	must(0, config.Check())
	says(t, enter(t, t.TempDir(), config, "", func() (string, error) { return "", errors.New("it is up") }), "it is up")
	return config
}

func enter(t *testing.T, dir string, config Config, secret string, makeSecret func() (string, error)) (err error) {
	place := must(config.Dial())
	defer place.Close()
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); {
		if err = Enter(t.Context(), dir, config, place, Token{secret, makeSecret}); !errors.Is(err, store.ErrUnavailable) {
			break
		}
	}
	return err
}

func TestFaultyCertificatesAreNamed(t *testing.T) {
	t.Parallel()
	good := startEtcd(t)
	with := func(change func(*Config)) Config { c := good; change(&c); return c }
	for want, config := range map[string]Config{
		"need --datastore-endpoint": with(func(c *Config) { c.Endpoints = nil }),
		"must begin with https://":  with(func(c *Config) { c.Endpoints = []string{"http://a:2379"} }),
		"go together":               with(func(c *Config) { c.KeyFile = "" }),
		"holds no certificate":      with(func(c *Config) { c.CAFile = c.KeyFile }),
		"no such file":              with(func(c *Config) { c.CertFile += ".gone" }),
		"does not match":            with(func(c *Config) { c.CertFile = c.CAFile }),
	} {
		says(t, config.Check(), want)
	}
	for want, config := range map[string]Config{
		"unknown authority":        with(func(c *Config) { c.CAFile = "" }),
		"and --datastore-certfile": with(func(c *Config) { c.CertFile, c.KeyFile = "", "" }),
		"is http or https":         {Endpoints: []string{strings.Replace(good.Endpoints[0], "https:", "http:", 1)}},
	} {
		place := must(config.Dial())
		defer place.Close()
		// The error names the last failure, and a brief try may end before the first.
		for limit := 250 * time.Millisecond; ; limit *= 2 {
			ctx, cancel := context.WithTimeout(t.Context(), limit)
			_, err := place.Charter(ctx)
			if cancel(); strings.Contains(fmt.Sprint(err), want) || limit > 10*time.Minute {
				says(t, err, want)
				break
			}
		}
	}
}

func TestServersAgreeOnOneSetOfKeys(t *testing.T) {
	t.Parallel()
	const secret = "the-secret-of-this-test"
	config, dirs := startEtcd(t), []string{t.TempDir(), t.TempDir(), t.TempDir()}
	var starting sync.WaitGroup
	for _, dir := range dirs {
		starting.Go(func() {
			if err := enter(t, dir, config, secret, nil); err != nil {
				t.Error(err)
			}
		})
	}
	starting.Wait()
	keys := must(ReadKeys(dirs[0]))
	agrees := func(dir string) {
		t.Helper()
		if got := must(ReadKeys(dir)); len(got) != len(keyFiles()) || fmt.Sprint(got) != fmt.Sprint(keys) {
			t.Fatalf("%s has other keys", dir)
		}
	}
	agrees(dirs[1])
	agrees(dirs[2])
	place := must(config.Dial())
	defer place.Close()
	if stored := string(must(place.Charter(t.Context()))); strings.Contains(stored, "server-ca") || strings.Contains(stored, secret) {
		t.Errorf("the charter is readable: %s", stored)
	}

	blank := t.TempDir()
	says(t, enter(t, blank, config, "another-secret-altogether", nil), ErrWrongToken.Error())
	says(t, enter(t, blank, config, "", nil), "the datastore holds a cluster: give --token")
	says(t, must(datadir.Files(blank, "server")), "[]")
	foreign := must(CompleteKeys(blank))
	says(t, enter(t, blank, config, secret, nil), "belongs to another cluster")
	says(t, must(ReadKeys(blank)).Cluster(), foreign.Cluster())

	must(0, errors.Join(os.Truncate(filepath.Join(dirs[1], datadir.AuthorityFile), 10), os.Remove(filepath.Join(dirs[1], datadir.EncryptionKeyFile))))
	must(0, enter(t, dirs[1], config, secret, nil))
	agrees(dirs[1])

	says(t, enter(t, dirs[0], startEtcd(t), secret, nil), "the datastore is empty, though this server has been in a cluster")
}
