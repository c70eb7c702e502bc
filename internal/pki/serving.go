package pki

import (
	"crypto/ecdsa"
	"crypto/tls"
	"crypto/x509"
	"net"
	"slices"
	"sync"
	"time"
)

const servingLifetime = 365 * 24 * time.Hour

// Serving is the server's own certificate. It lives in memory only, and is made again when it
// grows old or a client reaches the server at an address that it does not name yet.
type Serving struct {
	authority *Authority

	mu        sync.Mutex
	names     []string
	addresses []net.IP
	key       *ecdsa.PrivateKey
	current   *tls.Certificate
}

// NewServing gives a certificate for host names and addresses.
func (a *Authority) NewServing(hosts []string) *Serving {
	s := &Serving{authority: a}
	for _, host := range slices.Compact(slices.Sorted(slices.Values(hosts))) {
		if address := net.ParseIP(host); address != nil {
			s.addresses = append(s.addresses, address)
		} else if host != "" {
			s.names = append(s.names, host)
		}
	}
	return s
}

// KeepKey makes every certificate use the key in a file, so that clients can pin it. It replaces
// one that is missing or damaged. After an error the key is one that lasts until the process ends.
func (s *Serving) KeepKey(path string) (*ecdsa.PrivateKey, error) {
	key, err := readKey(path)
	if err != nil {
		if key, err = createKey(path); err != nil {
			return nil, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.key, s.current = key, nil
	return key, nil
}

// ReadServingKey reads the file that KeepKey wrote.
func ReadServingKey(path string) (*ecdsa.PrivateKey, error) { return readKey(path) }

// maxAddresses bounds the certificate on a host that answers for a whole range, as for 127.0.0.0/8.
const maxAddresses = 64

// GetCertificate is for tls.Config's field of that name.
func (s *Serving) GetCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if local, ok := hello.Conn.LocalAddr().(*net.TCPAddr); ok && len(s.addresses) < maxAddresses && !slices.ContainsFunc(s.addresses, local.IP.Equal) {
		s.addresses, s.current = append(s.addresses, local.IP), nil
	}
	if s.current != nil && time.Until(s.current.Leaf.NotAfter) > servingLifetime/2 {
		return s.current, nil
	}
	if s.key == nil {
		key, err := newKey()
		if err != nil {
			return nil, err
		}
		s.key = key
	}
	template := leafTemplate(x509.ExtKeyUsageServerAuth, servingLifetime)
	template.Subject.CommonName, template.DNSNames, template.IPAddresses = "mini", s.names, s.addresses
	leaf, err := sign(template, &s.key.PublicKey, s.authority.Pair)
	if err != nil {
		return nil, err
	}
	// The authority goes along for agents that know only its hash.
	s.current = &tls.Certificate{Certificate: [][]byte{leaf.Raw, s.authority.Certificate.Raw}, PrivateKey: s.key, Leaf: leaf}
	return s.current, nil
}
