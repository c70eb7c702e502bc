package hostcheck

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
	"unsafe"

	"github.com/opencontainers/runc/libcontainer/seccomp"
	"golang.org/x/sys/unix"
)

func checkKernel() Result {
	var name unix.Utsname
	_ = unix.Uname(&name)
	fd, err := unix.PidfdOpen(os.Getpid(), 0)
	if err == nil {
		err = unix.Close(fd)
	}
	return outcome("kernel", os.NewSyscallError("pidfd_open", err), "Linux "+unix.ByteSliceToString(name.Release[:]), Failed, "boot Linux 5.3 or later")
}

func checkSeccomp() Result {
	if !seccomp.Enabled {
		return Result{"seccomp", Warning, "this build has no seccomp, so pods that ask for a profile cannot start", "use a release, or build with 'make build'"}
	}
	err := disposably(0, func() error {
		allow := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}}
		if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&allow))); errno != 0 {
			return fmt.Errorf("load a filter: %w: pods that ask for a profile cannot start", errno)
		}
		return nil
	})
	return outcome("seccomp", err, "a filter loads", Warning, "boot a kernel with CONFIG_SECCOMP_FILTER")
}

// nearest gives the data directory, or the folder in which it would be made.
func nearest(dir string) string {
	dir, _ = filepath.Abs(dir)
	for {
		if _, err := os.Lstat(dir); !errors.Is(err, os.ErrNotExist) {
			return dir
		}
		dir = filepath.Dir(dir)
	}
}

func inScratch(dataDir string, action func(dir string) error) error {
	dir, err := os.MkdirTemp(nearest(dataDir), ".mini-check-")
	if err != nil {
		return err
	}
	return errors.Join(action(dir), os.RemoveAll(dir))
}

func checkOverlay(dataDir string) Result {
	err := inScratch(dataDir, func(dir string) error {
		return disposably(unix.CLONE_NEWNS, func() error { return tryOverlay(dir) })
	})
	fix := "put --data-dir on a writable, local file system such as ext4 or XFS, and not on NFS, FAT or another overlay"
	if errors.Is(err, unix.ENODEV) {
		fix = moduleFix("overlay")
	}
	return outcome("overlayfs", err, "works in "+nearest(dataDir), Failed, fix)
}

// tryOverlay needs a mount namespace of its own, which gives it a working directory of its own too.
func tryOverlay(dir string) error {
	if err := errors.Join(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""), unix.Chdir(dir)); err != nil {
		return err
	}
	for _, name := range []string{"lower/folder", "upper", "work", "root"} {
		if err := os.MkdirAll(name, 0o700); err != nil {
			return err
		}
	}
	if err := os.WriteFile("lower/file", nil, 0o600); err != nil {
		return err
	}
	if err := unix.Mount("overlay", "root", "overlay", 0, "lowerdir=lower,upperdir=upper,workdir=work,index=off"); err != nil {
		return fmt.Errorf("mount an overlay in %s: %w", filepath.Dir(dir), err)
	}
	// A copy up, a whiteout and an opaque folder, each of which asks something of the file system beneath.
	return errors.Join(os.WriteFile("root/file", []byte("changed"), 0o600), os.Remove("root/folder"), os.Mkdir("root/folder", 0o700), unix.Unmount("root", 0))
}

func moduleFix(modules string) string {
	return "run 'sudo modprobe -a " + modules + "'. If that fails, reboot into the installed kernel, or install its modules (on Ubuntu, linux-modules-extra)"
}

func checkClock() Result {
	// Without a mode this only reads.
	state, err := unix.Adjtimex(&unix.Timex{})
	return judgeClock(time.Now(), err != nil || state != unix.TIME_ERROR)
}

func judgeClock(now time.Time, synchronised bool) Result {
	const fix = "turn on time synchronisation ('sudo timedatectl set-ntp true'), or set the clock by hand"
	reading := now.UTC().Format(time.RFC3339)
	switch {
	case now.Before(time.Date(2026, 12, 1, 0, 0, 0, 0, time.UTC)):
		return Result{"clock", Warning, reading + " is before mini was built: the cluster works, but registries' certificates may be refused", fix}
	case !synchronised:
		return Result{"clock", Warning, reading + ", and nothing keeps it right", fix}
	}
	return Result{Name: "clock", State: OK, Detail: reading}
}

func checkDisk(c Config) Result {
	var disk unix.Statfs_t
	err := inScratch(c.DataDir, func(dir string) error {
		return errors.Join(os.WriteFile(filepath.Join(dir, "file"), make([]byte, 4096), 0o600), unix.Statfs(dir, &disk))
	})
	free := disk.Bavail * uint64(disk.Bsize)
	detail := fmt.Sprintf("%.1f GiB free in %s", float64(free)/(1<<30), nearest(c.DataDir))
	const makeRoom = "free some space, or choose another place with --data-dir"
	switch {
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		return Result{"disk", Failed, err.Error(), makeRoom}
	case err != nil:
		return Result{"disk", Failed, err.Error(), "make the data directory writable, or choose another with --data-dir"}
	case c.Node && disk.Flags&unix.ST_NOEXEC != 0:
		return Result{"disk", Failed, nearest(c.DataDir) + " is mounted noexec, so nothing unpacked there can run", "mount it with exec, or choose another place with --data-dir"}
	case free < 1<<30:
		return Result{"disk", Warning, "only " + detail, makeRoom}
	case disk.Files > 0 && disk.Ffree < 10_000:
		return Result{"disk", Warning, fmt.Sprintf("%s, but room for only %d more files", detail, disk.Ffree), makeRoom}
	}
	return Result{Name: "disk", State: OK, Detail: detail}
}
