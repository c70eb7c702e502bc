package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"mini/internal/node/logs"
)

// task is one container in the keeper's care.
type task struct {
	Task
	server *server
	dir    string

	log     *logs.File
	streams []*logs.Stream
	pumps   []*pump
}

// start launches the container and waits for its end.
func (t *task) start() Exit {
	release := t.server.reaper.hold()
	process, err := t.launch()
	if err != nil {
		release()
		return FailedStart(err.Error())
	}
	code := t.server.reaper.claim(process.PID)
	release()
	t.server.publish(Status{ID: t.ID, Process: &process})
	return Exit{Code: <-code, At: time.Now()}
}

func (t *task) launch() (Process, error) {
	// The launcher inherits the lock, so that a successor can wait for a launch under way.
	lock, err := t.lock()
	if err != nil {
		return Process{}, err
	}
	defer lock.Close()
	if err := errors.Join(WriteJSON(filepath.Join(t.dir, taskFile), t.Task), t.copyOutput()); err != nil {
		return Process{}, err
	}
	failure, err := os.Create(filepath.Join(t.dir, failureFile))
	if err != nil {
		return Process{}, err
	}
	defer failure.Close()
	cmd := command(t.Launcher, roleLaunch, t.dir, lock)
	cmd.Stderr = failure
	code, err := t.server.reaper.run(cmd)
	if err != nil {
		return Process{}, fmt.Errorf("start the launcher: %w", err)
	}
	return t.launched(fmt.Sprintf("the launcher ended with code %d", code))
}

// launched reads what a launcher that has exited left behind.
func (t *task) launched(otherwise string) (Process, error) {
	var process Process
	if ReadJSON(filepath.Join(t.dir, processFile), &process) == nil {
		return process, nil
	}
	failure, _ := os.ReadFile(filepath.Join(t.dir, failureFile))
	return process, errors.New(cmp.Or(strings.TrimSpace(string(failure[:min(len(failure), 2048)])), otherwise))
}

// adopt waits for the end of a container that another keeper started. Only a parent learns an exit code.
func (t *task) adopt() Exit {
	// A container without a log is better than a dead one.
	_ = t.copyOutput()
	if lock, err := t.lock(); err == nil {
		_ = lock.Close()
	}
	process, err := t.launched("the keeper died before the container was started")
	if err != nil {
		return FailedStart(err.Error())
	}
	t.server.publish(Status{ID: t.ID, Process: &process})
	for process.await() != nil {
		time.Sleep(time.Second)
	}
	return UnknownExit()
}

func (t *task) lock() (*os.File, error) {
	dir, err := os.Open(t.dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); err != nil {
		_ = dir.Close()
		return nil, fmt.Errorf("lock %s: %w", t.dir, err)
	}
	return dir, nil
}

// copyOutput drains the FIFOs even if the log cannot be opened, or the container would block.
func (t *task) copyOutput() error {
	var logErr error
	t.log, logErr = logs.Create(t.LogPath, t.MaxLogSize)
	for _, name := range []string{"stdout", "stderr"} {
		fifo, err := openFIFO(t.dir, name, unix.O_NONBLOCK)
		if err != nil {
			return err
		}
		stream := t.log.Stream(name)
		t.streams = append(t.streams, stream)
		t.pumps = append(t.pumps, startPump(stream, fifo, t.server.chunks))
	}
	return logErr
}

// openFIFO opens for reading and writing. That never blocks, and it makes a container a reader
// of its own output, so that it gets no SIGPIPE while there is no keeper.
func openFIFO(dir, name string, flags int) (*os.File, error) {
	path := filepath.Join(dir, name)
	if err := unix.Mkfifo(path, 0o600); err != nil && !errors.Is(err, unix.EEXIST) {
		return nil, &os.PathError{Op: "mkfifo", Path: path, Err: err}
	}
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC|flags, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// end completes the log, then records the exit, then announces it: whoever hears of an exit
// can read all of the output, and whoever misses it finds the file.
func (t *task) end(exit Exit) {
	for i, pump := range t.pumps {
		pump.finish()
		t.streams[i].Flush()
	}
	if t.log != nil {
		_ = t.log.Close()
	}
	exit.OOMKilled = exit.Code != 0 && sawOOMKill(t.OOMPath)
	// The first is in memory and survives a full disk; the second survives a reboot.
	_ = WriteJSON(filepath.Join(t.dir, exitFile), exit)
	_ = WriteJSON(t.ExitPath, exit)
	t.server.publish(Status{ID: t.ID, Exit: &exit})
	// Only now, so that a slow disk delays nobody.
	for _, path := range []string{t.ExitPath, filepath.Dir(t.ExitPath)} {
		if file, err := os.Open(path); err == nil {
			_ = file.Sync()
			_ = file.Close()
		}
	}
}

// sawOOMKill reads memory.events (cgroup v2) or memory.oom_control (v1), which agree on this line.
func sawOOMKill(path string) bool {
	content, _ := os.ReadFile(path)
	for line := range strings.Lines(string(content)) {
		if count, ok := strings.CutPrefix(line, "oom_kill "); ok {
			return strings.TrimSpace(count) != "0"
		}
	}
	return false
}
