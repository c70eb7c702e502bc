package keeper

import (
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// reaper collects every child, among them the containers that launchers leave behind.
type reaper struct {
	mu      sync.Mutex
	waiting map[int]chan int
	// A container can end before its launcher has been heard from, so while any launch is
	// under way the codes of unknown children are kept.
	launches  int
	unclaimed map[int]int
}

func startReaper() (*reaper, error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, os.NewSyscallError("become a subreaper", err)
	}
	r := &reaper{waiting: map[int]chan int{}, unclaimed: map[int]int{}}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGCHLD)
	go func() {
		for range signals {
			r.reap()
		}
	}()
	return r, nil
}

func (r *reaper) reap() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if errors.Is(err, syscall.EINTR) {
			continue
		}
		if pid <= 0 {
			return
		}
		if waiter, ok := r.waiting[pid]; ok {
			waiter <- exitCode(status)
			delete(r.waiting, pid)
		} else if r.launches > 0 {
			r.unclaimed[pid] = exitCode(status)
		}
	}
}

// hold keeps the codes of unknown children until release is called.
func (r *reaper) hold() (release func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.launches++
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.launches--; r.launches == 0 {
			clear(r.unclaimed)
		}
	}
}

// run starts a command and waits for its exit code.
func (r *reaper) run(cmd *exec.Cmd) (int, error) {
	code := make(chan int, 1)
	r.mu.Lock()
	err := cmd.Start()
	if err == nil {
		r.waiting[cmd.Process.Pid] = code
		_ = cmd.Process.Release()
	}
	r.mu.Unlock()
	if err != nil {
		return 0, err
	}
	return <-code, nil
}

// claim returns the exit code of a child that was inherited during a hold.
func (r *reaper) claim(pid int) <-chan int {
	code := make(chan int, 1)
	r.mu.Lock()
	defer r.mu.Unlock()
	// If the PID is a child now, a kept code is an earlier process's.
	gone := errors.Is(unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil), unix.ECHILD)
	if early, ok := r.unclaimed[pid]; ok && gone {
		code <- early
	} else {
		r.waiting[pid] = code
	}
	delete(r.unclaimed, pid)
	return code
}
