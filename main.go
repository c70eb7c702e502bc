// mini is a Kubernetes-compatible cluster in one binary.
package main

import (
	"os"

	"mini/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args)) }
