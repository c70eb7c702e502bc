// Package sdnotify tells a service manager how the process is doing, by systemd's protocol.
package sdnotify

import (
	"net"
	"os"
	"strconv"
	"sync/atomic"
	"time"
)

// Manager is the service manager. A nil one stands for none, and does nothing.
type Manager struct {
	socket string
	probe  atomic.Pointer[func()]
	closed chan struct{}
}

// Take finds the manager by its variables and removes them, so that no child speaks for this process.
func Take() *Manager {
	take := func(name string) string {
		defer os.Unsetenv(name)
		return os.Getenv(name)
	}
	socket, timeout, pid := take("NOTIFY_SOCKET"), take("WATCHDOG_USEC"), take("WATCHDOG_PID")
	if socket == "" {
		return nil
	}
	m := &Manager{socket: socket, closed: make(chan struct{})}
	microseconds, err := strconv.ParseInt(timeout, 10, 52)
	if err == nil && microseconds > 0 && (pid == "" || pid == strconv.Itoa(os.Getpid())) {
		// A third, so that one message may be lost.
		go m.feed(time.Duration(microseconds) * time.Microsecond / 3)
	}
	return m
}

func (m *Manager) feed(every time.Duration) {
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	for {
		select {
		case <-m.closed:
			return
		case <-ticker.C:
		}
		if probe := m.probe.Load(); probe != nil {
			(*probe)()
		}
		m.send("WATCHDOG=1")
	}
}

// Ready says that the start is over. From now on the watchdog is fed only as long as probe returns.
// It must wait for neither a disk nor a network, because a restart would mend neither.
func (m *Manager) Ready(probe func()) {
	if m != nil {
		m.probe.Store(&probe)
		m.send("READY=1\nSTATUS=running")
	}
}

// Waiting says what the start is waiting for, in one line.
func (m *Manager) Waiting(what string) { m.send("STATUS=" + what) }

// Stopping says that the process is about to end.
func (m *Manager) Stopping() { m.send("STOPPING=1\nSTATUS=stopping") }

// Close ends the feeding of the watchdog.
func (m *Manager) Close() {
	if m != nil {
		close(m.closed)
	}
}

// send has nobody to report a failure to but the manager, which notices the silence. It connects
// each time, because a manager that is upgraded makes its socket anew.
func (m *Manager) send(message string) {
	if m == nil {
		return
	}
	conn, err := net.Dial("unixgram", m.socket)
	if err != nil {
		return
	}
	defer conn.Close()
	_ = conn.SetWriteDeadline(time.Now().Add(10 * time.Second))
	_, _ = conn.Write([]byte(message))
}
