package cli

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"mini/internal/hostcheck"
	"mini/internal/join"
	"mini/internal/network"
	"mini/internal/server"
	"mini/internal/status"
)

func newCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "check", Aliases: []string{"check-config"}, Short: "Try what mini needs of this machine, and say how to mend what fails",
		Args: noArguments, PreRunE: readVariables,
	}
	var config server.Config
	flags := cmd.Flags()
	flags.StringVarP(&config.DataDir, "data-dir", "d", defaultDataDir, "folder for all state")
	addHostFlags(flags, &config)
	joins := flags.StringP("server", "s", "", "check for an agent of this server, which is not contacted")
	show := addReportFormat(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if os.Geteuid() != 0 && !config.DisableAgent {
			return errors.New("the checks need root: use 'sudo mini check'")
		}
		report, err := fetchStatus(cmd.Context(), config.DataDir)
		if err != nil {
			report = status.New(config.DataDir)
		}
		isAgent := report.Role == status.Agent || report.Role == "" && *joins != ""
		adoptSettings(cmd, &config, report)
		if isAgent {
			config.Port, config.DisableAgent = 0, false
		}
		defaultDNS(&config.Cluster)
		results := hostcheck.Run(hostcheck.Config{
			DataDir: config.DataDir, Node: !config.DisableAgent, VXLAN: config.Cluster.Overlay == string(network.VXLAN),
			API:       netip.AddrPortFrom(config.BindAddress, config.Port),
			APIIsOurs: report.Running && (report.Network == nil || report.Network.APIPort == config.Port),
			Pods:      config.Cluster.ClusterCIDR, Services: config.Cluster.ServiceCIDR,
			CheckRanges: func() error { return config.Node.CheckNetwork(config.Cluster) },
		})
		var failed []string
		for _, result := range results {
			if result.State == hostcheck.Failed {
				failed = append(failed, result.Name)
			}
		}
		err = show(map[string]any{"ok": len(failed) == 0, "checks": results}, func(out io.Writer) { printChecks(out, results) })
		if err == nil && len(failed) > 0 {
			err = fmt.Errorf("mini cannot work here until these are mended: %s", strings.Join(failed, ", "))
		}
		return err
	}
	return cmd
}

// adoptSettings takes what is in force, which may have come from flags or from a server, for what was not typed.
func adoptSettings(cmd *cobra.Command, config *server.Config, report *status.Report) {
	inForce := report.Network
	if saved, err := join.SavedSettings(filepath.Join(config.DataDir, "agent", "tls")); err == nil && report.Role == status.Agent {
		inForce = &status.Network{ClusterCIDR: saved.ClusterCIDR, ServiceCIDR: saved.ServiceCIDR, Overlay: saved.Overlay}
	}
	if inForce == nil {
		return
	}
	for name, value := range map[string]any{
		"cluster-cidr": inForce.ClusterCIDR, "service-cidr": inForce.ServiceCIDR, "overlay": inForce.Overlay,
		"https-listen-port": inForce.APIPort, "disable-agent": report.NodeName == "",
	} {
		if flag := cmd.Flags().Lookup(name); !flag.Changed {
			_ = flag.Value.Set(fmt.Sprint(value))
		}
	}
}

func printChecks(out io.Writer, results []hostcheck.Result) {
	for _, result := range results {
		printCells(out, result.State, result.Name, strings.ReplaceAll(result.Detail, "\n", "; "))
		if result.Fix != "" {
			printCells(out, "", "", "Fix: "+result.Fix)
		}
	}
}
