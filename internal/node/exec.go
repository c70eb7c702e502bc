package node

import (
	"context"
	"net/http"

	corev1 "k8s.io/api/core/v1"

	"mini/internal/node/keeper"
	"mini/internal/streams"
)

// Exec runs a command in a container of a pod on this node, for the client that sent a request.
// An error is returned only if the request has not been answered.
func (a *Agent) Exec(w http.ResponseWriter, r *http.Request, pod *corev1.Pod, options *corev1.PodExecOptions) error {
	for _, c := range a.runtime.Containers(string(pod.UID)) {
		if c.Name != options.Container || c.Exit != nil {
			continue
		}
		return streams.ServeExec(w, r, options, func(ctx context.Context, command streams.Command) (int, error) {
			return a.runtime.Exec(ctx, c.ID, keeper.Command(command))
		})
	}
	return badRequest("container %q in pod %q is not running", options.Container, pod.Name)
}
