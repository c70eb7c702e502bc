// Package metrics writes Prometheus' text format. Everything but requests is measured when it is
// asked for, so that it costs nothing otherwise.
package metrics

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// ContentType is that of a Page.
const ContentType = "text/plain; version=0.0.4; charset=utf-8"

// Page is the answer to one scrape.
type Page struct{ bytes.Buffer }

// Sample adds one value to a family. labels are names and values in turn.
type Sample func(value float64, labels ...string)

// Gauge begins a family, whose samples must be added before the next begins.
func (p *Page) Gauge(name, help string) Sample { return p.family(name, "gauge", help) }

// Counter is Gauge for what only grows.
func (p *Page) Counter(name, help string) Sample { return p.family(name, "counter", help) }

func (p *Page) family(name, kind, help string) Sample {
	fmt.Fprintf(p, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", name, help, kind)
	return func(value float64, labels ...string) { p.sample(name, value, labels...) }
}

func (p *Page) sample(name string, value float64, labels ...string) {
	p.WriteString(name)
	separator := "{"
	for i := 0; i < len(labels); i += 2 {
		text := strings.ToValidUTF8(labels[i+1], "?")
		text = strings.ReplaceAll(strings.ReplaceAll(strings.ReplaceAll(text, `\`, `\\`), `"`, `\"`), "\n", `\n`)
		p.WriteString(separator + labels[i] + `="` + text + `"`)
		separator = ","
	}
	if len(labels) > 0 {
		p.WriteByte('}')
	}
	p.WriteString(" " + number(value) + "\n")
}

func number(value float64) string {
	if math.IsInf(value, 1) {
		return "+Inf"
	}
	return strconv.FormatFloat(value, 'f', -1, 64)
}

// Process adds the families that Prometheus' own clients have, under their names.
func (p *Page) Process(started time.Time) {
	p.Gauge("process_start_time_seconds", "When the process started.")(float64(started.Unix()))
	var usage unix.Rusage
	if unix.Getrusage(unix.RUSAGE_SELF, &usage) == nil {
		p.Counter("process_cpu_seconds_total", "User and system CPU time.")(time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds())
	}
	var virtual, resident float64
	pages, _ := os.ReadFile("/proc/self/statm")
	if _, err := fmt.Sscan(string(pages), &virtual, &resident); err == nil {
		p.Gauge("process_virtual_memory_bytes", "Address space in use.")(virtual * float64(os.Getpagesize()))
		p.Gauge("process_resident_memory_bytes", "Resident memory.")(resident * float64(os.Getpagesize()))
	}
	var limit unix.Rlimit
	if files, err := os.ReadDir("/proc/self/fd"); err == nil && unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil {
		p.Gauge("process_open_fds", "Open file descriptors.")(float64(len(files)))
		p.Gauge("process_max_fds", "Limit on file descriptors.")(float64(limit.Cur))
	}
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	threads, _ := runtime.ThreadCreateProfile(nil)
	p.Gauge("go_info", "Version of Go.")(1, "version", runtime.Version())
	p.Gauge("go_goroutines", "Goroutines that exist.")(float64(runtime.NumGoroutine()))
	p.Gauge("go_threads", "Threads that were created.")(float64(threads))
	p.Gauge("go_memstats_heap_alloc_bytes", "Heap that is allocated.")(float64(memory.HeapAlloc))
	p.Gauge("go_memstats_heap_inuse_bytes", "Heap in spans that are in use.")(float64(memory.HeapInuse))
	p.Gauge("go_memstats_sys_bytes", "Memory obtained from the system.")(float64(memory.Sys))
	p.Counter("go_memstats_alloc_bytes_total", "Heap that was ever allocated.")(float64(memory.TotalAlloc))
	p.Counter("go_gc_cycles_total", "Garbage collections.")(float64(memory.NumGC))
}
