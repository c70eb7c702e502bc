// Command installer prints a release's install.sh, which downloads from the address in $URL.
package main

import (
	"fmt"
	"os"

	"mini/scripts"
)

func main() {
	if _, err := fmt.Print(scripts.Installer(os.Getenv("URL"), "")); err != nil {
		fmt.Fprintln(os.Stderr, "installer:", err)
		os.Exit(1)
	}
}
