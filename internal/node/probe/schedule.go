package probe

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"mini/internal/pause"
)

// Schedule repeats a probe and applies its thresholds.
type Schedule struct {
	Probe *corev1.Probe
	// Age is how long the container has run, which counts towards the initial delay.
	Age time.Duration
	// Eager adds attempts between the regular ones until one succeeds, so that a container that
	// is up in 20 ms does not wait a period to be noticed. Their failures do not count.
	Eager bool

	Check func(ctx context.Context) error
	// Failed is told of each failure that counts.
	Failed func(err error)
	// NotRun is told of each attempt that could not be made, for want of its program or port. As in
	// Kubernetes it counts neither way: charts with such a liveness probe run for years.
	NotRun func(err error)
	// Verdict is told when a threshold is first reached or the verdict changes. It returns
	// whether to go on.
	Verdict func(healthy bool) bool
}

// Run probes until ctx ends or Verdict has heard enough.
func (s Schedule) Run(ctx context.Context) {
	period, delay := seconds(max(s.Probe.PeriodSeconds, 1)), seconds(s.Probe.InitialDelaySeconds)-max(s.Age, 0)
	if delay <= 0 && !s.Eager {
		delay = period
	}
	if !pause.For(ctx, delay) {
		return
	}
	shortest := 5 * time.Millisecond
	if s.Probe.Exec != nil {
		shortest = 100 * time.Millisecond // each attempt starts two processes
	}
	began := time.Now()
	due := began
	if s.Eager {
		due = began.Add(period)
	}
	var successes, failures int32
	var verdict *bool
	for {
		started := time.Now()
		err := s.Check(ctx)
		if ctx.Err() != nil {
			return
		}
		_, notRun := errors.AsType[notRunError](err)
		switch {
		case err == nil:
			successes, failures, s.Eager, due = successes+1, 0, false, started.Add(period)
		case started.Before(due):
		case notRun:
			due = started.Add(period)
			s.NotRun(err)
		default:
			successes, failures, due = 0, failures+1, started.Add(period)
			s.Failed(err)
		}
		healthy := successes >= max(s.Probe.SuccessThreshold, 1)
		if (healthy || failures >= max(s.Probe.FailureThreshold, 1)) && (verdict == nil || *verdict != healthy) {
			if verdict = &healthy; !s.Verdict(healthy) {
				return
			}
		}
		wait := time.Until(due)
		if s.Eager {
			// Noticed at most half again as late as it came up: 20 extra attempts in 10 s.
			wait = min(wait, max(shortest, time.Since(began)/2))
		}
		if !pause.For(ctx, wait) {
			return
		}
	}
}
