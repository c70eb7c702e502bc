// Command kubectl is the real kubectl, built from its library. It is a module of its own, so
// that nothing it needs can end up linked into mini.
package main

import (
	"os"

	"k8s.io/component-base/cli"
	"k8s.io/component-base/logs"
	"k8s.io/kubectl/pkg/cmd"
	cmdutil "k8s.io/kubectl/pkg/cmd/util"

	_ "k8s.io/client-go/plugin/pkg/client/auth" // kubeconfigs with an OIDC provider
)

func main() {
	// Building the command already logs, before -v is parsed.
	_, _ = logs.GlogSetter(cmd.GetLogVerbosity(os.Args))
	cmdutil.CheckErr(cli.RunNoErrOutput(cmd.NewDefaultKubectlCommand()))
}
