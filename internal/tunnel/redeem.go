package tunnel

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	stdlog "log"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"
)

// redeem dials the connection for a ticket. If that fails, the server tells the user.
func (l *Link) redeem(ctx context.Context, ticket string, calls *callListener) {
	conn, err := l.Dial(ctx, "http/1.1")
	if err != nil {
		return
	}
	_ = conn.SetDeadline(time.Now().Add(answerTimeout))
	_, _ = fmt.Fprintf(conn, "GET %s?ticket=%s HTTP/1.1\r\nHost: %s\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n",
		Path, url.QueryEscape(ticket), l.Address, protocol)
	reader := bufio.NewReader(conn)
	response, err := http.ReadResponse(reader, nil) //nolint:bodyclose // after a 101 the body is the connection
	if err == nil && response.StatusCode == http.StatusSwitchingProtocols && conn.SetDeadline(time.Time{}) == nil {
		select {
		case calls.conns <- &bufferedConn{Conn: conn, reader: reader}:
			return
		case <-ctx.Done():
		}
	}
	_ = conn.Close()
}

// bufferedConn keeps what was read past the end of the handshake.
type bufferedConn struct {
	*tls.Conn
	// mu lets several read at once, as a net.Conn must.
	mu     sync.Mutex
	reader io.Reader
}

func (c *bufferedConn) Read(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reader.Read(data)
}

// callListener hands redeemed connections to an HTTP server.
type callListener struct {
	conns chan net.Conn
	done  <-chan struct{}
}

func serveCalls(ctx context.Context, handler http.Handler) *callListener {
	calls := &callListener{conns: make(chan net.Conn), done: ctx.Done()}
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: answerTimeout, ErrorLog: stdlog.New(io.Discard, "", 0),
		BaseContext: func(net.Listener) context.Context { return ctx },
		// A command's arguments grow when they are put into JSON and a URL.
		MaxHeaderBytes: 8 << 20,
	}
	go func() {
		_ = server.Serve(calls)
		_ = server.Close()
	}()
	return calls
}

func (l *callListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.done:
		return nil, net.ErrClosed
	}
}

func (*callListener) Close() error   { return nil }
func (*callListener) Addr() net.Addr { return &net.TCPAddr{} }
