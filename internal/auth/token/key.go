package token

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"math/big"
	"os"
	"strings"

	"mini/internal/atomicfile"
)

const (
	algorithm = "ES256"
	// numberBytes is the size of a coordinate on P-256, and of each half of a signature.
	numberBytes   = 32
	maxTokenBytes = 16 << 10
)

// No error of this package quotes from a token.
var errForeign = errors.New("the token was not signed by this cluster")

// key signs and checks JSON Web Tokens.
type key struct {
	private *ecdsa.PrivateKey
	id      string
	// header is the first part of every token. None with another is parsed, so a caller has no say in the algorithm.
	header string
}

func loadKey(path string) (*key, error) {
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		content, err = createKey(path)
	}
	if err != nil {
		return nil, err
	}
	var private *ecdsa.PrivateKey
	if block, _ := pem.Decode(content); block != nil {
		private, _ = x509.ParseECPrivateKey(block.Bytes)
	}
	if private == nil || private.Curve != elliptic.P256() {
		return nil, fmt.Errorf("%s holds no P-256 key: restore it from a backup, or delete it to void all service account tokens", path)
	}
	public, err := x509.MarshalPKIXPublicKey(&private.PublicKey)
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(public)
	id := encode(sum[:])
	return &key{private: private, id: id, header: encode(fmt.Appendf(nil, `{"alg":%q,"kid":%q}`, algorithm, id))}, nil
}

func createKey(path string) ([]byte, error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalECPrivateKey(private)
	if err != nil {
		return nil, err
	}
	content := pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})
	return content, atomicfile.Write(path, content, 0o600)
}

func encode(data []byte) string { return base64.RawURLEncoding.EncodeToString(data) }

func (k *key) sign(c *claims) (string, error) {
	payload, err := json.Marshal(c)
	if err != nil {
		return "", err
	}
	signed := k.header + "." + encode(payload)
	sum := sha256.Sum256([]byte(signed))
	r, s, err := ecdsa.Sign(rand.Reader, k.private, sum[:])
	if err != nil {
		return "", err
	}
	return signed + "." + encode(append(r.FillBytes(make([]byte, numberBytes)), s.FillBytes(make([]byte, numberBytes))...)), nil
}

// open gives the claims of a token that this key has signed.
func (k *key) open(token string) (*claims, error) {
	parts := strings.SplitN(token, ".", 3)
	if len(token) > maxTokenBytes || len(parts) != 3 || parts[0] != k.header {
		return nil, errForeign
	}
	signature, err := base64.RawURLEncoding.Strict().DecodeString(parts[2])
	if err != nil || len(signature) != 2*numberBytes {
		return nil, errForeign
	}
	sum := sha256.Sum256([]byte(parts[0] + "." + parts[1]))
	r, s := new(big.Int).SetBytes(signature[:numberBytes]), new(big.Int).SetBytes(signature[numberBytes:])
	if !ecdsa.Verify(&k.private.PublicKey, sum[:], r, s) {
		return nil, errForeign
	}
	c := &claims{}
	if payload, err := base64.RawURLEncoding.DecodeString(parts[1]); err != nil || json.Unmarshal(payload, c) != nil {
		return nil, errForeign
	}
	return c, nil
}

// KeySet gives the public key as a JSON Web Key Set.
func (i *Issuer) KeySet() (map[string]any, error) {
	// A byte that says "uncompressed", then x and y.
	point, err := i.key.private.PublicKey.Bytes()
	if err != nil {
		return nil, err
	}
	return map[string]any{"keys": []map[string]string{{
		"use": "sig", "kty": "EC", "crv": "P-256", "alg": algorithm, "kid": i.key.id,
		"x": encode(point[1 : 1+numberBytes]), "y": encode(point[1+numberBytes:]),
	}}}, nil
}

// Discovery gives the issuer's OpenID configuration.
func Discovery() map[string]any {
	return map[string]any{
		"issuer": URL, "jwks_uri": URL + KeySetPath, "id_token_signing_alg_values_supported": []string{algorithm},
		"response_types_supported": []string{"id_token"}, "subject_types_supported": []string{"public"},
	}
}
