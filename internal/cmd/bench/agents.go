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
func measureAgents(ctx context.Context, lan *site.Site, o options) ([]figure, error) {
	c, _, err := coldStart(ctx, lan, o.binary)
	if err != nil {
		return nil, err
	}
	defer c.Signal(syscall.SIGKILL)
	joining := figure{name: "Agent's first start to Ready", unit: "ms"}
	var agents []*site.Mini
	for i := range joins {
		agent, took, err := c.join(ctx, lan)
		if err != nil {
			return nil, err
		}
		joining.samples = append(joining.samples, milliseconds(took))
		if i >= joins-2 {
			defer agent.Signal(syscall.SIGKILL)
			agents = append(agents, agent)
			continue
		}
		agent.Signal(syscall.SIGTERM)
		if err := c.CoreV1().Nodes().Delete(ctx, agent.Name, metav1.DeleteOptions{}); err != nil {
			return nil, err
		}
	}
	spec := sleeper()
	spec.NodeName = agents[0].Name
	if err := runPod(ctx, c, "on-agent", spec); err != nil {
		return nil, err
	}
	atRest, err := measureIdleAgent(agents[0], o.idle)
	if err != nil {
		return nil, err
	}
	spreading, err := c.measureEndpointChanges(ctx, lan, append(agents, c.Mini))
	return append(atRest, joining, spreading), err
}

func measureIdleAgent(m *site.Mini, idle time.Duration) ([]figure, error) {
	const title = "Idle agent with one pod: "
	time.Sleep(repose)
	before, err := usageOf(m)
	if err != nil {
		return nil, err
	}
	time.Sleep(idle)
	after, err := usageOf(m)
	return []figure{
		single(title+"PSS", "MiB", after.pssKiB/1024),
		single(title+"anonymous memory", "MiB", after.anonymousKiB/1024),
		single(title+"CPU", "% of a core", 100*(after.cpuNanoseconds-before.cpuNanoseconds)/float64(idle)),
		single(title+"disk writes", "kB a minute", (after.writtenBytes-before.writtenBytes)/1000/idle.Minutes()).within(atMost(0)),
		single(title+"traffic", "MB a day", (after.trafficBytes-before.trafficBytes)/1e6*24/idle.Hours()),
	}, err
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
