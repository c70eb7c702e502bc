package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"mini/internal/teardown"
)

func maintenanceCommands() []*cobra.Command {
	return []*cobra.Command{newSnapshotCommand(), newImageCommand(), newKillallCommand(), newUninstallCommand()}
}

// newGroup makes a command whose subcommands share --data-dir.
func newGroup(use, short string) (cmd *cobra.Command, dataDir *string) {
	cmd = &cobra.Command{
		Use: use, Short: short, PersistentPreRunE: readVariables,
		Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	return cmd, cmd.PersistentFlags().StringP("data-dir", "d", defaultDataDir, "mini's data directory")
}

func isTerminal(file *os.File) bool {
	_, err := unix.IoctlGetTermios(int(file.Fd()), unix.TCGETS)
	return err == nil
}

// openInput takes "-" for standard input.
func openInput(path string) (*os.File, error) {
	if path != "-" {
		return os.Open(path)
	}
	if isTerminal(os.Stdin) {
		return nil, errors.New("standard input is a terminal: name a file, or pipe one in")
	}
	return os.Stdin, nil
}

func inBytes(size int64) string {
	value, unit := float64(size)/1e3, "kB"
	for _, next := range []string{"MB", "GB"} {
		if value >= 1000 {
			value, unit = value/1000, next
		}
	}
	return fmt.Sprintf("%.1f %s", value, unit)
}

// addTarget declares --data-dir for a command that takes a node down.
func addTarget(cmd *cobra.Command) func() teardown.Target {
	dataDir := cmd.Flags().StringP("data-dir", "d", defaultDataDir, "the node's data directory, if it is not the installed service's")
	chosen := false
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		chosen = cmd.Flags().Changed("data-dir") || cmd.Flags().Changed("config") || os.Getenv("MINI_DATA_DIR")+os.Getenv("MINI_CONFIG")+os.Getenv("MINI_CONFIG_FILE") != ""
		return readVariables(cmd, args)
	}
	return func() teardown.Target {
		return teardown.Target{DataDir: *dataDir, Chosen: chosen, Default: defaultDataDir, Out: cmd.OutOrStdout()}
	}
}

func newKillallCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "killall", Short: "Stop mini and its pods, and undo their changes to the host; data stays", Args: noArguments}
	target := addTarget(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return teardown.KillAll(cmd.Context(), target()) }
	return cmd
}

func newUninstallCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "uninstall", Short: "Stop everything, and remove the service and the program; data stays unless purged", Args: noArguments}
	target := addTarget(cmd)
	purge := cmd.Flags().Bool("purge", false, "also delete the data directory, with its volumes and snapshots, and /etc/mini")
	_ = cmd.Flags().SetAnnotation("purge", onlyFlag, []string{"true"})
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return teardown.Uninstall(cmd.Context(), target(), *purge) }
	return cmd
}
