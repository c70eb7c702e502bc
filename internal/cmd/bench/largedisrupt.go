package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/testenv/site"
)

// beforeDisruption is what judge compares with.
type beforeDisruption struct {
	census
	nodes []corev1.Node
	peak  float64
	ended time.Time
}

// disrupt kills the server, starts it again, and breaks every connection once all are back.
func (t *trial) disrupt(ctx context.Context) error {
	before, err := t.fleet.tell(order{})
	firstPeak, peakErr := peakOf(t.Mini)
	nodes, listErr := t.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err := errors.Join(err, peakErr, listErr); err != nil {
		return err
	}
	t.Signal(syscall.SIGKILL)
	began := time.Now()
	if err := t.start(ctx); err != nil {
		return err
	}
	for t.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error() != nil {
		if time.Sleep(20 * time.Millisecond); time.Since(began) > time.Minute {
			return errors.New("the server is not ready a minute after its restart")
		}
	}
	t.noteCost("restart after a kill, to ready", "s", time.Since(began).Seconds(), atMost(10), aboutTenTimes)
	t.caller.api = t.Clientset
	t.before = beforeDisruption{before, nodes.Items, firstPeak, time.Time{}}
	for _, storm := range []struct {
		name string
		order
	}{{"after that restart", order{}}, {"after all connections break at once", order{Reconnect: true}}} {
		calls, err := t.caller.during(ctx, func() error {
			_, err := t.fleet.tell(storm.order)
			if err == nil {
				_, err = t.fleet.await("all watches to be back", func(c census) bool { return c.Reconnected == t.nodes && c.Watches >= before.Watches })
			}
			return err
		})
		if err != nil {
			return err
		}
		t.note("every watch is back "+storm.name, "s", time.Since(began).Seconds(), atMost(30))
		t.note("API p99 meanwhile", "ms", quantile(calls, 0.99), atMost(1000))
		began = time.Now()
	}
	t.before.ended = time.Now()
	return nil
}

// judge sees what has come of the disruption.
func (t *trial) judge(ctx context.Context) error {
	before := t.before
	if t.judged {
		time.Sleep(time.Until(before.ended.Add(verdictTime)))
	}
	versions := map[string]string{}
	for _, node := range before.nodes {
		versions[node.Name] = node.ResourceVersion
	}
	after, err := t.fleet.tell(order{})
	secondPeak, peakErr := peakOf(t.Mini)
	nodes, listErr := t.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err := errors.Join(err, peakErr, listErr); err != nil {
		return err
	}
	for _, node := range nodes.Items {
		if versions[node.Name] == node.ResourceVersion {
			delete(versions, node.Name)
		}
	}
	t.note("Nodes that were tainted, NotReady or otherwise changed", "nodes", float64(len(versions)), atMost(0))
	t.note("pods that were removed, added or not Ready", "pods", float64(after.Gone-before.Gone+after.Bound-before.Bound+before.Ready-after.Ready), atMost(0))
	t.note("watches open", "watches", float64(after.Watches), bound{})
	t.noteCost("server's peak resident memory", "MiB", max(before.peak, secondPeak), atMost(1024), aboutTenTimes)
	return nil
}

// peakOf is in MiB, and includes the pages of the binary and of the store's file that were mapped.
func peakOf(m *site.Mini) (float64, error) {
	status, _ := os.ReadFile(fmt.Sprint("/proc/", m.PID(), "/status"))
	kib, err := numberAfter(string(status), "VmHWM:")
	return kib / 1024, err
}
