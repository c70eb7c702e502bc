// Package auth decides who is calling, and what they may do.
package auth

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

// Authenticator finds out who sent a request.
type Authenticator interface {
	Authenticate(r *http.Request) (*User, error)
}

// Certificates authenticates by a client certificate that the authority has signed. The
// common name is the user, and the organizations are the groups.
type Certificates struct{ Authority *x509.Certificate }

// Authenticate implements Authenticator. The certificate is checked here rather than in the
// handshake, so that a wrong one gets a 401 and an open connection does not outlast it.
func (c Certificates) Authenticate(r *http.Request) (*User, error) {
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 {
		return nil, errors.New("no credentials")
	}
	leaf := r.TLS.PeerCertificates[0]
	if now := time.Now(); now.Before(leaf.NotBefore) || now.After(leaf.NotAfter) {
		return nil, errors.New("the client certificate is not valid at this time")
	}
	check := func() error { return c.verify(leaf) }
	if connection, known := r.Context().Value(connectionKey{}).(*connection); known {
		connection.once.Do(func() { connection.verdict = check() })
		check = func() error { return connection.verdict }
	}
	if err := check(); err != nil {
		return nil, fmt.Errorf("the client certificate is not this cluster's: %w", err)
	}
	return &User{Name: leaf.Subject.CommonName, Groups: append(slices.Clone(leaf.Subject.Organization), GroupAuthenticated)}, nil
}

func (c Certificates) verify(leaf *x509.Certificate) error {
	if leaf.Subject.CommonName == "" {
		return errors.New("it has no common name")
	}
	roots := x509.NewCertPool()
	roots.AddCert(c.Authority)
	_, err := leaf.Verify(x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	return err
}

type connectionKey struct{}

// connection remembers the verdict on a certificate, whose check costs more than most requests.
type connection struct {
	once    sync.Once
	verdict error
}

// ConnContext is for http.Server's field of that name.
func ConnContext(ctx context.Context, _ net.Conn) context.Context {
	return context.WithValue(ctx, connectionKey{}, &connection{})
}
