package node

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"mini/internal/node/eviction"
	"mini/internal/node/lifecycle"
	"mini/internal/node/stats"
	"mini/internal/pause"
	"mini/internal/reconcile"
)

const (
	// soonestCheck paces the checks while memory falls fast or the kernel keeps calling.
	soonestCheck = 200 * time.Millisecond
	// emptyNodeFactor stretches the interval of a node that has no pod to evict.
	emptyNodeFactor = 6
)

// readSignals gives memory first, which is the most urgent. Memory and process IDs run out with
// the machine's or with the pods' share, whichever has less left.
func (a *Agent) readSignals() []eviction.Reading {
	r, thresholds := &a.resources, a.config.Resources.Thresholds
	pods := stats.Group(a.runtime.AllPodsCgroup())
	reading := func(signal eviction.Signal, available, capacity int64) eviction.Reading {
		return eviction.Reading{Signal: signal, Available: max(0, available), Threshold: min(capacity, thresholds.Of(signal, capacity))}
	}
	memory := r.host.MemoryCapacity - r.host.Memory().Held
	if used := pods.Accounted(); used != nil {
		memory = min(memory, r.bounds.Memory-used.Held)
	}
	// A disk that cannot be asked has no capacity, and so no threshold.
	disk, _ := stats.StatFilesystem(a.dir(""))
	tasks, maxTasks := r.host.Tasks()
	podTasks, _ := pods.Tasks()
	return []eviction.Reading{
		reading(eviction.Memory, memory, r.host.MemoryCapacity),
		reading(eviction.PIDs, min(maxTasks-tasks, r.bounds.PIDs-podTasks), r.host.MaxTasks()),
		reading(eviction.Disk, disk.Available, disk.Capacity),
		reading(eviction.Inodes, disk.InodesFree, disk.Inodes),
	}
}

// watchMemory turns the kernel's alarms into checks.
func (a *Agent) watchMemory(ctx context.Context, health *reconcile.Health) error {
	r := &a.resources
	alarm, err := stats.NewAlarm(r.host)
	if err != nil {
		return err
	}
	defer alarm.Close()
	margin := a.config.Resources.Thresholds.Of(eviction.Memory, r.host.MemoryCapacity)
	alarm.Watch(a.runtime.AllPodsCgroup(), r.bounds.Memory-2*margin, r.bounds.Memory-margin)
	alarm.Watch(r.host.MemoryGroup, r.host.MemoryCapacity-2*margin, r.host.MemoryCapacity-margin)
	health.Ready()
	for {
		if err := alarm.Wait(ctx); err != nil && ctx.Err() == nil {
			return fmt.Errorf("watch the pods' memory: %w", err)
		}
		if request(r.checks); !pause.For(ctx, soonestCheck) {
			return nil
		}
	}
}

// pressureLoop keeps the Node's pressure conditions true, and evicts one pod at a time.
type pressureLoop struct {
	agent   *Agent
	bounded bool
	// last was read at lastAt.
	last   []eviction.Reading
	lastAt time.Time
	// victim is the pod that is on its way out, since victimAt.
	victim   types.UID
	victimAt time.Time
	// tried holds the victims that are still here, so that one that is stuck is passed over.
	tried map[types.UID]bool
	// fruitlessAt is when a search of the disk last found nothing to free.
	fruitlessAt time.Time
}

func (l *pressureLoop) Run(ctx context.Context, health *reconcile.Health) error {
	health.Ready()
	select {
	case <-ctx.Done():
		return nil
	case <-l.agent.podsKnown:
	case <-time.After(l.agent.config.Resources.interval()): // the server is out of reach
	}
	for prompted := false; ; {
		wait := l.check(ctx)
		if prompted {
			wait = min(wait, soonestCheck) // a second reading shows the pace
		}
		select {
		case <-ctx.Done():
			return nil
		case <-l.agent.resources.checks:
			prompted = true
		case <-time.After(wait):
			prompted = false
		}
	}
}

// check says when the next is due.
func (l *pressureLoop) check(ctx context.Context) time.Duration {
	a, config := l.agent, l.agent.config.Resources
	l.bounded = l.bounded || a.enforceBounds()
	// First, so that the readings are from after its end.
	leaving := l.victim != "" && time.Since(l.victimAt) < evictionPatience && a.holdsAnything(l.victim)
	readings, now := a.readSignals(), time.Now()
	pressure := a.notePressure(readings, now)

	wait := config.interval()
	pods := slices.DeleteFunc(a.boundPods(), func(pod *corev1.Pod) bool { return lifecycle.Terminal(pod.Status.Phase) })
	if len(pods) == 0 && len(pressure) == 0 {
		wait *= emptyNodeFactor
	}
	if slices.ContainsFunc(pods, eviction.LimitsStorage) {
		request(a.resources.audits)
	}
	for i, before := range l.last {
		wait = eviction.Recheck(before, readings[i], now.Sub(l.lastAt), min(soonestCheck, wait), wait)
	}
	l.last, l.lastAt = readings, now
	if leaving {
		return soonestCheck
	}
	l.victim = ""
	for _, reading := range readings {
		if reading.Short() && l.relieve(ctx, reading, pods) {
			return soonestCheck
		}
	}
	return wait
}

