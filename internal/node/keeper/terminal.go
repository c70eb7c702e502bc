package keeper

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Size is a terminal's, in characters.
type Size = struct{ Width, Height uint16 }

const (
	// After a command's end its terminal is read until it falls quiet, but not for ever: a process
	// left in the background may keep it open, or keep writing.
	terminalQuiet = 100 * time.Millisecond
	lastReads     = 256
)

// terminal joins this process's standard streams to the master side of a command's terminal.
type terminal struct {
	master *os.File
	ended  atomic.Bool
	done   chan struct{}
}

// receiveTerminal takes the master side that libcontainer has sent over a socket.
func receiveTerminal(socket *os.File) (*terminal, error) {
	control := make([]byte, unix.CmsgSpace(4))
	_, size, _, _, err := unix.Recvmsg(int(socket.Fd()), make([]byte, 256), control, unix.MSG_CMSG_CLOEXEC|unix.MSG_DONTWAIT)
	if err != nil {
		return nil, fmt.Errorf("receive the terminal: %w", err)
	}
	messages, _ := unix.ParseSocketControlMessage(control[:size])
	if len(messages) != 1 {
		return nil, errors.New("receive the terminal: none was sent")
	}
	descriptors, err := unix.ParseUnixRights(&messages[0])
	if err == nil {
		err = unix.SetNonblock(descriptors[0], true)
	}
	if err != nil {
		return nil, fmt.Errorf("receive the terminal: %w", err)
	}
	t := &terminal{master: os.NewFile(uintptr(descriptors[0]), "terminal"), done: make(chan struct{})}
	go func() { _, _ = io.Copy(t.master, os.Stdin) }()
	go t.copyOutput()
	return t, nil
}

func (t *terminal) copyOutput() {
	defer close(t.done)
	buffer := make([]byte, 16<<10)
	for rest := lastReads; rest > 0; {
		if t.ended.Load() {
			rest--
			_ = t.master.SetReadDeadline(time.Now().Add(terminalQuiet))
		}
		count, err := t.master.Read(buffer)
		if _, failed := os.Stdout.Write(buffer[:count]); err != nil || failed != nil {
			return
		}
	}
}

func (t *terminal) resize(size Size) {
	if raw, err := t.master.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: size.Height, Col: size.Width})
		})
	}
}

// finish returns when the output of a command that has ended has been passed on.
func (t *terminal) finish() {
	t.ended.Store(true)
	_ = t.master.SetReadDeadline(time.Now().Add(terminalQuiet))
	<-t.done
}
