package cli

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"mini/internal/control"
	"mini/internal/datadir"
	"mini/internal/join"
	"mini/internal/server"
	"mini/internal/status"
)

func newCertificateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "certificate", Short: "Check or renew this machine's certificates", PersistentPreRunE: readVariables,
		Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	dataDir := cmd.PersistentFlags().StringP("data-dir", "d", defaultDataDir, "folder for all state")
	check := &cobra.Command{Use: "check", Short: "List the certificates; fail if one is damaged, expired or about to expire", Args: noArguments}
	show := addReportFormat(check)
	check.RunE = func(cmd *cobra.Command, _ []string) error {
		report, err := fetchStatus(cmd.Context(), *dataDir)
		if err != nil {
			return err
		}
		if len(report.Certificates) == 0 {
			return noCertificates(*dataDir)
		}
		if err := show(map[string]any{"certificates": report.Certificates}, func(out io.Writer) { printCertificates(out, report.Certificates) }); err != nil {
			return err
		}
		for _, c := range report.Certificates {
			if c.State != status.OK {
				return fmt.Errorf("%s is %s: %s", c.Name, c.State, either(strings.HasSuffix(c.Name, "-ca.crt"), "restore it from a backup", "check the clock, and run 'mini certificate rotate'"))
			}
		}
		return nil
	}
	cmd.AddCommand(check, &cobra.Command{
		Use: "rotate", Short: "Renew the certificates, and keep the authorities", Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error { return rotate(cmd, *dataDir) },
	})
	return cmd
}

func noCertificates(dataDir string) error {
	return fmt.Errorf("there are no certificates in %s that you may read: use sudo, or check --data-dir", dataDir)
}

func rotate(cmd *cobra.Command, dataDir string) error {
	found := status.New(dataDir)
	outcome := "The certificates have been renewed."
	body, err := control.Call(cmd.Context(), dataDir, http.MethodPost, status.RotatePath, nil)
	switch {
	case err == nil:
		err = body.Close()
	case !errors.Is(err, control.ErrNotRunning):
	case len(found.Certificates) == 0:
		err = noCertificates(dataDir)
	default:
		outcome, err = "The certificates will be renewed when mini starts.", rotateAtStart(dataDir, found.Role)
	}
	if err != nil {
		return err
	}
	if found.Role == status.Server {
		outcome += " Copies of the kubeconfig work until they expire; 'mini kubeconfig' refreshes yours."
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), outcome)
	return err
}

func rotateAtStart(dataDir, role string) error {
	dir, err := datadir.Open(dataDir)
	if err != nil {
		return err
	}
	defer dir.Close()
	if role == status.Agent {
		return join.AskRenewal(dir.Join("agent", "tls"))
	}
	return server.DropAdmin(dir)
}
