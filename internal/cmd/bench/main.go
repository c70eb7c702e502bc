// Command bench measures bin/mini in a sandbox and prints a table.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"text/tabwriter"
	"time"

	"mini/internal/testenv/sandbox"
)

// figure is one row of the table.
type figure struct {
	name, unit string
	samples    []float64
}

func main() {
	binary := flag.String("mini", "bin/mini", "the binary to measure")
	idle := flag.Duration("idle", time.Minute, "how long to watch an idle cluster")
	flag.Parse()
	sandbox.Enter()

	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Minute+3**idle)
	figures, err := measure(ctx, *binary, *idle)
	cancel()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\tmedian\tleast\tmost\tunit\tsamples")
	for _, f := range figures {
		slices.Sort(f.samples)
		count := len(f.samples)
		fmt.Fprintf(table, "%s\t%.4g\t%.4g\t%.4g\t%s\t%d\n", f.name, f.samples[count/2], f.samples[0], f.samples[count-1], f.unit, count)
	}
	_ = table.Flush()
}
