package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"mini/internal/embedded"
)

func newKubectlCommand() *cobra.Command {
	return &cobra.Command{
		Use:                "kubectl",
		Short:              "Run the built-in kubectl",
		DisableFlagParsing: true,
		RunE:               becomeKubectl,
		// kubectl answers the shell in the same form as mini does.
		ValidArgsFunction: func(cmd *cobra.Command, args []string, partial string) ([]string, cobra.ShellCompDirective) {
			cobra.CompErrorln(becomeKubectl(cmd, slices.Concat([]string{cobra.ShellCompRequestCmd}, args, []string{partial})).Error())
			return nil, cobra.ShellCompDirectiveError
		},
	}
}

// becomeKubectl returns only if it fails.
func becomeKubectl(cmd *cobra.Command, args []string) error {
	program, err := findKubectl()
	if err != nil {
		return err
	}
	if err := chooseKubeconfig(args, cmd.ErrOrStderr()); err != nil {
		return err
	}
	err = syscall.Exec(program, append([]string{"kubectl"}, args...), os.Environ())
	return fmt.Errorf("run %s: %w (XDG_CACHE_HOME chooses another folder)", program, err)
}

// findKubectl unpacks the built-in kubectl. A plain `go build` has none, and uses one on PATH.
func findKubectl() (string, error) {
	dir := filepath.Join(defaultDataDir, "bin")
	if cache, err := os.UserCacheDir(); err == nil {
		dir = filepath.Join(cache, "mini", "bin")
	}
	program, err := embedded.Unpack("kubectl", dir)
	if err == nil {
		return program, nil
	}
	if !errors.Is(err, embedded.ErrNotEmbedded) {
		return "", fmt.Errorf("%w: set XDG_CACHE_HOME to a folder that you can write to", err)
	}
	self, err := os.Stat("/proc/self/exe")
	if err != nil {
		return "", err
	}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		program, err := exec.LookPath(filepath.Join(dir, "kubectl"))
		if err != nil || !filepath.IsAbs(program) {
			continue
		}
		// The kubectl on PATH may be a link to mini.
		if info, err := os.Stat(program); err == nil && !os.SameFile(info, self) {
			return program, nil
		}
	}
	return "", errors.New("this build has no kubectl inside and there is none on PATH: build mini with 'make build'")
}

// chooseKubeconfig points kubectl at this machine's cluster, unless the user has named another.
func chooseKubeconfig(args []string, warnings io.Writer) error {
	if end := slices.Index(args, "--"); end >= 0 {
		args = args[:end]
	}
	if os.Getenv("KUBECONFIG") != "" || slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--kubeconfig") }) {
		return nil
	}
	file, err := os.Open(defaultKubeconfig)
	if err == nil {
		return errors.Join(file.Close(), os.Setenv("KUBECONFIG", defaultKubeconfig))
	}
	home, _ := os.UserHomeDir()
	if _, own := os.Stat(filepath.Join(home, ".kube", "config")); own != nil && errors.Is(err, fs.ErrPermission) {
		fmt.Fprintf(warnings, "mini: only root may read %s: run 'sudo mini kubeconfig' once to get your own\n", defaultKubeconfig)
	}
	return nil
}
