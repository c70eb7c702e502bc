package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// figure is one row of the table.
type figure struct {
	name, unit string
	samples    []float64
	// upstream has Kubernetes' samples, in a row that compares the two.
	upstream []float64
	// better, if set, makes the targets ones for how many times better mini is.
	better direction
	// A median beyond limit fails the run. One beyond aim is only shown.
	limit, aim bound
}

type direction int

const (
	lower direction = iota + 1
	higher
)

// add takes a sample of mini, side 0, or of Kubernetes.
func (f *figure) add(side int, sample float64) {
	if side == 0 {
		f.samples = append(f.samples, sample)
	} else {
		f.upstream = append(f.upstream, sample)
	}
}

// result is what the targets are about. There is none for a ratio without its other side.
func (f figure) result() (value float64, known bool) {
	ours, theirs := median(f.samples), median(f.upstream)
	switch f.better {
	case lower:
		// Noise can take a small growth below zero.
		return theirs / max(ours, 0), len(f.upstream) > 0
	case higher:
		return ours / theirs, len(f.upstream) > 0
	}
	return ours, true
}

func single(name, unit string, value float64) figure {
	return figure{name: name, unit: unit, samples: []float64{value}}
}

// pool adds the samples of another run of the same figures.
func pool(figures, more []figure) {
	for i := range more {
		figures[i].samples = append(figures[i].samples, more[i].samples...)
	}
}

// within gives the figure with a limit.
func (f figure) within(limit bound) figure {
	f.limit = limit
	return f
}

// bound is a target. The zero value is none.
type bound struct {
	sign  string
	value float64
}

func atMost(value float64) bound  { return bound{"≤", value} }
func atLeast(value float64) bound { return bound{"≥", value} }

// holds is false for a value that is not a number.
func (b bound) holds(value float64) bool {
	return b.sign == "" || b.sign == "≤" && value <= b.value || b.sign == "≥" && value >= b.value
}

func (b bound) judge(value float64) string {
	switch {
	case b.sign == "":
		return ""
	case b.holds(value):
		return b.sign + " " + number(b.value)
	}
	return b.sign + " " + number(b.value) + " MISSED"
}

// quantile gives the sample that has a share of the others beneath it.
func quantile(samples []float64, share float64) float64 {
	if len(samples) == 0 {
		return math.NaN()
	}
	return slices.Sorted(slices.Values(samples))[min(int(share*float64(len(samples))), len(samples)-1)]
}

func median(samples []float64) float64 {
	if len(samples) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func number(value float64) string {
	if math.Abs(value) >= 100 {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strconv.FormatFloat(value, 'g', 3, 64)
}

// spread gives the median and, of several samples, the range and their number.
func spread(samples []float64) string {
	switch len(samples) {
	case 0:
		return ""
	case 1:
		return number(samples[0])
	}
	return fmt.Sprintf("%s (%s–%s, n=%d)", number(median(samples)), number(slices.Min(samples)), number(slices.Max(samples)), len(samples))
}

func printFigures(w io.Writer, figures []figure) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\tunit\tmini\tKubernetes\ttimes better\trequired\taim")
	for _, f := range figures {
		var ratio, limit, aim string
		if result, known := f.result(); known {
			if limit, aim = f.limit.judge(result), f.aim.judge(result); f.better != 0 {
				ratio = number(result)
			}
		}
		fmt.Fprintln(table, strings.Join([]string{f.name, f.unit, spread(f.samples), spread(f.upstream), ratio, limit, aim}, "\t"))
	}
	_ = table.Flush()
}

func missedLimits(figures []figure) (missed []string) {
	for _, f := range figures {
		if result, known := f.result(); known && !f.limit.holds(result) {
			missed = append(missed, f.name)
		}
	}
	return missed
}
