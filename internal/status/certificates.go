package status

import (
	"crypto/x509"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"mini/internal/pki"
)

// Certificate is one certificate and its state: ok, expiring, expired or damaged.
type Certificate struct {
	// Name is a path in the data directory, or "serving" for the API's own, which has no file.
	Name      string    `json:"name"`
	Subject   string    `json:"subject,omitempty"`
	Authority bool      `json:"authority"`
	Expires   time.Time `json:"expires,omitzero"`
	State     string    `json:"state"`
}

// OK is the state of a certificate that needs no attention.
const OK = "ok"

// warnBefore is well after the time at which each kind of certificate should have renewed itself.
const warnBefore = 90 * 24 * time.Hour

// Describe gives the state of a certificate.
func Describe(name string, certificate *x509.Certificate) Certificate {
	c := Certificate{Name: name, Subject: certificate.Subject.CommonName, Authority: certificate.IsCA, Expires: certificate.NotAfter.UTC(), State: OK}
	if left := time.Until(c.Expires); left < 0 {
		c.State = "expired"
	} else if left < warnBefore {
		c.State = "expiring"
	}
	return c
}

// ReadCertificates describes those in a data directory.
func ReadCertificates(dataDir string) []Certificate {
	certificates := []Certificate{}
	for _, role := range []string{Server, Agent} {
		names, _ := fs.Glob(os.DirFS(dataDir), role+"/tls/*.crt")
		for _, name := range names {
			if certificate, err := pki.ReadCertificate(filepath.Join(dataDir, name)); err == nil {
				certificates = append(certificates, Describe(name, certificate))
			} else {
				certificates = append(certificates, Certificate{Name: name, State: "damaged"})
			}
		}
	}
	return certificates
}
