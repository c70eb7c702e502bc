package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"mini/internal/client"
	"mini/internal/client/remote"
	"mini/internal/join"
	"mini/internal/kinds"
	"mini/internal/kinds/wire"
	"mini/internal/reconcile"
	"mini/internal/testenv/site"
)

const (
	loopbackAPI = "127.0.0.1:6443"
	// fleetVariable holds the token for a process that is to be the simulated nodes.
	fleetVariable = "MINI_BENCH_FLEET"
	// joiners is within the ten attempts that the server lets one address make at once.
	joiners = 8
	// heapForEachNode is what the fleet's heap comes to, garbage included.
	heapForEachNode = 5 << 20
)

// fleet is the simulated nodes. They have a process of their own, on the server's host, so that a
// timed request does not queue behind them in its client.
type fleet struct {
	token join.Token
	dir   string
	log   logrus.FieldLogger
	loops *reconcile.Supervisor
	api   *remote.Client

	bound, gone, ready atomic.Int64
	held               atomic.Bool

	decodedMu sync.RWMutex
	decoded   map[decodedKey]client.Object

	mu    sync.Mutex
	nodes []*simulatedNode
	fault error
}

// order is a line of JSON to the fleet. The zero value only asks for the census that answers each.
type order struct {
	// Expect and Join are numbers of nodes.
	Expect, Join int
	Reconnect    bool
	// Hold has the nodes start no further pods.
	Hold bool
	// Collect runs the fleet's garbage collector.
	Collect bool
}

// census is the fleet's state. Bound and Gone count pods since the start.
type census struct {
	Schedulable, Bound, Gone, Ready, Watches int64
	// Events wait to be written.
	Events int64
	// These are the least, or the most, of any node.
	LeastNodes, LeastServices, LeastEndpoints, MostEndpoints int64
	// Reconnected counts the nodes that have a connection made since the last order to join or reconnect.
	Reconnected int64
	Fault       string
}

// runFleet is the whole of the fleet's process.
func runFleet(tokenText string) error {
	// What the agents hold is not what is measured, and to collect it often would take the server's cores.
	debug.SetGCPercent(400)
	token, err := join.ParseToken(tokenText)
	if err != nil {
		return err
	}
	log := logrus.New()
	log.SetLevel(logrus.ErrorLevel)
	f := &fleet{token: token, log: log, loops: reconcile.NewSupervisor(log), api: remote.New(loopbackAPI, nil), decoded: map[decodedKey]client.Object{}}
	f.api.AsAgent()
	// The sandbox's /run is in memory, and the nodes' disks are not the server's.
	if f.dir, err = os.MkdirTemp("/run", "fleet"); err != nil {
		return err
	}
	for orders, answers := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout); ; {
		var o order
		if err := orders.Decode(&o); err != nil {
			return err
		}
		if o.Hold {
			f.held.Store(true)
		}
		if o.Collect {
			runtime.GC()
		}
		if o.Expect > 0 {
			useHugePages(o.Expect * heapForEachNode)
		}
		if o.Join > 0 {
			go f.grow(context.Background(), o.Join)
		}
		if err := answers.Encode(f.count(o.Reconnect)); err != nil {
			return err
		}
	}
}

// useHugePages leaves the runtime a free stretch of them, if the kernel has any. A thousand agents in one address
// space would otherwise spend the server's cores on misses of the TLB, which none has on a machine of its own.
func useHugePages(bytes int) {
	stretch := make([]byte, bytes)
	_ = unix.Madvise(stretch, unix.MADV_HUGEPAGE)
	runtime.GC()
}

func (f *fleet) grow(ctx context.Context, count int) {
	var group errgroup.Group
	group.SetLimit(joiners)
	for number := range count {
		group.Go(func() error {
			n, err := f.join(ctx, number)
			f.mu.Lock()
			defer f.mu.Unlock()
			if err == nil {
				f.nodes = append(f.nodes, n)
			} else {
				f.fault = err
			}
			return nil
		})
	}
}

