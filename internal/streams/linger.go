package streams

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

// lingerTime is how long a client may take over the end of a command's output.
const lingerTime = 10 * time.Minute

// lingering gives a connection that waits for the client to close first. A socket that is closed
// answers input, even a ping, with a reset, and that drops the output and exit code on their way.
type lingering struct{ http.ResponseWriter }

func (l lingering) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffer, err := http.NewResponseController(l.ResponseWriter).Hijack()
	return &lingeringConn{Conn: conn}, buffer, err
}

type lingeringConn struct {
	net.Conn
	once sync.Once
}

func (c *lingeringConn) Close() error {
	go c.once.Do(func() {
		_ = c.SetReadDeadline(time.Now().Add(lingerTime))
		if half, can := c.Conn.(interface{ CloseWrite() error }); can {
			_ = half.CloseWrite()
		}
		_, _ = io.Copy(io.Discard, c.Conn)
		_ = c.Conn.Close()
	})
	return nil
}
