package pki

import (
	"crypto/x509"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// Leaf gives the certificate in use, or nil if the next connection will get a new one.
func (s *Serving) Leaf() *x509.Certificate {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == nil || time.Until(s.current.Leaf.NotAfter) <= servingLifetime/2 {
		return nil
	}
	return s.current.Leaf
}

// Renew has a new certificate made for the next connection.
func (s *Serving) Renew() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current = nil
}

// DropClient makes the next LoadClient give a new key and certificate.
func DropClient(dir, name string) error {
	if err := os.Remove(filepath.Join(dir, name+".key")); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// RenewalDue gives the time from which LoadClient replaces a certificate.
func RenewalDue(client Pair) time.Time { return client.Certificate.NotAfter.Add(-clientLifetime / 2) }
