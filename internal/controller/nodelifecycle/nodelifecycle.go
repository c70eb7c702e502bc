// Package nodelifecycle notices nodes that have fallen silent, and turns conditions into taints.
//
// It goes by when this process saw a sign of life, on the monotonic clock. The times that agents
// write come from clocks that may be years off.
package nodelifecycle

import (
	"cmp"
	"context"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/batch"
	"mini/internal/client"
	"mini/internal/reconcile"
)

// workers lets nodes that are lost together share commits.
const workers = 32

type monitor struct {
	nodes      client.Resource[*corev1.Node]
	leases     client.Resource[*coordinationv1.Lease]
	pods       client.Resource[*corev1.Pod]
	events     *client.Recorder
	now        func() time.Time
	attendance attendance
	wake       func(node string)
}

// New gives the loop. serverNode names the node that runs in the server's process, or is empty.
func New(c client.Interface, serverNode string) reconcile.Runner {
	return newLoop(c, serverNode, time.Now)
}

func newLoop(c client.Interface, serverNode string, now func() time.Time) reconcile.Runner {
	m := &monitor{
		nodes: client.Nodes(c), leases: client.Leases(c), pods: client.Pods(c), events: client.NewRecorder(c, "node-controller", ""),
		now: now, attendance: attendance{server: serverNode, records: map[string]*record{}},
	}
	watchNodes := reconcile.Watch(m.nodes, client.Selector{}, func(ctx context.Context, old, node *corev1.Node, add func(string)) {
		// Every node is known before the first is judged.
		if old == nil {
			if p, err := m.pulseOf(ctx, node); err == nil {
				m.attendance.enrol(node, p, m.now())
			}
		}
		add(cmp.Or(node, old).Name)
	})
	return &reconcile.Loop[string]{
		Workers: workers,
		Sources: []reconcile.Source[string]{
			func(ctx context.Context, add func(string), synced func()) error {
				m.wake = add
				return watchNodes(ctx, add, synced)
			},
			reconcile.Watch(m.leases, client.Selector{Namespace: corev1.NamespaceNodeLease}, func(_ context.Context, old, lease *coordinationv1.Lease, add func(string)) {
				add(cmp.Or(lease, old).Name)
			}),
			reconcile.Watch(m.pods, client.Selector{}, m.podChanged),
		},
		Reconcile: m.reconcile,
	}
}

func (m *monitor) pulseOf(ctx context.Context, node *corev1.Node) (pulse, error) {
	var p pulse
	if ready := condition(node, corev1.NodeReady); ready != nil {
		p.ready, p.posted = ready.Status, ready.LastHeartbeatTime.Unix()
	}
	lease, err := m.leases.Get(ctx, corev1.NamespaceNodeLease, node.Name)
	if err == nil && lease.Spec.RenewTime != nil {
		p.renewed = lease.Spec.RenewTime.UnixMicro()
	}
	return p, client.IgnoreNotFound(err)
}

func (m *monitor) reconcile(ctx context.Context, name string) (time.Duration, error) {
	node, err := m.nodes.Get(ctx, "", name)
	if err != nil {
		if err = client.IgnoreNotFound(err); err == nil {
			m.attendance.forget(name, m.now(), m.wake)
		}
		return 0, err
	}
	p, err := m.pulseOf(ctx, node)
	if err != nil {
		return 0, err
	}
	v := m.attendance.judge(node, p, m.now(), m.wake)
	// The writes name the version that was judged, so an agent that has just returned wins.
	if v.silent && p.ready != corev1.ConditionUnknown {
		if node, err = m.nodes.UpdateStatus(ctx, withUnknownConditions(node, metav1.Now())); err != nil {
			return 0, client.IgnoreNotFound(err)
		}
		m.events.Normal(ctx, node, "NodeNotReady", "Node %s status is now: NodeNotReady", name)
	}
	held := v.silent && v.outage
	if held && !v.holdAnnounced {
		m.events.Warning(ctx, node, "FailoverSuspended", "No agent is heard, so the fault may be the server's: the pods of %s stay until an agent returns", name)
	}
	v.holdAnnounced = held
	wait, err := m.markPods(ctx, node, v.record)
	if taints := wantedTaints(node, v.silent, v.outage, metav1.Now()); !slices.Equal(taints, node.Spec.Taints) {
		tainted := *node
		tainted.Spec.Taints = taints
		_, failure := m.nodes.Update(ctx, &tainted)
		err = batch.Worse(err, client.IgnoreNotFound(failure))
	}
	return cmp.Or(v.again, wait), err
}
