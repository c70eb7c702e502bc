package keeper

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

type chunk [32 << 10]byte

// newChunkPool holds the buffers that pumps borrow while data flows, so that a quiet one has none.
func newChunkPool() *sync.Pool {
	return &sync.Pool{New: func() any { return new(chunk) }}
}

// pump copies from a pipe whose end of file may never come, because a process left in the
// background, or the reader itself, holds it open for writing.
type pump struct {
	pipe *os.File
	done chan struct{}
}

func startPump(out io.Writer, pipe *os.File, chunks *sync.Pool) *pump {
	p := &pump{pipe: pipe, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		defer pipe.Close()
		p.run(out, chunks)
	}()
	return p
}

func (p *pump) run(out io.Writer, chunks *sync.Pool) {
	raw, err := p.pipe.SyscallConn()
	if err != nil {
		return
	}
	for more := true; more && err == nil; {
		err = raw.Read(func(fd uintptr) bool {
			buffer := chunks.Get().(*chunk)
			defer chunks.Put(buffer)
			n, err := unix.Read(int(fd), buffer[:])
			if errors.Is(err, unix.EAGAIN) {
				return false
			}
			if n > 0 {
				_, err = out.Write(buffer[:n])
			}
			more = n > 0 && err == nil || errors.Is(err, unix.EINTR)
			return true
		})
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		var waiting int
		_ = raw.Control(func(fd uintptr) { waiting, _ = unix.IoctlGetInt(int(fd), unix.TIOCINQ) })
		if waiting > 0 {
			_ = p.pipe.SetReadDeadline(time.Now().Add(time.Minute))
			_, _ = io.CopyN(out, p.pipe, int64(waiting))
		}
	}
}

// finish copies what the pipe holds now and closes it.
func (p *pump) finish() {
	_ = p.pipe.SetReadDeadline(time.Unix(0, 1))
	<-p.done
}
