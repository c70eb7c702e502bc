package cli

import (
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"mini/internal/server"
	"mini/internal/teardown"
)

func maintenanceCommands() []*cobra.Command {
	return []*cobra.Command{newKillallCommand(), newUninstallCommand()}
}

func addSnapshotFlags(*pflag.FlagSet, *server.Snapshots) {}

// addTarget declares --data-dir for a command that takes a node down.
func addTarget(cmd *cobra.Command) func() teardown.Target {
	dataDir := cmd.Flags().StringP("data-dir", "d", defaultDataDir, "the node's data directory, if it is not the installed service's")
	chosen := false
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		chosen = cmd.Flags().Changed("data-dir") || os.Getenv("MINI_DATA_DIR") != ""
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
	cmd.Flags().Bool("purge", false, "also delete the data directory, with its volumes and snapshots, and /etc/mini")
	// Read before the variables are: only the command line may ask for a deletion.
	purge, prepare := false, cmd.PreRunE
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		purge, _ = cmd.Flags().GetBool("purge")
		return prepare(cmd, args)
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return teardown.Uninstall(cmd.Context(), target(), purge) }
	return cmd
}
