// Package join makes machines into nodes: tokens, the exchange of one for a certificate, the
// renewal of that certificate, and its end when the Node is deleted.
package join

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Token is a secret, with the hash of the authority of the server that knows it. As text it is
// "M1", the hash in hexadecimal, "::" and the secret; or, bare, the secret alone.
type Token struct {
	AuthorityHash, Secret string
}

const (
	tokenPrefix = "M1"
	// Whoever poses as the server gets a proof of a bare token, and can test guesses against it at
	// leisure. A secret's length and variety, and the cost of each guess, are what stops that.
	minSecretLength  = 16
	minSecretVariety = 8
	stretchRounds    = 200_000
)

var (
	fullToken     = regexp.MustCompile(`(?s)^` + tokenPrefix + `([0-9a-f]{64})::(.*)$`)
	embeddedToken = regexp.MustCompile(tokenPrefix + `[0-9a-f]{64}::`)
	// cutToken has lost its end, or its beginning. What is left is no secret.
	cutToken = regexp.MustCompile(`^` + tokenPrefix + `[0-9a-f]{14,64}:?$|^[0-9a-f]{16,65}::`)
	// An expiring token's secret is its ID, a dot and the rest, as in Kubernetes' bootstrap tokens.
	expiringSecret = regexp.MustCompile(`^([a-z0-9]{6})\.[a-z0-9]{16}$`)
)

// ParseToken reads a token as it comes from a flag or a file. Its errors never quote it.
func ParseToken(text string) (Token, error) {
	text = unwrap(text)
	token := Token{Secret: text}
	switch parts := fullToken.FindStringSubmatch(text); {
	case parts != nil:
		token = Token{AuthorityHash: parts[1], Secret: parts[2]}
	case strings.HasPrefix(text, "K10") && strings.Contains(text, "::"):
		return Token{}, errors.New("that token belongs to a k3s cluster: take the one in server/node-token in mini's data directory")
	case embeddedToken.MatchString(text):
		return Token{}, errors.New("there is other text before the token: give only the part that begins with " + tokenPrefix)
	case strings.HasPrefix(text, tokenPrefix) && strings.Contains(text, "::"), cutToken.MatchString(text):
		return Token{}, errors.New("the token is damaged: copy all of it from server/node-token in the server's data directory")
	}
	characters := []rune(token.Secret)
	if len(characters) < minSecretLength || len(slices.Compact(slices.Sorted(slices.Values(characters)))) < minSecretVariety {
		return Token{}, fmt.Errorf("the token is too short or too plain to withstand guessing: it needs at least %d characters, %d of them different; "+
			"use the one in server/node-token in the server's data directory, or make one with 'openssl rand -hex 16'", minSecretLength, minSecretVariety)
	}
	return token, nil
}

// unwrap takes off what editors, shells and web pages put around a token: UTF-16, as PowerShell
// writes files, blank and invisible characters, and a pair of quotes.
func unwrap(text string) string {
	if decoded, _, err := transform.String(encoding.BOMOverride(transform.Nop), text); err == nil {
		text = decoded
	}
	text = strings.TrimFunc(text, func(r rune) bool { return unicode.In(r, unicode.White_Space, unicode.Cc, unicode.Cf) })
	for _, pair := range [][2]string{{`"`, `"`}, {"'", "'"}, {"`", "`"}, {"“", "”"}, {"‘", "’"}} {
		if rest, opens := strings.CutPrefix(text, pair[0]); opens && strings.HasSuffix(rest, pair[1]) {
			return unwrap(strings.TrimSuffix(rest, pair[1]))
		}
	}
	return text
}

// Text gives the token as users pass it on. It is not String, so that no log prints it by accident.
func (t Token) Text() string {
	if t.AuthorityHash == "" {
		return t.Secret
	}
	return tokenPrefix + t.AuthorityHash + "::" + t.Secret
}

// NewSecret gives 128 random bits.
func NewSecret() string { return strings.ToLower(rand.Text()) }

// HashAuthority gives the AuthorityHash for a server's authority.
func HashAuthority(authority *x509.Certificate) string {
	sum := sha256.Sum256(authority.Raw)
	return hex.EncodeToString(sum[:])
}

// expiringID gives the public part of an expiring token's secret, or "".
func expiringID(secret string) string {
	if parts := expiringSecret.FindStringSubmatch(secret); parts != nil {
		return parts[1]
	}
	return ""
}

// proofKey stretches a secret that a person may have chosen.
func proofKey(secret, authorityHash string) ([]byte, error) {
	rounds := stretchRounds
	if expiringID(secret) != "" {
		rounds = 1
	}
	return pbkdf2.Key(sha256.New, secret, []byte("mini join "+authorityHash), rounds, sha256.Size)
}

// prove shows that a side knows the key, in a way that is worth nothing in any other TLS session.
// So the secret is never sent, and a proof that someone in the middle passes on is refused.
func prove(key []byte, session *tls.ConnectionState, side string) ([]byte, error) {
	binding, err := session.ExportKeyingMaterial("EXPORTER-mini-join", nil, sha256.Size)
	mac := hmac.New(sha256.New, key)
	mac.Write(append(binding, side...))
	return mac.Sum(nil), err
}
