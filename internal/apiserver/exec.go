package apiserver

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// exec checks a request to run a command, and hands the connection to the pod's node.
func (c *call) exec(nodes Nodes) error {
	options := &corev1.PodExecOptions{
		Container: c.query.Get("container"), Command: c.query["command"],
		Stdin: flag(c.query, "stdin"), Stdout: flag(c.query, "stdout"), Stderr: flag(c.query, "stderr"), TTY: flag(c.query, "tty"),
	}
	obj, err := c.registry.Get(c.r.Context(), c.kind, c.Namespace, c.Name)
	if err != nil {
		return err
	}
	pod := obj.(*corev1.Pod)
	if options.Container, err = chooseContainer(pod, options.Container); err != nil {
		return err
	}
	// A terminal has one output.
	options.Stderr = options.Stderr && !options.TTY
	switch phase := pod.Status.Phase; {
	case len(options.Command) == 0:
		return apierrors.NewBadRequest("you must specify at least one command for the container")
	case !options.Stdin && !options.Stdout && !options.Stderr:
		return apierrors.NewBadRequest("you must specify at least 1 of stdin, stdout, stderr")
	case pod.Spec.NodeName == "":
		return apierrors.NewBadRequest(fmt.Sprintf("pod %s does not have a host assigned", pod.Name))
	case phase == corev1.PodSucceeded || phase == corev1.PodFailed:
		return apierrors.NewBadRequest(fmt.Sprintf("cannot exec into a container in a completed pod; current phase is %s", phase))
	}
	return nodes.Exec(c.w, c.r, pod, options)
}
