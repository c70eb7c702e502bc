package main

import (
	"context"
	"fmt"
	"slices"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/testenv/site"
)

const joins = 5

// measureAgents works on a server with two agents. The others join only to be timed.
func measureAgents(ctx context.Context, lan *site.Site, binary string, idle time.Duration) ([]figure, error) {
	c, _, err := coldStart(ctx, lan, binary)
	if err != nil {
		return nil, err
	}
	joining := figure{name: "Agent's first start to Ready", unit: "ms"}
	var agents []*site.Mini
	for i := range joins {
		agent, took, err := c.join(ctx, lan)
		if err != nil {
			return nil, err
		}
		joining.samples = append(joining.samples, milliseconds(took))
		if i >= joins-2 {
			agents = append(agents, agent)
			continue
		}
		agent.Signal(syscall.SIGTERM)
		if err := c.CoreV1().Nodes().Delete(ctx, agent.Name, metav1.DeleteOptions{}); err != nil {
			return nil, err
		}
	}
	if err := c.runPod(ctx, "on-agent", agents[0].Name); err != nil {
		return nil, err
	}
	atRest, err := measureIdle("Idle agent with one pod", agents[0], idle, true)
	if err != nil {
		return nil, err
	}
	spreading, err := c.measureEndpointChanges(ctx, lan, append(agents, c.Mini))
	return append(atRest, joining, spreading), err
}

func (c *cluster) join(ctx context.Context, lan *site.Site) (*site.Mini, time.Duration, error) {
	agent, err := lan.NewAgent(c.Mini)
	if err != nil {
		return nil, 0, err
	}
	if agent.Binary, err = install(c.Binary, agent.Name); err != nil {
		return nil, 0, err
	}
	if err := addImage(agent); err != nil {
		return nil, 0, err
	}
	changes, err := c.CoreV1().Nodes().Watch(ctx, metav1.SingleObject(metav1.ObjectMeta{Name: agent.Name}))
	if err != nil {
		return nil, 0, err
	}
	defer changes.Stop()
	began := time.Now()
	if err := agent.Start(); err != nil {
		return nil, 0, err
	}
	for event := range changes.ResultChan() {
		if node, ok := event.Object.(*corev1.Node); ok && slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		}) {
			return agent, time.Since(began), nil
		}
	}
	return nil, 0, fmt.Errorf("the agent did not become Ready; its log:\n%s", agent.Log())
}
