package auth

import (
	"context"
	"encoding/base64"
	"net/http"
	"slices"
	"strings"
)

// A browser cannot set a header on a WebSocket, so it sends its token as one of the protocols.
const (
	protocolHeader = "Sec-Websocket-Protocol"
	protocolPrefix = "base64url.bearer.authorization.k8s.io."
)

// Bearer authenticates by a token those whom First does not know.
type Bearer struct {
	First  Authenticator
	Verify func(ctx context.Context, token string) (*User, error)
}

// Authenticate implements Authenticator.
func (b Bearer) Authenticate(r *http.Request) (*User, error) {
	user, err := b.First.Authenticate(r)
	if err == nil {
		return user, nil
	}
	if token := bearerToken(r.Header); token != "" {
		return b.Verify(r.Context(), token)
	}
	return nil, err
}

func bearerToken(header http.Header) string {
	if scheme, token, _ := strings.Cut(header.Get("Authorization"), " "); strings.EqualFold(scheme, "bearer") {
		return strings.TrimSpace(token)
	}
	for _, protocol := range protocols(header) {
		if encoded, isToken := strings.CutPrefix(protocol, protocolPrefix); isToken {
			token, _ := base64.RawURLEncoding.DecodeString(encoded)
			return string(token)
		}
	}
	return ""
}

func protocols(header http.Header) []string {
	return strings.FieldsFunc(strings.Join(header.Values(protocolHeader), ","), func(r rune) bool { return r == ',' || r == ' ' || r == '\t' })
}

// DropTokens takes the caller's token out of a request, so that nothing can pass it on or echo it.
func DropTokens(header http.Header) {
	header.Del("Authorization")
	offered := protocols(header)
	if kept := slices.DeleteFunc(offered, func(p string) bool { return strings.HasPrefix(p, protocolPrefix) }); len(kept) < len(offered) {
		header.Set(protocolHeader, strings.Join(kept, ", "))
	}
}
