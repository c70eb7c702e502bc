// Package probe runs a container's probes and lifecycle hooks.
package probe

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"mini/internal/pause"
)

const (
	maxOutput    = 10 << 10
	maxRedirects = 10
)

// Target is a running container.
type Target struct {
	IP    string
	Ports []corev1.ContainerPort
	// Exec runs a command in the container, and kills it when ctx ends.
	Exec      func(ctx context.Context, args []string, output io.Writer) (code int, err error)
	UserAgent string
}

// notRunError means that a probe could not be made at all, which says nothing about the container.
type notRunError struct{ error }

func (e notRunError) Unwrap() error { return e.error }

// Check makes one attempt. An error says why it failed.
func (t Target) Check(ctx context.Context, probe *corev1.Probe) error {
	timeout := seconds(max(probe.TimeoutSeconds, 1))
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	switch {
	case probe.Exec != nil:
		err := t.exec(ctx, probe.Exec.Command)
		if errors.Is(err, context.DeadlineExceeded) {
			return fmt.Errorf("command timed out: %q timed out after %s", strings.Join(probe.Exec.Command, " "), timeout)
		}
		return err
	case probe.HTTPGet != nil:
		status, err := t.get(ctx, probe.HTTPGet)
		if err == nil && (status < http.StatusOK || status >= http.StatusBadRequest) {
			return fmt.Errorf("HTTP probe failed with statuscode: %d", status)
		}
		return err
	case probe.TCPSocket != nil:
		return t.connect(ctx, probe.TCPSocket)
	case probe.GRPC != nil:
		return t.grpcHealth(ctx, probe.GRPC)
	}
	return errors.New("the probe has no handler")
}

// Hook runs a postStart or preStop handler. As in Kubernetes, any HTTP answer will do.
func (t Target) Hook(ctx context.Context, hook *corev1.LifecycleHandler) error {
	switch {
	case hook.Exec != nil:
		return t.exec(ctx, hook.Exec.Command)
	case hook.HTTPGet != nil:
		_, err := t.get(ctx, hook.HTTPGet)
		return err
	case hook.Sleep != nil:
		pause.For(ctx, time.Duration(min(hook.Sleep.Seconds, 1<<31))*time.Second)
		return ctx.Err()
	}
	return errors.New("a hook must be exec, httpGet or sleep")
}

func (t Target) exec(ctx context.Context, args []string) error {
	var output limitedBuffer
	code, err := t.Exec(ctx, args, &output)
	if err != nil {
		return notRunError{err}
	}
	if code == 0 {
		return nil
	}
	if text := strings.TrimSpace(output.text.String()); text != "" {
		return errors.New(text)
	}
	return fmt.Errorf("command %q exited with %d", strings.Join(args, " "), code)
}

// limitedBuffer keeps the start of what stdout and stderr write to it.
type limitedBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *limitedBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.text.Write(data[:min(len(data), maxOutput-b.text.Len())])
	return len(data), nil
}

func (t Target) address(host string, port intstr.IntOrString) (string, error) {
	number := port.IntValue()
	for _, named := range t.Ports {
		if port.Type == intstr.String && named.Name == port.StrVal {
			number = int(named.ContainerPort)
		}
	}
	if number < 1 || number > 65535 {
		return "", notRunError{fmt.Errorf("the container has no port %q", port.String())}
	}
	if host == "" {
		host = t.IP
	}
	return net.JoinHostPort(host, strconv.Itoa(number)), nil
}

// dial lingers briefly on close, so that probes do not pile up sockets in TIME_WAIT.
func dial(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) {
			_ = syscall.SetsockoptLinger(int(fd), syscall.SOL_SOCKET, syscall.SO_LINGER, &syscall.Linger{Onoff: 1, Linger: 1})
		})
	}}
	return dialer.DialContext(ctx, network, address)
}

func (t Target) connect(ctx context.Context, action *corev1.TCPSocketAction) error {
	address, err := t.address(action.Host, action.Port)
	if err != nil {
		return err
	}
	conn, err := dial(ctx, "tcp", address)
	if err == nil {
		_ = conn.Close()
	}
	return err
}

// newTransport uses no proxy and checks no certificate: a pod's address is in none.
func newTransport(http2 bool) *http.Transport {
	transport := &http.Transport{DialContext: dial, DisableKeepAlives: true, DisableCompression: true,
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, MaxResponseHeaderBytes: 1 << 20, Protocols: new(http.Protocols)}
	transport.Protocols.SetHTTP1(!http2)
	transport.Protocols.SetHTTP2(true)
	transport.Protocols.SetUnencryptedHTTP2(http2)
	return transport
}

func (t Target) get(ctx context.Context, action *corev1.HTTPGetAction) (status int, err error) {
	request, err := t.newRequest(ctx, action)
	if err != nil {
		return 0, err
	}
	transport := newTransport(action.Protocol != nil && *action.Protocol == corev1.HTTPProtocolHTTP2)
	defer transport.CloseIdleConnections()
	client := http.Client{Transport: transport, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		// A redirect to another host counts as an answer, and is not followed.
		if next.URL.Hostname() != via[0].URL.Hostname() {
			return http.ErrUseLastResponse
		}
		if len(via) >= maxRedirects {
			return fmt.Errorf("stopped after %d redirects", maxRedirects)
		}
		return nil
	}}
	response, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, io.LimitReader(response.Body, maxOutput))
	return response.StatusCode, err
}

func (t Target) newRequest(ctx context.Context, action *corev1.HTTPGetAction) (*http.Request, error) {
	address, err := t.address(action.Host, action.Port)
	if err != nil {
		return nil, err
	}
	// The path may carry a query, but can never name another host.
	target, err := url.Parse(action.Path)
	if err != nil {
		target = &url.URL{Path: action.Path}
	}
	target.Scheme, target.Host, target.Opaque = "http", address, ""
	if action.Scheme == corev1.URISchemeHTTPS {
		target.Scheme = "https"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, err
	}
	for _, header := range action.HTTPHeaders {
		request.Header.Add(header.Name, header.Value)
	}
	if _, set := request.Header["User-Agent"]; !set {
		request.Header.Set("User-Agent", t.UserAgent)
	}
	if accept, set := request.Header["Accept"]; !set {
		request.Header.Set("Accept", "*/*")
	} else if accept[0] == "" {
		request.Header.Del("Accept")
	}
	request.Host = request.Header.Get("Host")
	return request, nil
}

func seconds(n int32) time.Duration { return time.Duration(n) * time.Second }
