package kubeconfig

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"

	"mini/internal/atomicfile"
)

const maxBytes = 16 << 20

// Owner is whom a kubeconfig is for.
type Owner struct {
	UID, GID int
	Home     string
}

// Caller gives the user who ran the command, through sudo or doas if need be.
func Caller() (Owner, error) {
	name := cmp.Or(os.Getenv("SUDO_USER"), os.Getenv("DOAS_USER"))
	if os.Geteuid() != 0 || name == "" || name == "root" {
		home, err := os.UserHomeDir()
		if account, unknown := user.Current(); err != nil && unknown == nil {
			home, err = account.HomeDir, nil
		}
		return Owner{os.Geteuid(), os.Getegid(), home}, err
	}
	account, err := user.Lookup(name)
	if err != nil {
		return Owner{}, fmt.Errorf("find the home of %q in /etc/passwd: %w", name, err)
	}
	uid, uidErr := strconv.Atoi(account.Uid)
	gid, gidErr := strconv.Atoi(account.Gid)
	return Owner{uid, gid, account.HomeDir}, errors.Join(uidErr, gidErr)
}

// Install merges an entry into the file at path, and leaves that for its owner alone to read.
func Install(owner Owner, path string, entry Entry, name string) (merged *Merged, err error) {
	err = owner.do(func() error {
		if err := atomicfile.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		if target, err := filepath.EvalSymlinks(path); err == nil {
			path = target
		} else if _, missing := os.Lstat(path); missing == nil {
			return fmt.Errorf("it is a link that leads nowhere: %w", err)
		}
		existing, err := read(path, owner)
		if err != nil {
			return err
		}
		if merged, err = Merge(existing, entry, name); err != nil {
			return err
		}
		return atomicfile.Write(path, merged.Content, 0o600)
	})
	return merged, err
}

func read(path string, owner Owner) ([]byte, error) {
	// Without O_NONBLOCK a FIFO would hold us for ever.
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	var info unix.Stat_t
	switch err := unix.Fstat(int(file.Fd()), &info); {
	case err != nil:
		return nil, err
	case info.Mode&unix.S_IFMT != unix.S_IFREG || info.Size > maxBytes:
		return nil, errors.New("it is not a regular file of at most 16 MiB")
	case int(info.Uid) != owner.UID:
		return nil, errors.New("it belongs to another user")
	}
	return io.ReadAll(file)
}

// do runs action with the owner's rights to files and no others, so that no link, however it is
// timed, leads anywhere that the owner could not go.
func (o Owner) do(action func() error) error {
	if o.UID == os.Geteuid() {
		return action()
	}
	done := make(chan error)
	go func() {
		// These calls change one thread. It is never unlocked, so it ends with the goroutine.
		runtime.LockOSThread()
		err := errors.Join(unix.Setgroups(nil), unix.Setfsgid(o.GID), unix.Setfsuid(o.UID))
		// Setfsuid reports no failure but by the value that it finds the next time.
		if now, _ := unix.SetfsuidRetUid(o.UID); err != nil || now != o.UID {
			done <- errors.Join(fmt.Errorf("cannot act as the user %d", o.UID), err)
			return
		}
		done <- action()
	}()
	return <-done
}
