package network

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
	discoveryv1 "k8s.io/api/discovery/v1"

	"mini/internal/network/kernel"
	"mini/internal/network/netlab"
)

// thousandServices gives a node that is not running yet, and a channel of the kernel's commits.
// Each Service has a TCP and a UDP port, and three endpoints.
func thousandServices(b *testing.B) (*lab, *node, chan struct{}) {
	l := newLab(b)
	n := l.lonely(1)
	for i := range 1000 {
		l.service(fmt.Sprint("s", i), fmt.Sprintf("10.43.%d.%d", 1+i/250, i%250), 0, nil)
		l.endpoints(fmt.Sprint("s", i), threeEndpoints(i)...)
	}
	commits := make(chan struct{}, 1)
	const typeOffset = 4 // Of the command, on a little-endian machine.
	onlyCommits := []bpf.Instruction{
		bpf.LoadAbsolute{Off: typeOffset, Size: 1}, bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.NFT_MSG_NEWGEN, SkipFalse: 1},
		bpf.RetConstant{Val: ^uint32(0)}, bpf.RetConstant{},
	}
	events := netlab.Must(kernel.Subscribe(n.ns, unix.NETLINK_NETFILTER, 1<<(unix.NFNLGRP_NFTABLES-1), onlyCommits, func(netlink.Message) bool { return true }))
	ctx, cancel := context.WithCancel(b.Context())
	b.Cleanup(cancel)
	go func() { _ = events.Run(ctx, func() { commits <- struct{}{} }) }()
	return l, n, commits
}

func threeEndpoints(i int) (endpoints []discoveryv1.Endpoint) {
	for node := 1; node <= 3; node++ {
		endpoints = append(endpoints, place{ip: fmt.Sprintf("10.42.%d.%d", node, 2+i%250), node: fmt.Sprint("node", node)}.ready())
	}
	return endpoints
}

func heapMiB() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / (1 << 20)
}

// slabMiB is the whole machine's, so it is good only on a quiet one.
func slabMiB() float64 {
	kib := regexp.MustCompile(`SUnreclaim: +(\d+)`).FindSubmatch(netlab.Must(os.ReadFile("/proc/meminfo")))[1]
	return netlab.Must(strconv.ParseFloat(string(kib), 64)) / 1024
}

// BenchmarkEndpointChange times from the start of the API write to the kernel's commit. The heap is
// the loop's own, without the API objects.
func BenchmarkEndpointChange(b *testing.B) {
	l, n, commits := thousandServices(b)
	heap, slab := heapMiB(), slabMiB()
	n.start()
	<-commits
	settle(n)
	heap, slab = heapMiB()-heap, slabMiB()-slab
	var times []time.Duration
	for i := 0; b.Loop(); i++ {
		began := time.Now()
		l.endpoints("s0", threeEndpoints(i+1)...)
		<-commits
		times = append(times, time.Since(began))
	}
	b.ReportMetric(float64(slices.Max(times).Microseconds())/1000, "worst-ms")
	b.ReportMetric(heap, "heap-MiB")
	b.ReportMetric(slab, "kernel-MiB")
}

// BenchmarkRestart times from the loop's start to the commit that adopts the table.
func BenchmarkRestart(b *testing.B) {
	_, n, commits := thousandServices(b)
	n.start()
	<-commits
	for b.Loop() {
		n.stop()
		n.start()
		<-commits
	}
}
