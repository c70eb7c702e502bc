package image

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"time"
)

// guard carries every request of a pull, logins and redirects included. It keeps them off plain
// HTTP, which the registry library would allow for private addresses, and ends those that stall.
type guard struct {
	inner *http.Transport
	// local is whether the registry is on loopback.
	local bool
	stall time.Duration
}

func newGuard(local bool, options Options) *guard {
	// HTTP/1.1 only: a stalled request then takes its connection with it, and a retry gets a new one.
	return &guard{local: local, stall: options.StallTimeout, inner: &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		TLSClientConfig:     &tls.Config{RootCAs: options.RootCAs, MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout: options.StallTimeout,
		IdleConnTimeout:     options.StallTimeout,
		DisableCompression:  true,
	}}
}

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && address.IsLoopback()
}

func (g *guard) RoundTrip(request *http.Request) (*http.Response, error) {
	loopback := isLoopback(request.URL.Hostname())
	if loopback && !g.local {
		return nil, fmt.Errorf("a remote registry may not send this node to %s", request.URL.Host)
	}
	if request.URL.Scheme != "https" && !loopback {
		return nil, fmt.Errorf("%s must serve HTTPS: plain HTTP is only for registries on loopback", request.URL.Host)
	}
	ctx, cancel := context.WithCancelCause(request.Context())
	timer := time.AfterFunc(g.stall, func() { cancel(fmt.Errorf("%s sent nothing for %s", request.URL.Host, g.stall)) })
	response, err := g.inner.RoundTrip(request.WithContext(ctx))
	timer.Stop()
	if err != nil {
		cancel(nil)
		return nil, err
	}
	response.Body = &watchedBody{response.Body, timer, g.stall, cancel}
	return response, nil
}

// watchedBody times only the wait for the network, so that a slow disk is not taken for a stall.
type watchedBody struct {
	body   io.ReadCloser
	timer  *time.Timer
	stall  time.Duration
	cancel context.CancelCauseFunc
}

func (w *watchedBody) Read(buffer []byte) (int, error) {
	w.timer.Reset(w.stall)
	defer w.timer.Stop()
	return w.body.Read(buffer)
}

func (w *watchedBody) Close() error {
	defer w.cancel(nil)
	return w.body.Close()
}
