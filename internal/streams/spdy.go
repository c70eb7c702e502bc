package streams

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

type openedStream struct {
	httpstream.Stream
	replySent <-chan struct{}
}

// acceptSPDY gives nil if it has refused the request, or the client has not opened its streams.
func acceptSPDY(w http.ResponseWriter, r *http.Request, options *corev1.PodExecOptions) *session {
	protocol, err := httpstream.Handshake(r, w, []string{remotecommand.StreamProtocolV4Name, remotecommand.StreamProtocolV3Name})
	if err != nil {
		return nil
	}
	missing := map[string]bool{
		corev1.StreamTypeError: true, corev1.StreamTypeStdin: options.Stdin, corev1.StreamTypeStdout: options.Stdout,
		corev1.StreamTypeStderr: options.Stderr, corev1.StreamTypeResize: options.TTY,
	}
	maps.DeleteFunc(missing, func(_ string, wanted bool) bool { return !wanted })
	opened := make(chan openedStream, len(missing))
	conn := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replySent <-chan struct{}) error {
		select {
		case opened <- openedStream{stream, replySent}:
			return nil
		default:
			return errors.New("too many streams")
		}
	})
	if conn == nil {
		return nil
	}
	s := &session{structured: protocol == remotecommand.StreamProtocolV4Name, gone: func() { <-conn.CloseChan() }}
	var outputs []io.Closer
	s.close = func() {
		for _, output := range outputs {
			_ = output.Close()
		}
		// Closing resets the streams, and a client drops what it has not yet read of those.
		select {
		case <-conn.CloseChan():
		case <-time.After(lingerTime):
		}
		_ = conn.Close()
	}
	deadline := time.After(remotecommand.DefaultStreamCreationTimeout)
	for len(missing) > 0 {
		select {
		case <-deadline:
			_ = conn.Close()
			return nil
		case stream := <-opened:
			<-stream.replySent
			role := stream.Headers().Get(corev1.StreamType)
			delete(missing, role)
			s.assign(role, stream)
			outputs = append(outputs, stream)
		}
	}
	return s
}

func (s *session) assign(role string, stream io.ReadWriter) {
	switch role {
	case corev1.StreamTypeError:
		s.status, s.probe = stream, stream
	case corev1.StreamTypeStdin:
		s.stdin = stream
	case corev1.StreamTypeStdout:
		s.stdout = stream
	case corev1.StreamTypeStderr:
		s.stderr = stream
	case corev1.StreamTypeResize:
		s.resize = stream
	}
}
