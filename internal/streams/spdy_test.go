package streams

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// The WebSocket side is tested in package tunnel, where it has the whole way to go.
func TestAnSPDYSessionEndsThoughInputIsLeftUnread(t *testing.T) {
	served := make(chan error)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		served <- ServeExec(w, r, &corev1.PodExecOptions{Stdin: true, Stdout: true}, func(_ context.Context, c Command) (int, error) {
			_, err := io.CopyN(c.Stdout, c.Stdin, 2)
			return 7, err
		})
	}))
	defer server.Close()
	request := must(http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL, nil))
	request.Header.Set(httpstream.HeaderProtocolVersion, remotecommand.StreamProtocolV4Name)
	upgrader := must(spdy.NewRoundTripper(nil))
	conn := must(upgrader.NewConnection(must(upgrader.RoundTrip(request)))) //nolint:bodyclose // the body is the connection
	open := func(role string) httpstream.Stream {
		headers := http.Header{}
		headers.Set(corev1.StreamType, role)
		return must(conn.CreateStream(headers))
	}
	status, stdin, stdout := open(corev1.StreamTypeError), open(corev1.StreamTypeStdin), open(corev1.StreamTypeStdout)
	// More frames than the server queues, so that the client's goodbye waits behind them.
	for range 500 {
		must(stdin.Write([]byte("in")))
	}
	ending := make(chan []byte)
	go func() { ending <- must(io.ReadAll(status)) }()
	if output, ended := string(must(io.ReadAll(stdout))), string(<-ending); output != "in" || !strings.Contains(ended, "exit code 7") {
		t.Errorf("output %q, status %q", output, ended)
	}
	_ = conn.Close()
	select {
	case err := <-served:
		if err != nil {
			t.Error(err)
		}
	case <-time.After(20 * time.Second):
		t.Error("the session is still open")
	}
}
