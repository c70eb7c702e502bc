package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// readVariables fills in each flag that was not given from its variable: MINI_NODE_NAME for
// --node-name, and MINI_URL too for --server.
func readVariables(cmd *cobra.Command, _ []string) (failure error) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		name := "MINI_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if flag.Name == "server" && os.Getenv("MINI_URL") != "" {
			name = "MINI_URL"
		}
		if value := os.Getenv(name); value != "" && !flag.Changed && flag.Name != "help" {
			if err := flag.Value.Set(value); err != nil {
				failure = cmp.Or(failure, fmt.Errorf("%s: %w", name, err))
			}
		}
	})
	return failure
}

// noArguments, unlike cobra's, does not quote the argument, which may be a token without its flag.
func noArguments(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return errors.New("this command takes only flags: see '" + cmd.CommandPath() + " --help'")
	}
	return nil
}
