package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"mini/internal/atomicfile"
)

// EncodeCertificate gives a certificate as PEM.
func EncodeCertificate(certificate *x509.Certificate) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})
}

func encodeKey(key *ecdsa.PrivateKey) ([]byte, error) {
	der, err := x509.MarshalECPrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}), err
}

func newKey() (*ecdsa.PrivateKey, error) { return ecdsa.GenerateKey(elliptic.P256(), rand.Reader) }

func createKey(path string) (*ecdsa.PrivateKey, error) {
	key, err := newKey()
	if err != nil {
		return nil, err
	}
	encoded, err := encodeKey(key)
	if err != nil {
		return nil, err
	}
	return key, atomicfile.Write(path, encoded, 0o600)
}

func writeCertificate(path string, certificate *x509.Certificate) error {
	return atomicfile.Write(path, EncodeCertificate(certificate), 0o644)
}

func readKey(path string) (*ecdsa.PrivateKey, error) { return readPEM(path, x509.ParseECPrivateKey) }

// LoadKey reads a key, and makes it if it is not there.
func LoadKey(path string) (*ecdsa.PrivateKey, error) {
	key, err := readKey(path)
	if errors.Is(err, fs.ErrNotExist) {
		return createKey(path)
	}
	return key, err
}

// ReadCertificate reads the first certificate in a PEM file.
func ReadCertificate(path string) (*x509.Certificate, error) {
	return readPEM(path, x509.ParseCertificate)
}

func readPEM[T any](path string, parse func([]byte) (*T, error)) (*T, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("%w: restore it from a backup", err)
	}
	parsed, err := parsePEM(data, parse)
	if err != nil {
		return nil, fmt.Errorf("%s is damaged (%w): restore it from a backup", path, err)
	}
	return parsed, nil
}

func parsePEM[T any](data []byte, parse func([]byte) (*T, error)) (*T, error) {
	block, _ := pem.Decode(data)
	if block == nil {
		return nil, errors.New("it holds no PEM block")
	}
	return parse(block.Bytes)
}
