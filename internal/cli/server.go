package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"mini/internal/server"
)

const (
	defaultDataDir    = "/var/lib/mini"
	defaultKubeconfig = "/etc/mini/mini.yaml"
)

func newServerCommand() *cobra.Command {
	config := server.Config{KubeconfigMode: 0o600, ClusterCIDR: netip.MustParsePrefix("10.42.0.0/16")}
	cmd := &cobra.Command{
		Use:   "server",
		Short: "Run the control plane, and a node on this machine",
		Args:  cobra.NoArgs,
	}
	flags := cmd.Flags()
	flags.StringVarP(&config.DataDir, "data-dir", "d", defaultDataDir, "folder for all state")
	flags.StringVarP(&config.Kubeconfig, "write-kubeconfig", "o", defaultKubeconfig, "where to write the administrator's kubeconfig")
	flags.Var(parsed(&config.KubeconfigMode, "mode", "600", parseMode), "write-kubeconfig-mode", "permissions of that file, in octal")
	flags.Uint16Var(&config.Port, "https-listen-port", 6443, "port of the API")
	flags.Var(parsed(&config.BindAddress, "ip", "", netip.ParseAddr), "bind-address", "address of the API (default all of this machine's)")
	flags.StringSliceVar(&config.TLSNames, "tls-san", nil, "further host names or addresses for the API's certificate")
	flags.Var(parsed(&config.ClusterCIDR, "cidr", config.ClusterCIDR.String(), parsePodRange), "cluster-cidr", "addresses for pods; each node gets a /24")
	flags.BoolVar(&config.DisableAgent, "disable-agent", false, "run no pods on this machine")
	debug := flags.Bool("debug", false, "log in detail")
	finishNode := addNodeFlags(flags, &config.Node)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := cmp.Or(finishNode(), checkServer(&config)); err != nil {
			return err
		}
		return server.Run(cmd.Context(), config, newLogger(*debug))
	}
	return cmd
}

func checkServer(config *server.Config) error {
	switch {
	case config.DataDir == "":
		return errors.New("--data-dir must name a folder")
	case config.Kubeconfig == "":
		return errors.New("--write-kubeconfig must name a file")
	case config.Port == 0:
		return errors.New("--https-listen-port must be between 1 and 65535")
	}
	for _, name := range config.TLSNames {
		if net.ParseIP(name) == nil && len(validation.IsDNS1123Subdomain(strings.ToLower(strings.TrimPrefix(name, "*.")))) > 0 {
			return fmt.Errorf("--tls-san %q is neither a host name nor an address", name)
		}
	}
	if os.Geteuid() != 0 && !config.DisableAgent {
		return errors.New("running containers needs root: use 'sudo mini server'")
	}
	return nil
}

func parseMode(text string) (fs.FileMode, error) {
	mode, err := strconv.ParseUint(text, 8, 9)
	if err != nil {
		return 0, errors.New("want octal permissions, such as 644")
	}
	return fs.FileMode(mode), nil
}

func parsePodRange(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if err != nil || !prefix.Addr().Is4() || prefix.Bits() > 24 || prefix.Bits() < 8 {
		return prefix, errors.New("want an IPv4 range from /8 to /24, such as 10.42.0.0/16")
	}
	return prefix.Masked(), nil
}
