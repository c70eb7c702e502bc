// Package hostcheck finds out whether mini can work on a machine by doing what mini does, in
// places that it throws away.
package hostcheck

import (
	"net/netip"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// State is the outcome of a check.
type State string

// Only Failed would stop mini, or all of its pods.
const (
	OK      State = "ok"
	Warning State = "warning"
	Failed  State = "failed"
)

// Result is one finding. Its JSON is a public format.
type Result struct {
	Name   string `json:"name"`
	State  State  `json:"state"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// Config describes the mini that is to run.
type Config struct {
	DataDir string
	// API is where a server listens; its port is 0 for an agent. APIIsOurs is set if mini holds it now.
	API       netip.AddrPort
	APIIsOurs bool
	// Node is set if pods are to run here.
	Node, VXLAN    bool
	Pods, Services netip.Prefix
	// CheckRanges is the check that a start makes.
	CheckRanges func() error
}

// Run makes every check that applies.
func Run(c Config) []Result {
	var results []Result
	if c.Node {
		results = append(results, checkKernel())
		results = append(results, checkCgroups()...)
		results = append(results, checkOverlay(c.DataDir), checkSeccomp(), checkNftables(), checkVeth())
		if c.VXLAN {
			results = append(results, checkVXLAN(), checkOverlayPort())
		}
	}
	if c.API.Port() != 0 {
		results = append(results, checkAPIPort(c))
	}
	results = append(results, outcome("ranges", c.CheckRanges(), c.Pods.String()+" and "+c.Services.String()+" are free", Failed,
		"set cluster-cidr or service-cidr in /etc/mini/config.yaml on the server before its first start, or renumber the host's network"))
	results = append(results, checkFirewalls(c)...)
	return append(results, checkClock(), checkDisk(c))
}

func outcome(name string, err error, well string, otherwise State, fix string) Result {
	if err != nil {
		return Result{name, otherwise, err.Error(), fix}
	}
	return Result{Name: name, State: OK, Detail: well}
}

// disposably runs action on a thread with new namespaces. The thread ends with it, and takes along
// whatever was done there, even if this process is killed.
func disposably(namespaces int, action func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() {
			// The first thread never ends. While it is held, the next goroutine gets another.
			defer runtime.UnlockOSThread()
			done <- disposably(namespaces, action)
		} else if err := unix.Unshare(namespaces); err != nil {
			done <- os.NewSyscallError("unshare", err)
		} else {
			done <- action()
		}
	}()
	return <-done
}
