package server

import (
	"context"
	"fmt"
	"io"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"mini/internal/node"
)

// ownNode reaches the pods of the node in this process, if there is one.
type ownNode struct {
	name  string
	agent *node.Agent
}

func (n *ownNode) Logs(ctx context.Context, pod *corev1.Pod, options *corev1.PodLogOptions) (io.ReadCloser, error) {
	if n.agent == nil || pod.Spec.NodeName != n.name {
		return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("node %s is not connected to this server", pod.Spec.NodeName))
	}
	return n.agent.Logs(ctx, pod, options)
}

func (n *ownNode) Exec(http.ResponseWriter, *http.Request, *corev1.Pod, *corev1.PodExecOptions) error {
	return apierrors.NewServiceUnavailable("this server cannot run commands in containers")
}
