// Command bench measures bin/mini in a sandbox and prints a table.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"mini/internal/testenv/disk"
	"mini/internal/testenv/sandbox"
	"mini/internal/testenv/site"
)

type options struct {
	binary string
	// withoutEtcd is the same binary, built with the tag noetcd.
	withoutEtcd string
	idle        time.Duration
	cycles      int
	// upstream is false to measure mini alone.
	upstream bool
}

type group func(context.Context, *site.Site, options) ([]figure, error)

var groups = map[string]group{
	"agents":    measureAgents,
	"api":       series(compare(writesRound), measureUnread, measureLists),
	"basics":    series(compare(append(podsRounds, idleRound)...), measureAgents),
	"burst":     measureBurst,
	"cold":      compare(make([][]step, 5)...),
	"compare":   compare(append(podsRounds, slices.Concat(idleRound, writesRound))...),
	"confined":  repeated(3, measureConfined),
	"cycles":    measureCycles,
	"etcd":      series(measureEtcdWrites, measureFailover, measureEtcdWeight),
	"idle":      compare(idleRound),
	"ingress":   measureIngress,
	"large":     measureLarge,
	"lists":     measureLists,
	"parts":     measureParts,
	"pods":      compare(podsRounds...),
	"pull":      measurePulls,
	"scheduler": measureScheduler,
	"slowdisk":  repeated(3, measureSlowDisk),
	"small":     series(repeated(3, measureConfined), measureBurst, repeated(3, measureSlowDisk)),
	"unread":    measureUnread,
	"writes":    compare(writesRound),
}

func series(parts ...group) group {
	return func(ctx context.Context, lan *site.Site, o options) (figures []figure, err error) {
		for _, part := range parts {
			more, err := part(ctx, lan, o)
			if err != nil {
				return nil, err
			}
			figures = append(figures, more...)
		}
		return figures, nil
	}
}

// repeated gives a group that runs another several times, and pools the samples.
func repeated(times int, once group) group {
	return func(ctx context.Context, lan *site.Site, o options) ([]figure, error) {
		figures, err := once(ctx, lan, o)
		for i := 1; i < times && err == nil; i++ {
			var more []figure
			more, err = once(ctx, lan, o)
			pool(figures, more)
		}
		return figures, err
	}
}

// measure goes on after a group has failed, and gives the figures of the others.
func measure(ctx context.Context, names []string, o options) (figures []figure, err error) {
	for _, name := range names {
		if groups[name] == nil {
			return nil, fmt.Errorf("-only takes %s, not %q", strings.Join(slices.Sorted(maps.Keys(groups)), ", "), name)
		}
	}
	lan, err := site.New()
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		progress("measuring %s", name)
		more, failure := groups[name](ctx, lan, o)
		if failure != nil {
			progress("%s has failed", name)
			err = errors.Join(err, fmt.Errorf("%s: %w", name, failure))
			continue
		}
		figures = append(figures, more...)
	}
	return figures, err
}

// progress is for whoever waits: the table comes only at the end.
func progress(format string, args ...any) {
	fmt.Fprintln(os.Stderr, time.Now().Format(time.TimeOnly), fmt.Sprintf(format, args...))
}

func main() {
	if token := os.Getenv(fleetVariable); token != "" {
		fail(fmt.Errorf("the simulated nodes: %w", runFleet(token)))
	}
	binary := flag.String("mini", "bin/mini", "the binary to measure")
	withoutEtcd := flag.String("mini-noetcd", "bin/parts/mini-noetcd", "the same, built with the tag noetcd")
	idle := flag.Duration("idle", time.Minute, "how long to watch an idle cluster; twice that beside Kubernetes")
	only := flag.String("only", "compare,small,agents,pull,cycles,scheduler,unread,lists,ingress,parts,large,etcd", "the groups of figures to measure")
	cycles := flag.Int("cycles", 1000, "how many pods to create and delete")
	upstream := flag.Bool("upstream", true, "run Kubernetes beside mini; without it no ratio is judged")
	disk.Serve()
	flag.Parse()
	sandbox.Enter()

	ctx, cancel := context.WithTimeout(context.Background(), time.Hour+5**idle)
	figures, err := measure(ctx, strings.Split(*only, ","), options{*binary, *withoutEtcd, *idle, *cycles, *upstream})
	cancel()
	if len(figures) > 0 {
		printFigures(os.Stdout, figures)
	}
	if err != nil {
		fail(err)
	}
	if missed := missedLimits(figures); len(missed) > 0 {
		fail(fmt.Errorf("beyond what is promised: %s", strings.Join(missed, "; ")))
	}
}

func fail(err error) {
	fmt.Fprintln(os.Stderr, "bench:", err)
	os.Exit(1)
}