func (f *fleet) count(reconnect bool) census {
	f.mu.Lock()
	defer f.mu.Unlock()
	c := census{Bound: f.bound.Load(), Gone: f.gone.Load(), Ready: f.ready.Load(), LeastNodes: math.MaxInt64, LeastServices: math.MaxInt64, LeastEndpoints: math.MaxInt64}
	if f.fault != nil {
		c.Fault = f.fault.Error()
	}
	for _, n := range f.nodes {
		if reconnect {
			n.connection.Store(0)
			n.link.Reconnect()
		}
		if schedulable(n.node.Load()) {
			c.Schedulable++
		}
		c.Reconnected += min(n.connection.Load(), 1)
		c.Watches += int64(n.api.Watching())
		c.Events += int64(len(n.events))
		c.LeastNodes, c.LeastServices = min(c.LeastNodes, n.nodes.Load()), min(c.LeastServices, n.services.Load())
		c.LeastEndpoints, c.MostEndpoints = min(c.LeastEndpoints, n.endpoints.Load()), max(c.MostEndpoints, n.endpoints.Load())
	}
	return c
}

func (f *fleet) notePod(old, pod *corev1.Pod) {
	if old == nil {
		f.bound.Add(1)
	} else if pod == nil {
		f.gone.Add(1)
	}
	f.ready.Add(readyPods(pod) - readyPods(old))
}

// decodedKey has the size to tell a lean object from the whole.
type decodedKey struct {
	version [20]byte
	size    int
}

// unmarshal decodes once for all nodes what each of them is sent.
func (f *fleet) unmarshal(k *kinds.Kind, message []byte) (client.Object, error) {
	if k.Resource == "pods" {
		return remote.Unmarshal(k, message)
	}
	const metadata, resourceVersion = 1, 6
	key := decodedKey{size: len(message)}
	copy(key.version[:], wire.Field(wire.Field(message, metadata), resourceVersion))
	f.decodedMu.RLock()
	obj := f.decoded[key]
	f.decodedMu.RUnlock()
	if obj != nil {
		return obj, nil
	}
	obj, err := remote.Unmarshal(k, message)
	if err == nil {
		obj.SetManagedFields(nil)
		f.decodedMu.Lock()
		defer f.decodedMu.Unlock()
		f.decoded[key] = obj
	}
	return obj, err
}

// fleetHandle is the benchmark's end of a fleet's process.
type fleetHandle struct {
	process *exec.Cmd
	orders  *json.Encoder
	answers *json.Decoder
}

// newToken makes an expiring one, because each node would spend 30 ms on stretching the server's own.
func newToken(ctx context.Context, server *site.Mini) (string, error) {
	lines, err := server.Command(ctx, server.Binary, "token", "create", "--data-dir", server.DataDir).Output()
	if err != nil {
		return "", fmt.Errorf("mini token create: %w", err)
	}
	return string(lines[bytes.LastIndexByte(lines, ' ')+1:]), nil
}

func startFleet(ctx context.Context, server *site.Mini, token string) (*fleetHandle, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	process := server.Command(ctx, self)
	process.Env, process.Stderr = append(os.Environ(), fleetVariable+"="+token), os.Stderr
	in, inErr := process.StdinPipe()
	out, outErr := process.StdoutPipe()
	if err := errors.Join(inErr, outErr, process.Start()); err != nil {
		return nil, err
	}
	return &fleetHandle{process, json.NewEncoder(in), json.NewDecoder(bufio.NewReader(out))}, nil
}

func (h *fleetHandle) stop() {
	_ = h.process.Process.Kill()
	_ = h.process.Wait()
}

func (h *fleetHandle) tell(o order) (c census, err error) {
	if err = h.orders.Encode(o); err == nil {
		err = h.answers.Decode(&c)
	}
	if err == nil && c.Fault != "" {
		err = errors.New(c.Fault)
	}
	return c, err
}

// await gives the first census of which something is true.
func (h *fleetHandle) await(what string, holds func(census) bool) (census, error) {
	const patience = 5 * time.Minute
	// Each census costs the cores that are being measured, so they come no faster than a figure needs.
	for began := time.Now(); ; time.Sleep(10*time.Millisecond + time.Since(began)/100) {
		c, err := h.tell(order{})
		if err != nil || holds(c) {
			return c, err
		}
		if time.Since(began) > patience {
			return c, fmt.Errorf("waited %v for %s: %+v", patience, what, c)
		}
	}
}
