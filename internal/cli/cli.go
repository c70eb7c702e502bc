// Package cli turns the command line into plain configuration, and errors into one line.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"mini/internal/agent"
	"mini/internal/footprint"
	"mini/internal/node/keeper"
	"mini/internal/node/stats"
	"mini/internal/version"
)

// exitDeleted tells a service manager not to restart an agent, which would undo the deletion of its Node.
const exitDeleted = 3

// Main runs the program and gives its exit code.
func Main(args []string) int {
	keeper.Dispatch()
	root := newRootCommand()
	root.SetArgs(args[1:])
	if filepath.Base(args[0]) == "kubectl" {
		root.SetArgs(append([]string{"kubectl"}, args[1:]...))
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	// After the first signal a second one ends the process at once.
	context.AfterFunc(ctx, stop)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	say(cmd, logrus.FatalLevel, blameFile(cmd, err))
	if errors.Is(err, agent.ErrDeleted) {
		return exitDeleted
	}
	return 1
}

// tendMemory is for the commands that stay.
func tendMemory(ctx context.Context) {
	memory := stats.OwnMemory("/proc", "/sys/fs/cgroup")
	footprint.StayWithin(memory)
	footprint.FitHeadroom(ctx, memory)
	go footprint.Tend(ctx)
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "mini",
		Short:         "A Kubernetes-compatible cluster in one binary",
		Version:       version.Mini(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w: see '%s --help'", err, cmd.CommandPath())
	})
	root.AddCommand(maintenanceCommands()...)
	root.AddCommand(newStatusCommand(), newWhyCommand(), newCheckCommand(), newKubeconfigCommand(), newCertificateCommand())
	root.PersistentFlags().StringP("config", "c", "", "file of settings, read with the files in FILE.d (default "+defaultConfig+")")
	root.AddCommand(newServerCommand(), newAgentCommand(), newTokenCommand(), newKubectlCommand(), &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			fmt.Fprintf(cmd.OutOrStdout(), "mini %s (Kubernetes %s, %s, %s/%s)\n",
				version.Mini(), version.Kubernetes, runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	})
	return root
}
