package tunnel

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sirupsen/logrus/hooks/test"
	"golang.org/x/net/websocket"
	corev1 "k8s.io/api/core/v1"

	"mini/internal/streams"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rig is a Hub and a Link with real TLS between them. Other paths than the Hub's echo the body,
// and are refused while expired is set, which a greeting clears.
type rig struct {
	hub     Hub
	link    *Link
	revoke  context.CancelFunc
	expired atomic.Bool
	// drop loses the next such request with its connection.
	drop atomic.Bool
}

var pod = &corev1.Pod{Spec: corev1.PodSpec{NodeName: "pi"}}

func newRig(t *testing.T, node http.HandlerFunc) *rig {
	t.Parallel()
	standing, revoke := context.WithCancel(t.Context())
	r := &rig{revoke: revoke}
	var server *httptest.Server
	server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		switch {
		case request.URL.Path == Path:
			r.hub.Serve(standing, w, request, "pi")
		case r.drop.Swap(false):
			server.CloseClientConnections()
		case r.expired.Load():
			w.WriteHeader(http.StatusUnauthorized)
		default:
			_, _ = io.Copy(w, request.Body)
		}
	}))
	server.EnableHTTP2, server.TLS = true, &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.StartTLS()
	t.Cleanup(server.Close)
	log, _ := test.NewNullLogger()
	r.link = &Link{
		Address: server.Listener.Addr().String(), Log: log,
		Greet: func(context.Context, http.RoundTripper) error { r.expired.Store(false); return nil },
		Dial: func(_ context.Context, protocol string) (*tls.Conn, error) {
			return tls.Dial("tcp", server.Listener.Addr().String(), &tls.Config{InsecureSkipVerify: true, NextProtos: []string{protocol}})
		},
	}
	go r.link.Run(t.Context(), node)
	must(r.echo(t, "connected"))
	return r
}

func (r *rig) echo(t *testing.T, text string) (string, error) {
	response, err := r.link.RoundTrip(must(http.NewRequestWithContext(t.Context(), http.MethodPut, "https://"+r.link.Address, strings.NewReader(text))))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func TestARefusedRequestIsRepeatedAfterANewGreeting(t *testing.T) {
	r := newRig(t, nil)
	r.expired.Store(true)
	if got := must(r.echo(t, "again")); got != "again" {
		t.Errorf("got %q", got)
	}
}

func TestARequestThatIsLostWithItsConnectionIsRepeated(t *testing.T) {
	r := newRig(t, nil)
	r.drop.Store(true)
	if got := must(r.echo(t, "again")); got != "again" {
		t.Errorf("got %q", got)
	}
}

func TestANodesStreamsEndWithItsStanding(t *testing.T) {
	r := newRig(t, func(w http.ResponseWriter, request *http.Request) {
		_, _ = flushing{w}.Write(nil)
		<-request.Context().Done()
	})
	lines := must(r.hub.Logs(t.Context(), pod, &corev1.PodLogOptions{}))
	defer lines.Close()
	r.revoke()
	if _, err := io.ReadAll(lines); err == nil {
		t.Error("the log seems complete")
	}
}

func TestAStrangerAtTheServersAddressIsSaidOnceEvenAfterASilence(t *testing.T) {
	t.Parallel()
	log, hook := test.NewNullLogger()
	ctx, stop := context.WithCancel(t.Context())
	failures := []error{errors.New("refused"), errors.New("no route"), ErrOtherAuthority, ErrOtherAuthority}
	link := &Link{Address: "server:1", Log: log, Dial: func(context.Context, string) (_ *tls.Conn, err error) {
		if len(failures) == 0 {
			stop()
			return nil, ctx.Err()
		}
		err, failures = failures[0], failures[1:]
		return nil, err
	}}
	link.Run(ctx, nil)
	if said := hook.AllEntries(); len(said) != 2 || !strings.Contains(said[0].Message, "cannot reach") || !strings.Contains(said[1].Message, "another server") {
		t.Errorf("said %v", said)
	}
}

// execWithEndlessInput runs a command through the tunnel, for a client that sends until it is
// closed. clogged closes once the input has filled every buffer on the way.
func execWithEndlessInput(t *testing.T, run func(context.Context, streams.Command) (int, error)) (client *websocket.Conn, hangUp func(), clogged <-chan struct{}) {
	options := &corev1.PodExecOptions{Stdin: true, Stdout: true}
	r := newRig(t, func(w http.ResponseWriter, request *http.Request) { _ = streams.ServeExec(w, request, options, run) })
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) { _ = r.hub.Exec(w, request, pod, options) }))
	t.Cleanup(api.Close)
	config := must(websocket.NewConfig("ws://"+api.Listener.Addr().String(), api.URL))
	config.Protocol = []string{"v5.channel.k8s.io"}
	conn := must(net.Dial("tcp", api.Listener.Addr().String()))
	t.Cleanup(func() { _ = conn.Close() })
	client, full := must(websocket.NewClient(config, conn)), make(chan struct{})
	go func() {
		stalled := time.AfterFunc(time.Hour, sync.OnceFunc(func() { close(full) }))
		defer stalled.Stop()
		for input := make([]byte, 32<<10); websocket.Message.Send(client, input) == nil; {
			stalled.Reset(200 * time.Millisecond)
		}
	}()
	return client, func() { _ = conn.Close() }, full
}

func TestOutputAndExitCodeArriveThoughInputIsLeftUnread(t *testing.T) {
	const chunk, chunks = 32 << 10, 100
	client, _, _ := execWithEndlessInput(t, func(_ context.Context, c streams.Command) (int, error) {
		for range chunks {
			must(c.Stdout.Write(make([]byte, chunk)))
		}
		return 7, nil
	})
	var channels [4][]byte
	for message := []byte(nil); websocket.Message.Receive(client, &message) == nil; time.Sleep(time.Millisecond) {
		channels[message[0]] = append(channels[message[0]], message[1:]...)
	}
	if len(channels[1]) != chunk*chunks || !strings.Contains(string(channels[3]), "exit code 7") {
		t.Errorf("%d bytes of output, and the status %q", len(channels[1]), channels[3])
	}
}

func TestACommandEndsWhenItsClientGoesBehindUnreadInput(t *testing.T) {
	ended := make(chan struct{})
	client, hangUp, clogged := execWithEndlessInput(t, func(ctx context.Context, _ streams.Command) (int, error) {
		<-ctx.Done()
		close(ended)
		return 0, ctx.Err()
	})
	// A socket that is closed with nothing left to read sends no reset.
	go func() { _, _ = io.Copy(io.Discard, client) }()
	<-clogged
	hangUp()
	select {
	case <-ended:
	case <-time.After(time.Minute):
		t.Error("the command still runs")
	}
}
