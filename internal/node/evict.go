package node

import (
	"context"
	"os"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"mini/internal/node/eviction"
	"mini/internal/node/lifecycle"
	"mini/internal/pause"
	"mini/internal/reconcile"
)

// evictionPatience is how long the node waits for one pod to go before it turns to the next.
const evictionPatience = 30 * time.Second

// evict has a pod stopped within grace and failed. Its files go too, which may be what the node lacks.
// A disruption is an eviction for the node's sake, as against one for the pod's own excess.
func (a *Agent) evict(uid types.UID, message string, grace time.Duration, disruption bool) {
	a.fail(uid, lifecycle.Failure{Reason: lifecycle.ReasonEvicted, Message: message, Disruption: disruption}, grace)
}

func (a *Agent) fail(uid types.UID, failure lifecycle.Failure, grace time.Duration) {
	a.tell(uid, func(w *worker) {
		w.killAt = sooner(w.killAt, w.graceEnd(nil))
		w.killAt = sooner(w.killAt, time.Now().Add(grace))
		if w.state.Failure == nil && !w.state.Finished() {
			w.state.Failure = &failure
			w.about(nil).warn(failure.Reason, "%s", failure.Message)
		}
	})
}

// tell has a pod's worker, if there is one, run a function.
func (a *Agent) tell(uid types.UID, apply func(*worker)) (found bool) {
	a.mu.Lock()
	w := a.workers[uid]
	a.mu.Unlock()
	if w != nil {
		w.post(context.Background(), func() { apply(w) })
	}
	return w != nil
}

// holdsAnything is true until an evicted pod's processes and files have gone.
func (a *Agent) holdsAnything(uid types.UID) bool {
	_, err := os.Stat(a.runtime.PodDir(string(uid)))
	return err == nil || a.hasSandbox(uid)
}

func (a *Agent) hasSandbox(uid types.UID) bool {
	_, ok := a.runtime.Sandbox(string(uid))
	return ok
}

// reclaimDisk removes what is left of dead containers and then unused images, and says whether
// that was enough. It aims at twice the threshold, so as not to be back at once.
func (a *Agent) reclaimDisk(ctx context.Context, signal eviction.Signal) bool {
	read := func() eviction.Reading {
		readings := a.readSignals()
		return readings[slices.IndexFunc(readings, func(r eviction.Reading) bool { return r.Signal == signal })]
	}
	a.removeDeadContainers(ctx)
	for short := read(); short.Short(); short = read() {
		wanted := 2*short.Threshold - short.Available
		if signal == eviction.Inodes {
			wanted = 1 // an image at a time, since their sizes say nothing of inodes
		}
		freed, err := a.collectImages(ctx, wanted)
		if err != nil && ctx.Err() == nil {
			a.faults.Fault(err)
		}
		if freed == 0 {
			return !read().Short()
		}
	}
	return true
}

// removeDeadContainers removes their logs, which is all that they hold.
func (a *Agent) removeDeadContainers(ctx context.Context) {
	uids := a.uids()
	done, asked := make(chan struct{}, len(uids)), 0
	for _, uid := range uids {
		if a.tell(uid, func(w *worker) { w.removeDeadLogs(); done <- struct{}{} }) {
			asked++
		}
	}
	// A worker that is busy does it later.
	timeout := time.After(2 * time.Second)
	for range asked {
		select {
		case <-done:
		case <-timeout:
			return
		case <-ctx.Done():
			return
		}
	}
}

// removeDeadLogs keeps the last run of each container while the pod lives: it tells why that one crashes.
func (w *worker) removeDeadLogs() {
	runs := w.agent.runtime.Containers(string(w.uid))
	for i, run := range runs {
		if replaced := i+1 < len(runs) && runs[i+1].Name == run.Name; run.Exit != nil && (replaced || w.state.Finished()) {
			w.agent.runtime.RemoveLog(run.Record)
		}
	}
}

// knowsWhatIsUnused is false just after a start, when nothing can be reclaimed yet and a pod
// would be evicted in place of an image.
func (a *Agent) knowsWhatIsUnused() bool {
	select {
	case <-a.podsKnown:
		return a.imageWork.listed.Load() != nil
	default:
		return false
	}
}

// auditStorage evicts the pods that have passed their own limits on the disk. It is a loop apart
// because a walk can take long, and a shortage of memory cannot wait for it.
func (a *Agent) auditStorage(ctx context.Context, health *reconcile.Health) error {
	health.Ready()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-a.resources.audits:
		}
		begun := time.Now()
		for _, pod := range a.boundPods() {
			if !eviction.LimitsStorage(pod) || lifecycle.Terminal(pod.Status.Phase) {
				continue
			}
			if excess := eviction.Excess(pod, new(a.measurablePod(pod)).Storage(ctx)); excess != "" {
				a.evict(pod.UID, excess, 0, false)
			}
		}
		// With many files, the walks take no more than a twentieth of the time.
		if interval := a.config.Resources.interval(); !pause.For(ctx, min(max(interval/2, 20*time.Since(begun)), 12*interval)) {
			return nil
		}
	}
}
