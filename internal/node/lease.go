package node

import (
	"context"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/client"
	"mini/internal/reconcile"
)

const (
	renewInterval = 10 * time.Second
	leaseSeconds  = 40
)

// leaseLoop is the node's heartbeat, for as long as there is a Node.
func (a *Agent) leaseLoop() reconcile.Runner {
	return &reconcile.Loop[struct{}]{
		Sources: []reconcile.Source[struct{}]{a.watchNode(func(old, node *corev1.Node) bool {
			return node != nil && (old == nil || old.UID != node.UID)
		})},
		Reconcile: func(ctx context.Context, _ struct{}) (time.Duration, error) {
			ctx, cancel := context.WithTimeout(ctx, apiTimeout)
			defer cancel()
			node, err := client.Nodes(a.config.Client).Get(ctx, "", a.config.Name)
			if apierrors.IsNotFound(err) {
				return 0, nil
			}
			if err == nil {
				err = a.renewLease(ctx, node)
			}
			if err != nil {
				return renewInterval, fmt.Errorf("renew the node's Lease: %w", err)
			}
			return renewInterval, nil
		},
	}
}

func (a *Agent) renewLease(ctx context.Context, node *corev1.Node) error {
	leases := client.Leases(a.config.Client)
	renew := func(lease *coordinationv1.Lease) {
		lease.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}
		lease.Spec.HolderIdentity, lease.Spec.LeaseDurationSeconds = new(node.Name), new(int32(leaseSeconds))
		lease.Spec.RenewTime = new(metav1.NewMicroTime(time.Now().Truncate(time.Microsecond)))
	}
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: node.Name}}
	_, err := leases.Modify(ctx, lease, "", renew)
	if apierrors.IsNotFound(err) {
		renew(lease)
		_, err = leases.Create(ctx, lease)
	}
	return err
}
