// Command keeper is the small program that mini embeds to start and tend containers.
package main

import (
	"fmt"
	"os"

	"mini/internal/node/keeper"
)

func main() {
	keeper.Dispatch()
	fmt.Fprintln(os.Stderr, "this program is a part of mini, which starts it when needed")
	os.Exit(2)
}
