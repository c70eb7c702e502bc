package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/duration"

	"mini/internal/join"
	"mini/internal/server"
)

// addTokenFlags declares --token and --token-file. The function that it gives returns nil if neither is set.
func addTokenFlags(flags *pflag.FlagSet, usage string) (read func() (*join.Token, error)) {
	text := flags.StringP("token", "t", "", usage)
	file := flags.String("token-file", "", "file that holds the token, which keeps it out of the process list")
	return func() (*join.Token, error) {
		if *file != "" && !flags.Changed("token") {
			content, err := os.ReadFile(*file)
			if err == nil && len(content) == 0 {
				err = fmt.Errorf("%s is empty", *file)
			}
			if err != nil {
				return nil, fmt.Errorf("--token-file: %w", err)
			}
			*text = string(content)
		}
		if *text == "" {
			return nil, nil
		}
		token, err := join.ParseToken(*text)
		return &token, err
	}
}

func newTokenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "token", Short: "Manage the expiring tokens with which agents join", PersistentPreRunE: readVariables,
		Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	dataDir := cmd.PersistentFlags().StringP("data-dir", "d", defaultDataDir, "the server's data directory")
	asAdmin := func(act func(ctx context.Context, admin *server.Admin, out io.Writer, args []string) error) func(*cobra.Command, []string) error {
		return func(cmd *cobra.Command, args []string) error {
			admin, err := server.ConnectAdmin(*dataDir)
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), time.Minute)
			defer cancel()
			err = act(ctx, admin, cmd.OutOrStdout(), args)
			if _, offline := errors.AsType[*net.OpError](err); offline {
				return fmt.Errorf("cannot reach the server (%w): is 'mini server' running?", err)
			}
			return err
		}
	}

	create := &cobra.Command{Use: "create", Short: "Make a token, and print the commands that join with it", Args: cobra.NoArgs}
	create.Long = create.Short + ".\n\nThe first runs an agent in the foreground. The second installs mini from this server as a service,\non a machine that has curl, and upgrades it when run again."
	lifetime := create.Flags().Duration("ttl", 24*time.Hour, "how long the token can be used; 0 for ever")
	description := create.Flags().String("description", "", "what the token is for")
	create.RunE = asAdmin(func(ctx context.Context, admin *server.Admin, out io.Writer, _ []string) error {
		return createToken(ctx, admin, out, *lifetime, *description)
	})
	cmd.AddCommand(create,
		&cobra.Command{Use: "list", Short: "List the tokens, without their secrets", Args: cobra.NoArgs, RunE: asAdmin(listTokens)},
		&cobra.Command{Use: "delete ID...", Short: "Delete tokens; nodes that joined with them stay", Args: cobra.MinimumNArgs(1), RunE: asAdmin(deleteTokens)})
	return cmd
}

func createToken(ctx context.Context, admin *server.Admin, out io.Writer, lifetime time.Duration, description string) error {
	if lifetime < 0 {
		return errors.New("--ttl must not be negative")
	}
	url, err := admin.URL(ctx)
	if err != nil {
		return err
	}
	token, err := join.CreateExpiring(ctx, admin, lifetime, description)
	if err != nil {
		return err
	}
	// Both lines end in the token, which is where scripts look for it.
	agent := fmt.Sprintf("agent --server %s --token %s\n", url, join.Token{AuthorityHash: admin.AuthorityHash, Secret: token.Secret}.Text())
	lines := "sudo mini " + agent
	// A server that has no download site has logged why.
	if ticket, err := admin.DownloadTicket(); err == nil {
		lines += ticket.Command(url) + " | sh -s - " + agent
	}
	_, err = io.WriteString(out, lines)
	return err
}

func listTokens(ctx context.Context, admin *server.Admin, out io.Writer, _ []string) error {
	tokens, err := join.ListExpiring(ctx, admin)
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "ID\tTTL\tEXPIRES\tDESCRIPTION")
	for _, token := range tokens {
		left, expires := duration.HumanDuration(time.Until(token.Expires)), token.Expires.UTC().Format(time.RFC3339)
		if token.Expires.IsZero() {
			left, expires = "<forever>", "<never>"
		} else if time.Now().After(token.Expires) {
			left = "<expired>"
		}
		// Escaped, so that a description can neither break the table nor drive the terminal.
		quoted := strconv.QuoteToGraphic(token.Description)
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", token.ID, left, expires, quoted[1:len(quoted)-1])
	}
	return table.Flush()
}

func deleteTokens(ctx context.Context, admin *server.Admin, out io.Writer, tokens []string) error {
	for _, token := range tokens {
		id, err := join.DeleteExpiring(ctx, admin, token)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "token %s deleted\n", id)
	}
	return nil
}
