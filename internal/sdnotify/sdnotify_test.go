package sdnotify

import (
	"net"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
)

// heard gives the messages that have arrived since it was last called.
func listen(t *testing.T, timeout, pid string) (heard func() string) {
	path := filepath.Join(t.TempDir(), "s")
	socket, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: path})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { socket.Close() })
	t.Setenv("NOTIFY_SOCKET", path)
	t.Setenv("WATCHDOG_USEC", timeout)
	t.Setenv("WATCHDOG_PID", pid)
	raw, _ := socket.SyscallConn()
	return func() (all string) {
		synctest.Wait()
		_ = raw.Control(func(fd uintptr) {
			for buffer := make([]byte, 100); ; {
				n, _, err := unix.Recvfrom(int(fd), buffer, unix.MSG_DONTWAIT)
				if err != nil {
					return
				}
				all += string(buffer[:n]) + ";"
			}
		})
		return all
	}
}

func TestTheWatchdogStarvesWhileTheProbeHangs(t *testing.T) {
	heard := listen(t, "30000000", "")
	synctest.Test(t, func(t *testing.T) {
		m := Take()
		defer m.Close()
		if left := os.Getenv("NOTIFY_SOCKET") + os.Getenv("WATCHDOG_USEC"); left != "" {
			t.Errorf("children would inherit %q", left)
		}
		lock := make(chan struct{}, 1)
		m.Ready(func() { lock <- struct{}{}; <-lock })
		for _, step := range []struct {
			act  func()
			want string
		}{
			{func() {}, "READY=1\nSTATUS=running;WATCHDOG=1;WATCHDOG=1;"},
			{func() { lock <- struct{}{} }, ""},
			{func() { <-lock }, "WATCHDOG=1;WATCHDOG=1;WATCHDOG=1;WATCHDOG=1;"},
		} {
			step.act()
			time.Sleep(21 * time.Second)
			if got := heard(); got != step.want {
				t.Errorf("heard %q, want %q", got, step.want)
			}
		}
	})
}

func TestNothingWakesWithoutAWatchdogOfOurOwn(t *testing.T) {
	for _, c := range [][2]string{{"", ""}, {"0", ""}, {"soon", ""}, {"1000000", "-7"}} {
		heard := listen(t, c[0], c[1])
		synctest.Test(t, func(t *testing.T) {
			Take().Ready(func() { t.Errorf("%q: probed", c) })
			time.Sleep(time.Minute)
			if got := heard(); got != "READY=1\nSTATUS=running;" {
				t.Errorf("%q: heard %q", c, got)
			}
		})
	}
}
