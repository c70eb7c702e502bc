// Package cli turns the command line into plain configuration, and errors into one line.
package cli

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"mini/internal/node/keeper"
	"mini/internal/version"
)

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
	if err := root.ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "mini:", strings.Join(strings.Fields(err.Error()), " "))
		return 1
	}
	return 0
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

func newLogger(debug bool) *logrus.Logger {
	log := logrus.New()
	// Without colours every value is quoted, so users' text cannot drive a terminal.
	log.SetFormatter(&logrus.TextFormatter{FullTimestamp: true, DisableColors: true})
	if debug {
		log.SetLevel(logrus.DebugLevel)
	} else {
		// Kubernetes' libraries log as errors such things as the end of each exec's connection.
		klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	}
	return log
}
