package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"mini/internal/testenv/site"
)

const (
	podRounds, podStarts, burstPods = 3, 5, 50
	idleReadings, writeRounds       = 5, 5
	// repose is for what follows a start or a burst to end, in Kubernetes too.
	repose = 10 * time.Second
	// forcedCollection is how often Go collects in an idle process, which maps more of its program.
	forcedCollection = 2 * time.Minute
)

// comparison is mini and Kubernetes side by side. They take turns at what is timed, and idle together.
type comparison struct {
	lan *site.Site
	options
	// sides has mini first, and alone if Kubernetes is left out.
	sides []system

	pss, anonymous, eachPod, cpu, written, cold, one, burst, creates, createCPU figure
}

type step func(*comparison, context.Context) error

// compare gives a group that starts fresh clusters for each round, and takes them through its steps.
func compare(rounds ...[]step) group {
	return func(ctx context.Context, lan *site.Site, o options) ([]figure, error) {
		row := func(name, unit string, limit, aim float64) figure {
			return figure{name: name, unit: unit, better: lower, limit: atLeast(limit), aim: atLeast(aim)}
		}
		c := &comparison{
			lan: lan, options: o,
			pss:       row("Idle memory, PSS", "MiB", 10, 20),
			anonymous: row("Idle memory, anonymous", "MiB", 12, 25),
			eachPod:   row("Memory per running pod, PSS", "MiB", 10, 40),
			cpu:       row("Idle CPU", "% of a core", 25, 100),
			written:   figure{name: "Idle disk writes", unit: "kB a minute", limit: atMost(0), aim: atMost(0)},
			cold:      row("Cold start to first pod Ready", "ms", 12, 40),
			one:       row("One pod, create to Ready", "ms", 10, 20),
			burst:     row("0 to 50 pods Ready", "ms", 5, 10),
			creates:   figure{name: "Durable creates, 8 clients", unit: "a second", better: higher, limit: atLeast(2), aim: atLeast(10)},
			createCPU: figure{name: "The server's CPU for each", unit: "µs", better: lower},
		}
		for _, steps := range rounds {
			if err := c.round(ctx, steps); err != nil {
				return nil, err
			}
		}
		all := []figure{c.pss, c.anonymous, c.eachPod, c.cpu, c.written, c.cold, c.one, c.burst, c.creates, c.createCPU}
		return slices.DeleteFunc(all, func(f figure) bool { return len(f.samples) == 0 }), nil
	}
}

var (
	idleRound   = []step{(*comparison).idling}
	writesRound = []step{(*comparison).writing}
	podsRounds  = slices.Repeat([][]step{{(*comparison).singlePods, (*comparison).manyPods}}, podRounds)
)

func (c *comparison) round(ctx context.Context, steps []step) (err error) {
	c.sides = nil
	defer func() {
		for _, s := range c.sides {
			err = errors.Join(err, s.stop())
		}
	}()
	ours, took, err := coldStart(ctx, c.lan, c.binary)
	if err != nil {
		return err
	}
	c.sides = append(c.sides, ours)
	c.cold.add(0, milliseconds(took))
	if c.upstream {
		theirs, took, err := startReference(ctx, c.lan)
		if err != nil {
			return err
		}
		c.sides = append(c.sides, theirs)
		c.cold.add(1, milliseconds(took))
	}
	for _, step := range steps {
		if err := step(c, ctx); err != nil {
			return err
		}
	}
	return nil
}

// usageAfter reads each side after a pause.
func (c *comparison) usageAfter(pause time.Duration) (all []usage, err error) {
	time.Sleep(pause)
	for _, s := range c.sides {
		u, readErr := usageOfProcesses(s.Processes())
		all, err = append(all, u), errors.Join(err, readErr)
	}
	return all, err
}

// idling has one sample of each rate, because a median of parts would hide what comes seldom.
func (c *comparison) idling(context.Context) error {
	before, err := c.usageAfter(forcedCollection + repose)
	began, after := time.Now(), before
	for i := 0; i < idleReadings && err == nil; i++ {
		after, err = c.usageAfter(2 * c.idle / idleReadings)
		for side, u := range after {
			c.pss.add(side, u.pssKiB/1024)
			c.anonymous.add(side, u.anonymousKiB/1024)
		}
	}
	watched := time.Since(began)
	for side, u := range after {
		c.cpu.add(side, 100*(u.cpuNanoseconds-before[side].cpuNanoseconds)/float64(watched))
		c.written.add(side, (u.writtenBytes-before[side].writtenBytes)/1000/watched.Minutes())
	}
	return err
}

func (c *comparison) singlePods(ctx context.Context) error {
	for side, s := range c.sides {
		for i := range podStarts {
			// The kubelet looks at its containers once a second, and a pod may come at any point of that.
			time.Sleep(time.Second * time.Duration(i) / podStarts)
			began := time.Now()
			if err := runPod(ctx, s, fmt.Sprint("pod-", i), sleeper()); err != nil {
				return err
			}
			c.one.add(side, milliseconds(time.Since(began)))
		}
	}
	return nil
}

func (c *comparison) manyPods(ctx context.Context) error {
	before, err := c.usageAfter(repose)
	if err != nil {
		return err
	}
	for side, s := range c.sides {
		began := time.Now()
		if _, err := deploy(ctx, s, burstPods, sleeper()); err != nil {
			return err
		}
		c.burst.add(side, milliseconds(time.Since(began)))
	}
	after, err := c.usageAfter(repose)
	for side, u := range after {
		c.eachPod.add(side, (u.pssKiB-before[side].pssKiB)/1024/burstPods)
	}
	return err
}

func (c *comparison) writing(ctx context.Context) error {
	for round := range 1 + writeRounds {
		for side, s := range c.sides {
			before, errBefore := usageOfProcesses(s.Processes())
			rate, err := createRate(ctx, s, round)
			after, errAfter := usageOfProcesses(s.Processes())
			if err := errors.Join(errBefore, err, errAfter); err != nil {
				return err
			}
			// The first round warms up.
			if round > 0 {
				c.creates.add(side, rate)
				c.createCPU.add(side, (after.cpuNanoseconds-before.cpuNanoseconds)/1000/createsInRound)
			}
		}
	}
	return nil
}
