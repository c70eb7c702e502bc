// Package node is the node agent: it registers a Node and runs the pods bound to it.
//
// Each pod has a worker, which looks at the runtime, lets package lifecycle decide, and acts.
// Whatever takes long, such as a pull, a hook or a probe, runs beside the worker and posts its
// result. Statuses and Events are written by loops of their own, so that a slow or absent API
// delays no container.
package node

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"mini/internal/alarm"
	"mini/internal/client"
	"mini/internal/network/hostaddr"
	"mini/internal/network/podnet"
	"mini/internal/node/folders"
	"mini/internal/node/image"
	"mini/internal/node/runtime"
	"mini/internal/node/volume"
	"mini/internal/offline"
	"mini/internal/reconcile"
)

const defaultMaxPods = 110

// Config describes a node.
type Config struct {
	Name string
	// Address finds the node's address. ExternalIP, if set, is one by which others reach it.
	Address    hostaddr.Source
	ExternalIP netip.Addr
	// Moved, if set, is called when the address has changed.
	Moved func()
	// DataDir holds agent/ and bin/. RunDir must be on a tmpfs and belong to this node alone.
	DataDir, RunDir string
	// StorageDir holds the folders of new local-path volumes. It is DataDir/storage if empty.
	StorageDir string
	// PodLogsDir, if set, is where log shippers find containers' logs.
	PodLogsDir string
	// ClusterCIDR holds the pod ranges of all nodes.
	ClusterCIDR, ServiceCIDR netip.Prefix
	ClusterDNS               netip.Addr
	// PodMTU, if set, gives the MTU of pods on a node with some address.
	PodMTU func(node netip.Addr) (int, error)
	// Gate is nil where NetworkPolicies are not enforced.
	Gate Gate
	// Labels are set at every start. Taints only when the Node is created, so that they can be removed.
	Labels         map[string]string
	Taints         []corev1.Taint
	MaxPods        int // 110 if zero
	Images         ImageConfig
	Resources      ResourceConfig
	KubeletVersion string
	Client         client.Interface
	Tokens         TokenIssuer
	// Copies is nil if the API is never out of reach.
	Copies *offline.Copies
	// Clock is the server's, which is this host's if nil. Conditions are stamped by it, because loops there measure from them.
	Clock alarm.Wall
	Log   logrus.FieldLogger
}

// Agent is one node.
type Agent struct {
	config  Config
	machine machine
	runtime *runtime.Runtime
	images  *image.Store
	volumes *volume.Manager
	folders *folders.Folders

	imageWork imageWork
	resources resources

	address  atomic.Pointer[hostAddress]
	services serviceList
	// network is nil until the Node has a pod range.
	network   atomic.Pointer[podnet.Network]
	reclaimed sync.Once
	imported  atomic.Bool
	// imageUse is shared while a container is made from an image, and exclusive while one is removed.
	imageUse sync.RWMutex
	// podsKnown is closed once the pods have been listed. Until then none is taken for an orphan.
	podsKnown chan struct{}
	// registered is the UID of the Node, once this agent has seen or made it.
	registered atomic.Pointer[types.UID]
	// labelled is set once the labels of this start are on the Node.
	labelled atomic.Bool
	// lastNode is what the watch last showed.
	lastNode atomic.Pointer[corev1.Node]
	// doubtUntil is set when the server has been slow to answer.
	doubtUntil atomic.Pointer[time.Time]

	syncs, reports trigger[types.UID]
	nodeChanges    trigger[struct{}]
	events         chan event
	// lifetime bounds the workers' background tasks, which outlast a restart of their loop.
	lifetime context.Context
	tasks    sync.WaitGroup
	faults   *reconcile.Health

	mu      sync.Mutex
	workers map[types.UID]*worker
	// published is nil unless somebody waits for a worker's next report.
	published chan struct{}
}

