// Package sandbox keeps tests that change links, rules, mounts or cgroups away from the host.
package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// Main is the body of a TestMain. It runs the package's tests under scripts/sandbox.
func Main(m interface{ Run() int }) {
	Enter()
	os.Exit(m.Run())
}

// Enter returns only inside a sandbox. Outside one it starts the program again in a new one.
func Enter() {
	if os.Getenv("MINI_SANDBOX") != "" {
		return
	}
	fmt.Fprintln(os.Stderr, "cannot enter the sandbox:", reexec())
	os.Exit(1)
}

func reexec() error {
	root, err := RepositoryRoot()
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	script := filepath.Join(root, "scripts", "sandbox")
	return syscall.Exec(script, append([]string{script, self}, os.Args[1:]...), os.Environ())
}

// RepositoryRoot is the nearest folder at or above the working directory that holds a go.mod.
func RepositoryRoot() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("the working directory is outside the repository")
}

// Scratch is a folder on disk that is removed after the sandbox has ended. Unlike a test's
// TempDir, it may hold mounts that are still attached when the test returns.
func Scratch() string { return os.Getenv("MINI_SANDBOX") }
