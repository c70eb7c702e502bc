package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"mini/internal/kubeconfig"
	"mini/internal/server"
)

func newKubeconfigCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "kubeconfig", Short: "Add the cluster to your own ~/.kube/config, as its administrator",
		Example: "  sudo mini kubeconfig\n  ssh pi sudo mini kubeconfig --server pi.local --stdout >pi.yaml",
		Args:    noArguments,
		PreRunE: func(cmd *cobra.Command, args []string) error { return orSudo(cmd, readVariables(cmd, args)) },
	}
	flags := cmd.Flags()
	dataDir := flags.StringP("data-dir", "d", defaultDataDir, "the server's data directory")
	address := flags.StringP("server", "s", "", "address at which another machine reaches the server (default this machine's loopback)")
	file := flags.StringP("file", "f", "", "kubeconfig to add to (default ~/.kube/config)")
	name := flags.String("context", "mini", "name for the context, its cluster and its user")
	stdout := flags.Bool("stdout", false, "print the kubeconfig, and write no file")
	// `server` in the configuration is an agent's, and the others say what to do this once.
	for _, name := range []string{"server", "file", "context", "stdout"} {
		_ = flags.SetAnnotation(name, onlyFlag, []string{"true"})
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *name == "" {
			return errors.New("--context must not be empty")
		}
		entry, err := adminEntry(*dataDir, *address)
		if err != nil {
			return orSudo(cmd, err)
		}
		if *stdout || *file == "-" {
			merged, err := kubeconfig.Merge(nil, entry, *name)
			if err == nil {
				_, err = cmd.OutOrStdout().Write(merged.Content)
			}
			return err
		}
		owner, err := kubeconfig.Caller()
		if err != nil {
			return fmt.Errorf("%w: use --stdout", err)
		}
		path := cmp.Or(*file, filepath.Join(owner.Home, ".kube", "config"))
		merged, err := kubeconfig.Install(owner, path, entry, *name)
		if err != nil {
			return fmt.Errorf("%s is unchanged: %w: mend or move it, or use --file or --stdout", path, err)
		}
		cmd.PrintErrf("%s now has the current context %s, for %s\n", plain(path), plain(merged.Context), plain(entry.Server))
		if merged.Former != "" {
			cmd.PrintErrf("It was %q, to which 'kubectl config use-context' goes back\n", merged.Former)
		}
		return nil
	}
	return cmd
}

// orSudo runs the command again through sudo if it failed for want of rights, and else gives the failure.
func orSudo(cmd *cobra.Command, failure error) error {
	if !errors.Is(failure, os.ErrPermission) || os.Geteuid() == 0 {
		return failure
	}
	sudo, sudoErr := exec.LookPath("sudo")
	self, selfErr := os.Executable()
	if sudoErr != nil || selfErr != nil {
		return failure
	}
	line := []string{"sudo", self, cmd.Name()}
	// sudo drops the variables, so what they said goes along as flags.
	if config := namedConfig(cmd); config != "" {
		line = append(line, "--config="+config)
	}
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.Changed || flag.Value.String() != flag.DefValue {
			line = append(line, "--"+flag.Name+"="+flag.Value.String())
		}
	})
	cmd.PrintErrln("mini: only root may read the credentials, so this goes through sudo")
	return errors.Join(failure, syscall.Exec(sudo, line, os.Environ()))
}

func adminEntry(dataDir, address string) (kubeconfig.Entry, error) {
	content, err := server.AdminKubeconfig(dataDir)
	if err != nil {
		return kubeconfig.Entry{}, err
	}
	entry, err := kubeconfig.Parse(content)
	if err != nil {
		return entry, fmt.Errorf("read the administrator's kubeconfig: %w: restart the server to have it written again", err)
	}
	if address == "" {
		return entry, nil
	}
	if own, err := url.Parse(entry.Server); err == nil && !strings.Contains(address, ":") {
		address += ":" + own.Port()
	}
	host, err := parseServer(address)
	// The certificate always has this name, so a forwarded port or a DNS name needs no --tls-san.
	entry.Server, entry.ServerName = "https://"+host, "kubernetes"
	return entry, err
}