// New adopts the containers that are running, and changes none of them.
func New(config Config) (_ *Agent, err error) {
	if config.Name == "" || config.DataDir == "" || config.RunDir == "" || !config.ClusterCIDR.IsValid() {
		return nil, errors.New("a node needs a name, a data directory, a run directory and the cluster's pod range")
	}
	if config.MaxPods == 0 {
		config.MaxPods = defaultMaxPods
	}
	if config.Clock == nil {
		config.Clock = alarm.System{}
	}
	a := &Agent{config: config, workers: map[types.UID]*worker{}, podsKnown: make(chan struct{}),
		events: make(chan event, eventBacklog), faults: reconcile.NewHealth("pod-tasks", config.Log)}
	a.services.known = make(chan struct{})
	a.readAddress()
	if err := a.openImages(); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			a.imageWork.endHeadStart()
		}
	}()
	if a.machine, err = inspectMachine(config); err != nil {
		return nil, err
	}
	a.runtime, err = runtime.Open(runtime.Config{DataDir: config.DataDir, RunDir: config.RunDir, LogsDir: config.PodLogsDir, Log: config.Log,
		OnExit: func(uid string) { a.syncs.add(types.UID(uid)) }})
	if err != nil {
		return nil, err
	}
	a.volumes = volume.New(a.runtime.PodDir(""), config.RunDir)
	a.folders = &folders.Folders{Node: config.Name, Root: cmp.Or(config.StorageDir, filepath.Join(config.DataDir, "storage")), Records: a.dir("folders"), Client: config.Client}
	if err := a.openResources(); err != nil {
		a.runtime.Close()
		return nil, err
	}
	return a, nil
}

func (a *Agent) dir(name string) string {
	return filepath.Join(a.config.DataDir, "agent", name)
}

// Start runs the agent's loops until ctx ends. Call it once.
func (a *Agent) Start(ctx context.Context, supervisor *reconcile.Supervisor) {
	a.lifetime = ctx
	a.startImages(ctx, supervisor)
	a.startResources(ctx, supervisor)
	supervisor.Go(ctx, "node-address", func() reconcile.Runner { return reconcile.RunnerFunc(a.followAddress) })
	supervisor.Go(ctx, "node-clock", func() reconcile.Runner { return reconcile.RunnerFunc(a.followClock) })
	supervisor.Go(ctx, "node-services", func() reconcile.Runner { return reconcile.RunnerFunc(a.watchServices) })
	supervisor.Go(ctx, "node-status", a.nodeLoop)
	supervisor.Go(ctx, "node-lease", a.leaseLoop)
	supervisor.Go(ctx, "node-events", func() reconcile.Runner { return reconcile.RunnerFunc(a.writeEvents) })
	supervisor.Go(ctx, "node-folders", a.folders.Loop)
	supervisor.Go(ctx, "pod-watch", func() reconcile.Runner { return reconcile.RunnerFunc(a.watchPods) })
	supervisor.Go(ctx, "pod-workers", a.workerLoop)
	supervisor.Go(ctx, "pod-status", a.statusLoop)
}

// Close comes after the loops have stopped. It leaves every container running, unless the
// machine is going down.
func (a *Agent) Close() {
	a.imageWork.endHeadStart()
	a.tasks.Wait()
	if a.systemStopping() {
		a.powerOff(powerOffBound)
	}
	a.runtime.Close()
}

// trigger lets the agent put keys into one of its own loops. Keys added while the loop is
// down are dropped, because it begins with all of them.
type trigger[K comparable] struct {
	queue atomic.Pointer[func(K)]
}

func (t *trigger[K]) add(key K) {
	if add := t.queue.Load(); add != nil {
		(*add)(key)
	}
}

// source feeds a loop, and calls begin to add the present keys.
func (t *trigger[K]) source(begin func(ctx context.Context) error) reconcile.Source[K] {
	return func(ctx context.Context, add func(K), synced func()) error {
		t.queue.Store(&add)
		defer t.queue.Store(nil)
		if err := begin(ctx); err != nil {
			return err
		}
		synced()
		<-ctx.Done()
		return ctx.Err()
	}
}
