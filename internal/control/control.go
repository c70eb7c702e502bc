// Package control is how commands such as `mini status` reach the mini that runs on a data
// directory: HTTP on a socket there that only its owner can use. A refusal is a line of text.
package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// The folder, not the socket's own mode, keeps others out, because a socket is born under the umask.
const (
	folder = "control"
	socket = "socket"
)

// ErrNotRunning means that no mini is using the data directory.
var ErrNotRunning = errors.New("mini is not running")

// ErrNotOwner means that the caller may not use the socket.
var ErrNotOwner = errors.New("only its owner may use it: use sudo")

// atSocket gives use a name for the socket that is short enough however long the directory's is.
func atSocket[T any](dataDir string, use func(path string) (T, error)) (result T, err error) {
	dir, err := os.Open(filepath.Join(dataDir, folder))
	if err != nil {
		return result, err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), socket))
}

// Serve answers requests until stop is called. The caller must hold the data directory's lock.
func Serve(dataDir string, handler http.Handler) (stop func(), err error) {
	if err := os.MkdirAll(filepath.Join(dataDir, folder), 0o700); err != nil {
		return nil, err
	}
	listener, err := atSocket(dataDir, func(path string) (*net.UnixListener, error) {
		_ = os.Remove(path)
		return net.ListenUnix("unix", &net.UnixAddr{Name: path})
	})
	if err != nil {
		return nil, err
	}
	// The name that it would unlink holds a descriptor that is closed by now.
	listener.SetUnlinkOnClose(false)
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	return func() { _ = server.Close() }, nil
}

// Call makes a request, and gives the body of a successful answer.
func Call(ctx context.Context, dataDir, method, path string, body io.Reader) (io.ReadCloser, error) {
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return atSocket(dataDir, func(path string) (net.Conn, error) { return (&net.Dialer{}).DialContext(ctx, "unix", path) })
	}}
	request, err := http.NewRequestWithContext(ctx, method, "http://mini"+path, body)
	if err != nil {
		return nil, err
	}
	response, err := transport.RoundTrip(request)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return nil, fmt.Errorf("%w on %s", ErrNotRunning, dataDir)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%s: %w", dataDir, ErrNotOwner)
	case err != nil:
		return nil, err
	case response.StatusCode >= http.StatusMultipleChoices:
		defer response.Body.Close()
		text, _ := io.ReadAll(io.LimitReader(response.Body, 4<<10))
		return nil, errors.New(strings.TrimSpace(string(text)))
	}
	return response.Body, nil
}
