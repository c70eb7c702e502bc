package logs

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// pollInterval applies only when the host has run out of inotify instances.
const pollInterval = 250 * time.Millisecond

// watcher tells when a file in a folder may have changed.
type watcher struct {
	changed chan struct{}
	close   func()
}

func watch(dir string) *watcher {
	w := &watcher{changed: make(chan struct{}, 1)}
	if fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); err == nil {
		events := os.NewFile(uintptr(fd), "inotify")
		w.close = func() { _ = events.Close() }
		if _, err := unix.InotifyAddWatch(fd, dir, unix.IN_MODIFY|unix.IN_CREATE); err == nil {
			go w.relay(events)
			return w
		}
		w.close()
	}
	stop := make(chan struct{})
	w.close = func() { close(stop) }
	go w.poll(stop)
	return w
}

func (w *watcher) relay(events *os.File) {
	buffer := make([]byte, 4096)
	for {
		if _, err := events.Read(buffer); err != nil {
			return
		}
		w.notify()
	}
}

func (w *watcher) poll(stop <-chan struct{}) {
	for {
		select {
		case <-stop:
			return
		case <-time.After(pollInterval):
			w.notify()
		}
	}
}

func (w *watcher) notify() {
	select {
	case w.changed <- struct{}{}:
	default:
	}
}
