// Package teardown takes a node, and mini itself, off a machine. It finds what is a node's by that
// node's locks, records and cgroups, so another node on the machine is not touched.
package teardown

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"mini/internal/datadir"
	"mini/internal/node/keeper"
	"mini/internal/node/runtime"
)

const (
	// miniGrace and containerGrace are the time between a stop signal and SIGKILL.
	miniGrace      = 20 * time.Second
	containerGrace = 5 * time.Second
)

// Target says which node is meant.
type Target struct {
	DataDir string
	// Chosen is false if DataDir is only the default, or the usual config file's. The directory that
	// an installed service was given then goes before it.
	Chosen bool
	// Default is the directory of a mini that is told none.
	Default string
	// Out is told what was done, and what was left.
	Out io.Writer
}

// node is a Target that has been looked up.
type node struct {
	dataDir, runDir string
	// units are the installed services that run this node, and otherUnits the rest.
	units, otherUnits []unit
	out               io.Writer
}

func (t Target) find(ctx context.Context) (*node, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("this needs root: use sudo")
	}
	if t.DataDir == "" {
		return nil, errors.New("--data-dir is empty")
	}
	installed := installedUnits("/")
	for i, u := range installed {
		// A config file of the service's own may name the directory.
		installed[i].dataDir = cmp.Or(dataDirOf(mainPID(ctx, u.name)), u.dataDir)
	}
	path, err := datadir.Resolve(t.choose(installed))
	if err != nil {
		return nil, err
	}
	n := &node{dataDir: path, runDir: datadir.RunDir(path), out: t.Out}
	holder, err := datadir.Holder(path)
	if err != nil {
		return nil, err
	}
	for _, u := range installed {
		// What a service runs on is known for certain only while it runs.
		pid := mainPID(ctx, u.name)
		if pid != 0 && pid == holder || (pid == 0 || holder == 0) && t.serves(u, path) {
			n.units = append(n.units, u)
		} else {
			n.otherUnits = append(n.otherUnits, u)
		}
	}
	return n, nil
}

func (t Target) choose(installed []unit) string {
	for _, u := range installed {
		if u.dataDir == "" {
			return t.DataDir
		}
	}
	if t.Chosen || len(installed) == 0 {
		return t.DataDir
	}
	return installed[0].dataDir
}

func (t Target) serves(u unit, path string) bool {
	dir := u.dataDir
	if dir == "" {
		if dir = t.DataDir; t.Chosen {
			dir = t.Default
		}
	}
	resolved, err := datadir.Resolve(dir)
	return err == nil && resolved == path
}

func (n *node) say(format string, args ...any) { fmt.Fprintf(n.out, format+"\n", args...) }

// KillAll stops a node's mini and pods, and undoes all that they did to the host. The data stays.
// It can be run again after any failure.
func KillAll(ctx context.Context, target Target) error {
	n, err := target.find(ctx)
	if err != nil {
		return err
	}
	return n.killAll(ctx, func() error { return nil })
}

// killAll runs then at its end, while no mini can start on the data directory.
func (n *node) killAll(ctx context.Context, then func() error) error {
	// First, because a process of the node may be the only way into its network namespace.
	network := n.findNetwork()
	defer network.close()
	if err := n.stopMini(ctx); err != nil {
		return err
	}
	if exists(filepath.Join(n.dataDir, "lock")) {
		// Any other failure, such as a read-only disk, keeps a mini out just as well.
		if dir, err := datadir.Open(n.dataDir); err == nil {
			defer dir.Close()
		} else if errors.Is(err, datadir.ErrInUse) {
			return fmt.Errorf("something has started mini on %s again: stop it in that service manager first", n.dataDir)
		}
	}
	if err := errors.Join(runtime.Destroy(ctx, n.dataDir, n.runDir, containerGrace), network.remove(n)); err != nil {
		return err
	}
	// Last, because it holds the records that another try would need.
	if _, err := removeOutsideMounts(n.runDir); err != nil {
		return err
	}
	_ = syscall.Rmdir(datadir.RunRoot)
	n.say("Nothing of the node in %s is running.", n.dataDir)
	return then()
}

func (n *node) stopMini(ctx context.Context) error {
	holder, err := datadir.Holder(n.dataDir)
	if err != nil {
		return err
	}
	services := map[string]bool{}
	for _, u := range n.units {
		services[u.name] = true
	}
	// A service of any name would start it again.
	if name := serviceOf(holder); name != "" && mainPID(ctx, name) == holder {
		services[name] = true
	}
	for name := range services {
		if _, err := systemctl(ctx, "stop", "--", name); err != nil && mainPID(ctx, name) != 0 {
			return err
		}
	}
	if holder, err = datadir.Holder(n.dataDir); err != nil || holder == 0 {
		return err
	}
	process, err := keeper.Identify(holder)
	if err != nil {
		return nil // It has just ended.
	}
	if err := process.Signal(syscall.SIGTERM); err != nil {
		return fmt.Errorf("stop mini: %w", err)
	}
	return process.KillAfter(miniGrace)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
