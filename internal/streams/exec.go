// Package streams speaks the protocols by which clients reach into a container, over WebSocket
// and SPDY.
package streams

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/wsstream"
)

// Command is something to run in a container. A stream that was not asked for is nil.
type Command struct {
	Args           []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// TTY asks for a terminal, whose output all goes to Stdout.
	TTY bool
	// Resize delivers the terminal's sizes, and is closed after the last.
	Resize <-chan Size
}

// Size is a terminal's, in characters.
type Size = struct{ Width, Height uint16 }

// session is a client's connection, divided into its streams.
type session struct {
	stdin, resize          io.Reader
	stdout, stderr, status io.Writer
	// probe is an output on which an empty message does no harm.
	probe io.Writer
	// structured means that the protocol ends with a Status rather than with plain text.
	structured bool
	// gone returns when the client has gone, and close ends the connection.
	gone, close func()
}

// ServeExec takes over a request's connection and lets run use it. The command's context ends
// when the client goes. An error is returned only if the request has not been answered.
func ServeExec(w http.ResponseWriter, r *http.Request, options *corev1.PodExecOptions, run func(context.Context, Command) (int, error)) error {
	wanted := *options
	wanted.Stderr = wanted.Stderr && !wanted.TTY
	var s *session
	switch {
	case wsstream.IsWebSocketRequest(r):
		s = acceptWebSocket(w, r, &wanted)
	case httpstream.IsUpgradeRequest(r):
		s = acceptSPDY(w, r, &wanted)
	default:
		return apierrors.NewBadRequest("Upgrade request required")
	}
	if s == nil {
		return nil
	}
	defer s.close()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	go func() {
		s.gone()
		cancel()
	}()
	if s.stdin != nil {
		s.stdin = &sharedReader{from: s.stdin}
		go s.keepProbing(ctx, cancel)
	}
	code, err := run(ctx, Command{
		Args: wanted.Command, Stdin: s.stdin, Stdout: s.stdout, Stderr: s.stderr, TTY: wanted.TTY, Resize: sizes(ctx, s.resize),
	})
	if cancel(); s.stdin != nil {
		// Input that the command has left would hide the client's goodbye.
		go func() { _, _ = io.Copy(io.Discard, s.stdin) }()
	}
	if err != nil && r.Context().Err() != nil {
		err = errors.New("mini is stopping on the pod's node")
	}
	s.report(code, err)
	return nil
}

// sharedReader lets the rest of the input be discarded while a read for the command is still under way.
type sharedReader struct {
	mu   sync.Mutex
	from io.Reader
}

func (r *sharedReader) Read(data []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.from.Read(data)
}

const probeInterval = 2 * time.Second

// keepProbing finds out that a client has gone whose end is queued behind input that the command
// does not read. Only a write shows that.
func (s *session) keepProbing(ctx context.Context, gone func()) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(probeInterval):
		}
		if _, err := s.probe.Write(nil); err != nil {
			gone()
			return
		}
	}
}

// sizes keeps only the latest size, so that a command that ignores them holds up no other stream.
func sizes(ctx context.Context, from io.Reader) <-chan Size {
	latest := make(chan Size, 1)
	go func() {
		defer close(latest)
		if from == nil {
			return
		}
		var size Size
		for decoder := json.NewDecoder(from); decoder.Decode(&size) == nil && ctx.Err() == nil; latest <- size {
			select {
			case <-latest:
			default:
			}
		}
		_, _ = io.Copy(io.Discard, from)
	}()
	return latest
}

func (s *session) report(code int, err error) {
	status := metav1.Status{Status: metav1.StatusSuccess}
	switch {
	case err != nil:
		status = apierrors.NewInternalError(fmt.Errorf("error executing command in container: %w", err)).Status()
	case code != 0:
		status = metav1.Status{
			Status: metav1.StatusFailure, Reason: remotecommand.NonZeroExitCodeReason,
			Message: fmt.Sprintf("command terminated with exit code %d", code),
			Details: &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: remotecommand.ExitCodeCauseType, Message: strconv.Itoa(code)}}},
		}
	}
	text := []byte(status.Message)
	if s.structured {
		text, _ = json.Marshal(status)
	}
	if len(text) > 0 {
		_, _ = s.status.Write(text)
	}
}
