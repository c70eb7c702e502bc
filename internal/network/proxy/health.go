package proxy

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/net/netutil"

	"mini/internal/network/kernel"
)

const (
	healthTimeout     = 5 * time.Second
	healthConnections = 64
)

// Health tells an outside load balancer whether this node has endpoints of a Service.
type Health struct {
	Port            uint16
	Namespace, Name string
	// Endpoints counts the ready ones on this node.
	Endpoints int
}

// HealthServers listens on the healthCheckNodePorts. It is not safe for concurrent use.
type HealthServers struct {
	Namespace kernel.Namespace

	servers map[uint16]*healthServer
}

type healthServer struct {
	http.Server
	listener net.Listener
	health   atomic.Pointer[Health]
}

// Set serves exactly these checks, as far as their ports are free.
func (h *HealthServers) Set(checks []Health) error {
	old := h.servers
	h.servers = map[uint16]*healthServer{}
	var faults []error
	for _, check := range checks {
		if server := old[check.Port]; server != nil {
			server.health.Store(&check)
			h.servers[check.Port] = server
			delete(old, check.Port)
		} else if server, err := h.listen(check); err == nil {
			h.servers[check.Port] = server
		} else {
			faults = append(faults, fmt.Errorf("serve the healthCheckNodePort of %s/%s: %w", check.Namespace, check.Name, err))
		}
	}
	for _, server := range old {
		server.Close()
		server.listener.Close() // In case Serve has not begun.
	}
	return errors.Join(faults...)
}

func (h *HealthServers) listen(check Health) (*healthServer, error) {
	listener, err := kernel.In(h.Namespace, func() (net.Listener, error) { return net.Listen("tcp4", fmt.Sprintf(":%d", check.Port)) })
	if err != nil {
		return nil, err
	}
	s := &healthServer{listener: listener}
	s.health.Store(&check)
	s.Handler, s.ReadTimeout, s.WriteTimeout, s.ErrorLog = http.HandlerFunc(s.answer), healthTimeout, healthTimeout, log.New(io.Discard, "", 0)
	s.SetKeepAlivesEnabled(false)
	go func() { _ = s.Serve(netutil.LimitListener(listener, healthConnections)) }() // It ends only by Close.
	return s, nil
}

func (s *healthServer) answer(w http.ResponseWriter, _ *http.Request) {
	health := s.health.Load()
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Load-Balancing-Endpoint-Weight", strconv.Itoa(health.Endpoints))
	if health.Endpoints == 0 {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_ = json.NewEncoder(w).Encode(map[string]any{ // It fails only when the client has gone.
		"service":             map[string]string{"namespace": health.Namespace, "name": health.Name},
		"localEndpoints":      health.Endpoints,
		"serviceProxyHealthy": true,
	})
}
