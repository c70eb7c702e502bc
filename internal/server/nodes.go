package server

import (
	"context"
	"io"
	"maps"
	"net/http"

	corev1 "k8s.io/api/core/v1"

	"mini/internal/agent"
	"mini/internal/tunnel"
)

// nodeRouter reaches the node in this process directly, and every other through its tunnel.
type nodeRouter struct {
	name    string
	own     *agent.Node
	tunnels *tunnel.Hub
}

func (n nodeRouter) of(pod *corev1.Pod) tunnel.Node {
	if n.own != nil && pod.Spec.NodeName == n.name {
		return n.own
	}
	return n.tunnels
}

func (n nodeRouter) Logs(ctx context.Context, pod *corev1.Pod, options *corev1.PodLogOptions) (io.ReadCloser, error) {
	return n.of(pod).Logs(ctx, pod, options)
}

func (n nodeRouter) Exec(w http.ResponseWriter, r *http.Request, pod *corev1.Pod, options *corev1.PodExecOptions) error {
	return n.of(pod).Exec(w, r, pod, options)
}

func (s *server) ownNode() agent.NodeConfig {
	node := s.Node
	node.Labels = map[string]string{"node-role.kubernetes.io/control-plane": "true"}
	maps.Copy(node.Labels, s.Node.Labels)
	return node
}

// ownNodeName is empty for a server that runs no pods.
func (s *server) ownNodeName() string {
	if s.DisableAgent {
		return ""
	}
	return s.Node.Name
}
