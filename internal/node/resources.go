package node

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"mini/internal/node/eviction"
	"mini/internal/node/runtime"
	"mini/internal/node/stats"
	"mini/internal/reconcile"
)

const (
	// ResourcePID is what reservations call process IDs.
	ResourcePID corev1.ResourceName = "pid"
	// DefaultPressureTransition is shorter than the kubelet's five minutes, because a site often
	// has no other node for the pods that are kept off this one.
	DefaultPressureTransition = time.Minute

	defaultCheckInterval = 10 * time.Second
)

// ResourceConfig says what the node keeps back from pods.
type ResourceConfig struct {
	// Reserved may name cpu, memory, ephemeral-storage and pid. What it leaves out has a default.
	Reserved   corev1.ResourceList
	Thresholds eviction.Thresholds
	// PressureTransition is how long a condition outlasts its cause.
	PressureTransition time.Duration
	// PodMaxPIDs is by the node's size if zero, and unlimited if negative.
	PodMaxPIDs int64
	// Extended resources are only counted.
	Extended corev1.ResourceList
	// CheckInterval is how often a node with pods looks at itself unprompted: 10 s if zero.
	CheckInterval time.Duration
}

type resources struct {
	started time.Time
	host    stats.Host
	rates   stats.Rates
	bounds  runtime.Bounds

	pressure atomic.Pointer[eviction.Pressure]
	// checks and audits each hold at most one request: to look at the node, and at the pods' files.
	checks, audits chan struct{}
}

func (a *Agent) openResources() error {
	r := &a.resources
	r.started, r.host = time.Now(), stats.FindHost("/proc", a.runtime.AllPodsCgroup())
	r.checks, r.audits = make(chan struct{}, 1), make(chan struct{}, 1)
	a.machine.capacity = merged(a.machine.capacity, a.config.Resources.Extended)
	a.machine.capacity[corev1.ResourceMemory] = bytesOf(r.host.MemoryCapacity, int64(1))
	var err error
	if a.machine.allocatable, r.bounds, err = a.config.Resources.divide(a.machine.capacity, r.host.MaxTasks()); err != nil {
		return err
	}
	// Containers set their own. It is refused without CAP_SYS_RESOURCE, which is no reason to stop.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("-999"), 0)
	a.enforceBounds()
	// So that a restart under pressure does not report relief.
	r.pressure.Store(new(eviction.Pressure{}.After(a.readSignals(), time.Now(), 0)))
	return nil
}

// divide shares a node out. The pods' cgroup may use the eviction threshold on top of what is
// allocatable, so that an eviction can come before the OOM killer.
func (c ResourceConfig) divide(capacity corev1.ResourceList, pids int64) (corev1.ResourceList, runtime.Bounds, error) {
	memory := capacity.Memory().Value()
	reserved := merged(corev1.ResourceList{
		// 89 MiB of 512, 268 MiB of 4 GiB.
		corev1.ResourceMemory: bytesOf(min(64+memory>>20/20, 512, memory>>20/2), int64(1<<20)),
		ResourcePID:           *resource.NewQuantity(min(max(pids/10, 500), pids/2), resource.DecimalSI),
	}, c.Reserved)
	allocatable := merged(capacity, corev1.ResourceList{ResourcePID: *resource.NewQuantity(pids, resource.DecimalSI)})
	for _, share := range []struct {
		name   corev1.ResourceName
		signal eviction.Signal
	}{{corev1.ResourceCPU, ""}, {corev1.ResourceMemory, eviction.Memory}, {corev1.ResourceEphemeralStorage, eviction.Disk}, {ResourcePID, eviction.PIDs}} {
		all, kept := allocatable[share.name], reserved[share.name]
		var threshold resource.Quantity
		if share.signal != "" {
			threshold = *resource.NewQuantity(c.Thresholds.Of(share.signal, all.Value()), all.Format)
		}
		left := all.DeepCopy()
		left.Sub(kept)
		// Some file systems do not know their size.
		if left.Sub(threshold); left.Sign() <= 0 && !all.IsZero() {
			return nil, runtime.Bounds{}, fmt.Errorf("no %s is left for pods: the node has %s, of which --system-reserved and --kube-reserved keep %s and --eviction-hard %s",
				share.name, &all, &kept, share.signal.Format(threshold.Value()))
		}
		if left.Sign() > 0 {
			allocatable[share.name] = left
		}
	}
	delete(allocatable, ResourcePID)
	// Whole KiB read better, and are what tools expect of memory.
	allocatable[corev1.ResourceMemory] = bytesOf(allocatable.Memory().Value()>>10, int64(1<<10))
	bounds := runtime.Bounds{Memory: memory - reserved.Memory().Value(), PIDs: pids - reserved.Name(ResourcePID, resource.DecimalSI).Value()}
	bounds.PodPIDs = max(0, cmp.Or(c.PodMaxPIDs, min(bounds.PIDs/4, 4096)))
	return allocatable, bounds, nil
}

// enforceBounds holds the memory limit back while adopted pods use more, since the kernel would
// kill whichever it liked to meet it. Eviction makes the room, in order.
func (a *Agent) enforceBounds() (complete bool) {
	bounds := a.resources.bounds
	if used := stats.Group(a.runtime.AllPodsCgroup()).Accounted(); used != nil && used.Held > bounds.Memory {
		bounds.Memory = used.Limit
	}
	err := a.runtime.Bound(bounds)
	if err != nil {
		a.faults.Fault(err)
	}
	return err == nil && bounds == a.resources.bounds
}

func (a *Agent) startResources(ctx context.Context, supervisor *reconcile.Supervisor) {
	supervisor.Go(ctx, "node-pressure", func() reconcile.Runner { return &pressureLoop{agent: a} })
	supervisor.Go(ctx, "node-memory", func() reconcile.Runner { return reconcile.RunnerFunc(a.watchMemory) })
	supervisor.Go(ctx, "pod-storage", func() reconcile.Runner { return reconcile.RunnerFunc(a.auditStorage) })
}

func (c ResourceConfig) interval() time.Duration {
	return cmp.Or(c.CheckInterval, defaultCheckInterval)
}

// request leaves a request unless one is waiting.
func request(requests chan<- struct{}) {
	select {
	case requests <- struct{}{}:
	default:
	}
}
