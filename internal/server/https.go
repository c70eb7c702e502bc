package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	stdlog "log"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"mini/internal/auth"
	"mini/internal/inflight"
)

func listen(config Config) (net.Listener, error) {
	host := ""
	if config.BindAddress.IsValid() {
		host = config.BindAddress.String()
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(int(config.Port))))
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("port %d is already in use: stop the program that holds it, or choose another with --https-listen-port", config.Port)
	case err != nil:
		return nil, fmt.Errorf("%w: check --bind-address and --https-listen-port", err)
	}
	return listener, nil
}

// streamWindow is how much of a body can arrive before its handler reads it.
const streamWindow = 64 << 10

// shutdownGrace is how long a client that has stopped reading can put off a stop.
const shutdownGrace = 2 * time.Second

// serve answers requests until ctx ends.
func serve(ctx context.Context, listener net.Listener, keys *keys, log logrus.FieldLogger, handler http.Handler) error {
	// All agents dial at once after an outage.
	var handshakes inflight.Turnstile
	inTurn := func(*tls.ClientHelloInfo) (_ *tls.Config, _ error) { handshakes.Pass(); return }
	server := &http.Server{
		Handler:     handler,
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnContext: auth.ConnContext,
		TLSConfig:   &tls.Config{MinVersion: tls.VersionTLS12, GetConfigForClient: inTurn, GetCertificate: keys.serving.GetCertificate, ClientAuth: tls.RequestClientCert},
		// Port scans and clients with another cluster's kubeconfig are no fault of ours.
		ErrorLog:          stdlog.New(debugWriter{log}, "", 0),
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       90 * time.Second,
		MaxHeaderBytes:    1 << 20,
		HTTP2: &http.HTTP2Config{
			// An older agent has a watch on its one connection for each Secret and ConfigMap of its pods.
			MaxConcurrentStreams: 5000,
			// Each end keeps a buffer of this size, the agent for as long as it has its watches.
			MaxReadFrameSize: 16 << 10,
			// The headers that all answers share take a quarter of this. The default's 4 kB hold 11 kB for each agent.
			MaxEncoderHeaderTableSize: 1 << 10,
			// Bodies that wait for room must leave some of the connection's window to those that have it.
			MaxReceiveBufferPerStream:     streamWindow,
			MaxReceiveBufferPerConnection: (inflight.LongestBodyQueue + 8) * streamWindow,
			// A stream's own deadline cannot end a write to a connection that nobody reads.
			WriteByteTimeout: time.Minute,
		},
	}
	failed := make(chan error, 1)
	go func() { failed <- server.ServeTLS(listener, "", "") }()
	select {
	case err := <-failed:
		return fmt.Errorf("serve the API: %w", err)
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
	defer cancel()
	if server.Shutdown(grace) != nil {
		return server.Close()
	}
	return nil
}

type debugWriter struct{ log logrus.FieldLogger }

func (w debugWriter) Write(line []byte) (int, error) {
	w.log.Debug(strings.TrimSpace(string(line)))
	return len(line), nil
}
