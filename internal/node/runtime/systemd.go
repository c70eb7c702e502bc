package runtime

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/fs2"
)

// Under systemd and cgroup v2, the keeper and the pods live in a transient scope:
//
//	mini.slice/mini-HASH.scope/keeper
//	mini.slice/mini-HASH.scope/pods/podUID/CONTAINER-ID
//
// They cannot stay beneath mini: systemd could not put the next mini into a cgroup that hands
// controllers down, and the end of a login session would end them. They are inside the scope
// rather than beside it because only a delegated unit's subtree is safe from systemd's tidying.
// The scope lasts while any process is in it, so it outlives a keeper as the containers do.
const (
	podSlice   = "mini.slice"
	keeperLeaf = "keeper"
	podsLeaf   = "pods"

	systemdTimeout = time.Minute
	// scopeStopTimeout is what containers get between SIGTERM and SIGKILL at power-off, if
	// mini is not there to stop them.
	scopeStopTimeout = 30 * time.Second
)

// systemdRoot returns the top of the tree that systemd manages, given the cgroup of process 1.
// It is empty if that process is not systemd, or its tree is not in view.
func systemdRoot(initCgroup string) string {
	root, isSystemd := strings.CutSuffix(initCgroup, "/init.scope")
	if !isSystemd || strings.HasPrefix(root, "/..") {
		return ""
	}
	return filepath.Join(fs2.UnifiedMountpoint, root)
}

// locateScope returns the directory that a node's scope has or will have, or "" without systemd.
func locateScope(name string) string {
	root := systemdRoot(cgroupOf(1))
	if root == "" || !cgroups.PathExists("/run/systemd/system") {
		return ""
	}
	return filepath.Join(root, podSlice, name+".scope")
}

// cgroupOf is empty for a process that has gone.
func cgroupOf(pid int) string {
	paths, _ := cgroups.ParseCgroupFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	return paths[""]
}

// enterScope moves the keeper into the scope in dir, and starts the scope if need be.
func enterScope(dir string, pid int) error {
	leaf := filepath.Join(dir, keeperLeaf)
	if filepath.Join(fs2.UnifiedMountpoint, cgroupOf(pid)) == leaf {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), systemdTimeout)
	defer cancel()
	conn, err := systemd.NewWithContext(ctx)
	if err != nil {
		return fmt.Errorf("reach systemd: %w", err)
	}
	defer conn.Close()
	join := func() error { return errors.Join(os.MkdirAll(leaf, 0o755), cgroups.WriteCgroupProc(leaf, pid)) }
	for {
		err := startScope(ctx, conn, filepath.Base(dir), pid)
		if err == nil {
			return join()
		}
		if refusal, ok := errors.AsType[dbus.Error](err); !ok || refusal.Name != "org.freedesktop.systemd1.UnitExists" {
			return err
		}
		// Either containers keep it going, or it is on its way out and its name will soon be free.
		active := func() bool {
			state, err := conn.GetUnitPropertyContext(ctx, filepath.Base(dir), "ActiveState")
			return err == nil && state.Value.Value() == "active"
		}
		if active() && join() == nil && active() {
			return nil
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func startScope(ctx context.Context, conn *systemd.Conn, name string, pid int) error {
	property := func(name string, value any) systemd.Property {
		return systemd.Property{Name: name, Value: dbus.MakeVariant(value)}
	}
	outcome := make(chan string, 1)
	_, err := conn.StartTransientUnitContext(ctx, name, "fail", []systemd.Property{
		systemd.PropDescription("mini's pods"),
		systemd.PropSlice(podSlice),
		systemd.PropPids(uint32(pid)),
		property("Delegate", true),
		property("TasksMax", ^uint64(0)),
		property("CollectMode", "inactive-or-failed"),
		property("TimeoutStopUSec", uint64(scopeStopTimeout.Microseconds())),
		// Units stop in the reverse order: at power-off mini goes first, and stops the pods
		// itself. The scope may outlast this mini, and be taken over by either service.
		systemd.PropBefore(append(ownUnit(cgroupOf(os.Getpid())), "mini.service", "mini-agent.service")...),
	}, outcome)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case result := <-outcome:
		if result != "done" {
			return fmt.Errorf("systemd's job ended as %q", result)
		}
		return nil
	}
}

// stopScope ends a scope, and the slice if no other node's scope is in it.
func stopScope(ctx context.Context, dir string) error {
	slice := filepath.Dir(dir)
	if !cgroups.PathExists(slice) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
	defer cancel()
	conn, err := systemd.NewWithContext(ctx)
	if err != nil {
		return fmt.Errorf("reach systemd: %w", err)
	}
	defer conn.Close()
	stop := func(dir string) error {
		outcome := make(chan string, 1)
		_, err := conn.StopUnitContext(ctx, filepath.Base(dir), "replace", outcome)
		if refusal, ok := errors.AsType[dbus.Error](err); ok && refusal.Name == "org.freedesktop.systemd1.NoSuchUnit" {
			return nil
		}
		if err == nil {
			select {
			case <-ctx.Done():
				err = ctx.Err()
			case <-outcome:
				return nil
			}
		}
		return fmt.Errorf("stop %s: %w", filepath.Base(dir), err)
	}
	if err := stop(dir); err != nil || len(subdirectories(slice)) > 0 {
		return err
	}
	return stop(slice)
}

// SystemStopping tells whether systemd is taking the machine down, and not just one service.
func SystemStopping(ctx context.Context) (bool, error) {
	if !cgroups.PathExists("/run/systemd/system") {
		return false, nil
	}
	// systemd's own socket comes first: a bus that has been stopped cannot be started now.
	conn, err := systemd.NewSystemdConnectionContext(ctx)
	if err != nil {
		conn, err = systemd.NewSystemConnectionContext(ctx)
	}
	if err != nil {
		return false, err
	}
	defer conn.Close()
	state, err := conn.SystemStateContext(ctx)
	return err == nil && state.Value.Value() == "stopping", err
}

// ownUnit names the system service or session that a cgroup is in, if any.
func ownUnit(cgroup string) []string {
	for element := range strings.SplitSeq(cgroup, "/") {
		if strings.HasSuffix(element, ".service") || strings.HasSuffix(element, ".scope") {
			return []string{element}
		}
	}
	return nil
}
