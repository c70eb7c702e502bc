package teardown

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

const configDir = "/etc/mini"

// Uninstall is KillAll, and then removes the node's services and the program. With purge it
// deletes the data and the settings too. The program goes last, so that a failure can be retried.
func Uninstall(ctx context.Context, target Target, purge bool) error {
	n, err := target.find(ctx)
	if err != nil {
		return err
	}
	programs, err := n.programs()
	if err != nil {
		return err
	}
	if purge {
		// Most likely a typing error, which would cost another node its settings.
		if target.Chosen && len(n.units) == 0 && !exists(n.dataDir) && exists(configDir) {
			return fmt.Errorf("%s does not exist, so nothing was changed: check --data-dir, or leave out --purge to keep %s", n.dataDir, configDir)
		}
		if err := checkDataDir(n.dataDir); err != nil {
			return err
		}
	}
	return n.killAll(ctx, func() error {
		// Before the units, which may be all that says where the data is.
		if purge {
			if err := n.purgeData(); err != nil {
				return err
			}
		} else if exists(n.dataDir) {
			n.say("The data in %s and the settings in %s stay.", n.dataDir, configDir)
		}
		if err := n.removeUnits(ctx); err != nil {
			return err
		}
		if user := n.otherUser(programs); user != "" {
			n.say("The program and %s stay: %s uses them, with another data directory.", configDir, user)
			return nil
		}
		if purge && exists(configDir) {
			if err := n.purge(configDir); err != nil {
				return err
			}
			if !exists(configDir) {
				n.say("Deleted %s.", configDir)
			}
		}
		for _, program := range programs {
			err = errors.Join(err, n.removeProgram(ctx, program))
		}
		return err
	})
}

// programs are the one that runs now and those that the node's services run.
func (n *node) programs() ([]string, error) {
	self, err := os.Executable()
	programs := []string{self}
	for _, u := range n.units {
		if filepath.IsAbs(u.program) && filepath.Base(u.program) == "mini" && !slices.Contains(programs, u.program) {
			programs = append(programs, u.program)
		}
	}
	return programs, err
}

func (n *node) otherUser(programs []string) string {
	if len(n.otherUnits) > 0 {
		return n.otherUnits[0].name
	}
	for _, process := range n.otherProcesses() {
		if slices.ContainsFunc(programs, func(program string) bool { return sameFile(program, process+"/exe") }) {
			return "process " + filepath.Base(process)
		}
	}
	return ""
}

func (n *node) removeUnits(ctx context.Context) error {
	for _, u := range n.units {
		// This fails unless the unit has.
		_, _ = systemctl(ctx, "reset-failed", "--", u.name)
		// Disabled by hand, because systemd need not be running.
		paths, _ := filepath.Glob(filepath.Join(adminUnits, "*.wants", u.name))
		own := filepath.Join(adminUnits, u.name)
		for _, path := range append(paths, own+".d", own+".env", own) {
			if _, err := removeOutsideMounts(path); err != nil {
				return err
			}
		}
		n.say("Removed the service %s.", u.name)
	}
	if len(n.units) == 0 {
		return nil
	}
	_, err := systemctl(ctx, "daemon-reload")
	return err
}

func (n *node) removeProgram(ctx context.Context, program string) error {
	for _, manager := range [][]string{{"dpkg-query", "-S", "apt remove mini"}, {"rpm", "-qf", "dnf remove mini"}} {
		if exec.CommandContext(ctx, manager[0], manager[1], program).Run() == nil {
			n.say("%s belongs to a package: remove that with 'sudo %s'.", program, manager[2])
			return nil
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	paths := []string{program}
	link := filepath.Join(filepath.Dir(program), "kubectl")
	if _, err := os.Readlink(link); err == nil && sameFile(link, program) {
		paths = []string{link, program}
	}
	for _, path := range paths {
		if err := os.Remove(path); err == nil {
			n.say("Removed %s.", path)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("remove the program: %w", err)
		}
	}
	return nil
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}
