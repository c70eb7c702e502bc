// Package datastore ties a server's data directory to a cluster that lives in etcd: where that is,
// and the keys that all its servers share.
package datastore

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"mini/internal/datadir"
	"mini/internal/store"
)

// Config says how to reach etcd. The zero value is for a server with a store of its own.
type Config struct {
	Endpoints []string `json:"endpoints"`
	CAFile    string   `json:"caFile,omitempty"`
	CertFile  string   `json:"certFile,omitempty"`
	KeyFile   string   `json:"keyFile,omitempty"`
}

// Used reports whether there is a datastore.
func (c Config) Used() bool { return len(c.Endpoints) > 0 }

// ParseEndpoints takes URLs with commas or spaces between them. Its errors quote none, because that of a
// database may hold a password.
func ParseEndpoints(texts []string) (endpoints []string, err error) {
	for _, text := range strings.FieldsFunc(strings.Join(texts, ","), func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		scheme, _, _ := strings.Cut(strings.ToLower(text), "://")
		if slices.Contains([]string{"mysql", "postgres", "postgresql", "sqlite", "nats"}, scheme) {
			return nil, fmt.Errorf("the datastore must be etcd, not %s: with one server, leave the flag out", scheme)
		}
		parsed, err := url.Parse(text)
		if err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Hostname() == "" || strings.Trim(parsed.Path, "/") != "" || parsed.RawQuery != "" {
			return nil, errors.New("want URLs of the form https://HOST:2379, with commas between them")
		}
		if parsed.User != nil {
			return nil, errors.New("a user and password are not taken: give --datastore-certfile and --datastore-keyfile")
		}
		port := parsed.Port()
		if port == "" {
			port = "2379"
		} else if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
			return nil, errors.New("a port must be between 1 and 65535")
		}
		if endpoint := parsed.Scheme + "://" + net.JoinHostPort(parsed.Hostname(), port); !slices.Contains(endpoints, endpoint) {
			endpoints = append(endpoints, endpoint)
		}
	}
	return endpoints, nil
}

// Check finds what cannot work, and makes the paths absolute for the commands that read them later.
func (c *Config) Check() (err error) {
	for _, path := range []*string{&c.CAFile, &c.CertFile, &c.KeyFile} {
		switch {
		case *path == "":
		case !c.Used():
			return errors.New("--datastore-cafile, --datastore-certfile and --datastore-keyfile need --datastore-endpoint")
		case slices.ContainsFunc(c.Endpoints, func(endpoint string) bool { return !strings.HasPrefix(endpoint, "https:") }):
			return errors.New("with certificates, each --datastore-endpoint must begin with https://")
		default:
			if *path, err = filepath.Abs(*path); err != nil {
				return err
			}
		}
	}
	_, err = c.tls()
	return err
}

func (c Config) tls() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if c.CAFile != "" {
		content, err := os.ReadFile(c.CAFile)
		if err != nil {
			return nil, fmt.Errorf("--datastore-cafile: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(withoutMark(content)) {
			return nil, fmt.Errorf("--datastore-cafile: %s holds no certificate in PEM form", c.CAFile)
		}
	}
	if (c.CertFile == "") != (c.KeyFile == "") {
		return nil, errors.New("--datastore-certfile and --datastore-keyfile go together")
	} else if c.CertFile == "" {
		return config, nil
	}
	// Read for each connection, so that a renewal needs no restart.
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		certificate, certificateErr := os.ReadFile(c.CertFile)
		key, keyErr := os.ReadFile(c.KeyFile)
		pair, err := tls.X509KeyPair(withoutMark(certificate), withoutMark(key))
		if err = cmp.Or(certificateErr, keyErr, err); err != nil {
			return nil, fmt.Errorf("--datastore-certfile and --datastore-keyfile: %w", err)
		}
		return &pair, nil
	}
	_, err := config.GetClientCertificate(nil)
	return config, err
}

// withoutMark drops the byte order mark that some editors add, behind which PEM is not seen.
func withoutMark(content []byte) []byte { return bytes.TrimPrefix(content, []byte("\uFEFF")) }

// Dial waits for no connection.
func (c Config) Dial() (store.Datastore, error) {
	secure, err := c.tls()
	if err != nil {
		return nil, err
	}
	return dialEtcd(c.Endpoints, secure)
}

// Note is the content of datadir.DatastoreFile.
type Note struct {
	Config
	// Cluster is the SHA-256 of the file server-ca.crt.
	Cluster string `json:"cluster"`
}

// ReadNote gives nil if there is none. A damaged one still says that there is a datastore.
func ReadNote(dataDir string) (*Note, error) {
	content, err := os.ReadFile(filepath.Join(dataDir, datadir.DatastoreFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	note := &Note{}
	_ = json.Unmarshal(content, note)
	return note, err
}

// Content is what to write to datadir.DatastoreFile.
func (n Note) Content() []byte {
	content, _ := json.MarshalIndent(n, "", "  ")
	return append(content, '\n')
}