func (a *Agent) notePressure(readings []eviction.Reading, now time.Time) eviction.Pressure {
	before := *a.resources.pressure.Load()
	pressure := before.After(readings, now, a.config.Resources.PressureTransition)
	a.resources.pressure.Store(&pressure)
	if slices.Equal(before.Conditions(), pressure.Conditions()) {
		return pressure
	}
	a.nodeChanges.add(struct{}{})
	node := subject{events: a.events, about: &corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: a.config.Name, UID: types.UID(a.config.Name)}}
	for _, r := range readings {
		if _, known := before[r.Signal.Condition()]; r.Short() && !known {
			message := fmt.Sprintf("The node is low on %s: %s available, and the threshold is %s", r.Signal.Resource(), r.Signal.Format(r.Available), r.Signal.Format(r.Threshold))
			a.config.Log.Warn(message)
			node.warn("EvictionThresholdMet", "%s", message)
		}
	}
	return pressure
}

// relieve frees some of what is short, and says whether it found anything.
func (l *pressureLoop) relieve(ctx context.Context, short eviction.Reading, pods []*corev1.Pod) bool {
	a := l.agent
	onDisk := short.Signal.Condition() == corev1.NodeDiskPressure
	if onDisk {
		// A disk that something else has filled stays so, and need not be walked at every check.
		if time.Since(l.fruitlessAt) < 3*a.config.Resources.interval() || !a.knowsWhatIsUnused() {
			return false
		}
		if a.reclaimDisk(ctx, short.Signal) {
			return true
		}
	}
	var candidates []eviction.Candidate
	tried := map[types.UID]bool{}
	for _, pod := range pods {
		if l.tried[pod.UID] {
			tried[pod.UID] = true
		} else if a.hasSandbox(pod.UID) {
			candidates = append(candidates, eviction.Candidate{Pod: pod, Uses: a.use(ctx, pod, short.Signal)})
		}
	}
	l.tried = tried
	victim, message := eviction.Victim(short, candidates)
	if victim == nil || ctx.Err() != nil {
		if onDisk {
			l.fruitlessAt = time.Now()
		}
		return false
	}
	l.victim, l.victimAt, l.tried[victim.UID] = victim.UID, time.Now(), true
	a.config.Log.WithField("pod", victim.Namespace+"/"+victim.Name).Warn("Evicting a pod. " + message)
	a.evict(victim.UID, message, 0, true)
	return true
}

// use measures a pod in a signal's unit.
func (a *Agent) use(ctx context.Context, pod *corev1.Pod, signal eviction.Signal) int64 {
	measurable := a.measurablePod(pod)
	switch signal {
	case eviction.Disk:
		return measurable.Storage(ctx).Ephemeral.Bytes
	case eviction.Inodes:
		return measurable.Storage(ctx).Ephemeral.Inodes
	case eviction.PIDs:
		count, _ := measurable.Group.Tasks()
		return count
	}
	if memory := measurable.Group.Memory(); memory != nil {
		return memory.WorkingSet
	}
	return 0
}

func (a *Agent) pressureConditions() (conditions []corev1.NodeCondition) {
	pressure := *a.resources.pressure.Load()
	for _, c := range []struct {
		kind                   corev1.NodeConditionType
		what, relaxed, pressed string
	}{
		{corev1.NodeMemoryPressure, "memory", "KubeletHasSufficientMemory", "KubeletHasInsufficientMemory"},
		{corev1.NodeDiskPressure, "disk space or inodes", "KubeletHasNoDiskPressure", "KubeletHasDiskPressure"},
		{corev1.NodePIDPressure, "process IDs", "KubeletHasSufficientPID", "KubeletHasInsufficientPID"},
	} {
		condition := corev1.NodeCondition{Type: c.kind, Status: corev1.ConditionFalse, Reason: c.relaxed, Message: "the node is not low on " + c.what}
		if _, pressed := pressure[c.kind]; pressed {
			condition.Status, condition.Reason, condition.Message = corev1.ConditionTrue, c.pressed, "the node is low on "+c.what
		}
		conditions = append(conditions, condition)
	}
	return conditions
}
