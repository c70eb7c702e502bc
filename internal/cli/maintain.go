package cli

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"mini/internal/server"
)

func maintenanceCommands() []*cobra.Command { return nil }

func addSnapshotFlags(*pflag.FlagSet, *server.Snapshots) {}
