// Package streams speaks the protocols by which clients reach into a container, over WebSocket
// and SPDY.
package streams

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"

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
	s.report(run(ctx, Command{
		Args: wanted.Command, Stdin: s.stdin, Stdout: s.stdout, Stderr: s.stderr, TTY: wanted.TTY, Resize: sizes(ctx, s.resize),
	}))
	return nil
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
