package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"mini/internal/testenv/etcdtest"
	"mini/internal/testenv/sandbox"
	"mini/internal/testenv/site"
)

const (
	etcdRounds, lonelyWrites, failovers, weighings = 3, 300, 6, 3
	etcdToken                                      = "the-token-of-the-benchmark"
)

// measureEtcdWrites has mini and Kubernetes take turns on one etcd process, which is Kubernetes' own.
func measureEtcdWrites(ctx context.Context, lan *site.Site, o options) (_ []figure, err error) {
	if !o.upstream {
		return nil, nil
	}
	root, errRoot := sandbox.RepositoryRoot()
	server, err := lan.NewServer(o.binary, "--disable-agent", "--https-listen-port", "6444", "--datastore-endpoint", "http://127.0.0.1:2379")
	if err := errors.Join(errRoot, err); err != nil {
		return nil, err
	}
	theirs := &reference{host: server.Host, script: filepath.Join(root, "scripts", "upstream"), dir: server.DataDir + "-upstream"}
	if err := theirs.run("up", theirs.dir, "--netns", server.Name, "--control-plane-only"); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, theirs.stop()) }()
	config, err := theirs.ClientConfig()
	if err == nil {
		theirs.Clientset, err = kubernetes.NewForConfig(config)
	}
	ours := &cluster{Mini: server}
	if err := errors.Join(err, ours.start(ctx)); err != nil {
		return nil, err
	}
	defer ours.Signal(syscall.SIGTERM)
	time.Sleep(settle)
	rate := figure{name: "On etcd: durable creates, 8 clients", unit: "a second", better: higher}
	usual, slow := figure{name: "On etcd: one create, median", unit: "ms", better: lower}, figure{name: "On etcd: one create, p99", unit: "ms", better: lower}
	for round := range etcdRounds {
		for side, s := range []system{ours, theirs} {
			perSecond, errRate := createRate(ctx, s, round)
			times, err := createTimes(ctx, s, round)
			if err := errors.Join(errRate, err); err != nil {
				return nil, err
			}
			rate.add(side, perSecond)
			usual.add(side, median(times))
			slow.add(side, quantile(times, 0.99))
		}
	}
	return []figure{rate, usual, slow}, nil
}

func createTimes(ctx context.Context, s system, round int) (times []float64, err error) {
	for i := range lonelyWrites {
		configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("alone-", round, "-", i)}, Data: map[string]string{"value": strings.Repeat("x", 1024)}}
		began := time.Now()
		if _, err := s.CoreV1().ConfigMaps(metav1.NamespaceDefault).Create(ctx, configMap, metav1.CreateOptions{}); err != nil {
			return nil, err
		}
		times = append(times, milliseconds(time.Since(began)))
	}
	return times, nil
}

// measureFailover cuts off the leader's host, with its member of etcd, and times a Deployment until it has its ReplicaSet.
func measureFailover(ctx context.Context, lan *site.Site, o options) ([]figure, error) {
	var servers []*cluster
	var places []etcdtest.Place
	for range 3 {
		server, err := lan.NewServer(o.binary, "--disable-agent", "--token", etcdToken)
		if err != nil {
			return nil, err
		}
		servers, places = append(servers, &cluster{Mini: server}), append(places, etcdtest.Place{Address: server.Address, Command: server.Command})
	}
	members := etcdtest.New(places...)
	defer members.Remove()
	if err := members.Start(); err != nil {
		return nil, err
	}
	for _, c := range servers {
		c.Args = append(c.Args, "--datastore-endpoint", strings.Join(members.Endpoints(), ","))
		if err := c.start(ctx); err != nil {
			return nil, err
		}
		defer c.Signal(syscall.SIGTERM)
	}
	resumed := figure{name: "Controllers resume after the leader's host is lost", unit: "s"}
	for round := range failovers {
		// Who leads is asked again once the last round's host has settled in.
		if _, err := leaderOf(ctx, servers); err != nil {
			return nil, err
		}
		time.Sleep(settle)
		leader, err := leaderOf(ctx, servers)
		if err != nil {
			return nil, err
		}
		began := time.Now()
		err = errors.Join(servers[leader].Plug(false), awaitControllers(ctx, servers[(leader+1)%len(servers)], fmt.Sprint("after-", round)))
		resumed.add(0, time.Since(began).Seconds())
		if err := errors.Join(err, servers[leader].Plug(true)); err != nil {
			return nil, err
		}
	}
	return []figure{resumed, single("The slowest of those", "s", slices.Max(resumed.samples)).within(atMost(10))}, nil
}

// leaderOf waits until a server leads all three.
func leaderOf(ctx context.Context, servers []*cluster) (leader int, err error) {
	if err = poll(ctx, func(ctx context.Context) bool {
		leader = slices.IndexFunc(servers, func(c *cluster) bool {
			page, _ := c.RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
			return strings.Contains(string(page), "\nmini_leader 1\n") && strings.Contains(string(page), "\nmini_servers 3\n")
		})
		return leader >= 0
	}); err != nil {
		err = fmt.Errorf("no server leads all three: %w", err)
	}
	return leader, err
}

func awaitControllers(ctx context.Context, c *cluster, name string) error {
	labels := map[string]string{"app": name}
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: sleeper()},
	}}
	return poll(ctx, func(ctx context.Context) bool {
		_, _ = c.AppsV1().Deployments(metav1.NamespaceDefault).Create(ctx, deployment, metav1.CreateOptions{})
		sets, err := c.AppsV1().ReplicaSets(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{LabelSelector: "app=" + name})
		return err == nil && len(sets.Items) > 0
	})
}

func poll(ctx context.Context, done func(context.Context) bool) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for !done(ctx) && ctx.Err() == nil {
		time.Sleep(50 * time.Millisecond)
	}
	return ctx.Err()
}

// measureEtcdWeight lets servers on bbolt idle side by side, built with etcd's client and without.
func measureEtcdWeight(ctx context.Context, lan *site.Site, o options) (_ []figure, err error) {
	var servers [2 * weighings]*cluster
	for i := range servers {
		if servers[i], _, err = coldStart(ctx, lan, []string{o.binary, o.withoutEtcd}[i%2]); err != nil {
			return nil, err
		}
		defer servers[i].Signal(syscall.SIGTERM)
	}
	time.Sleep(4 * settle)
	all := figure{name: "etcd's client, unused: PSS added", unit: "MiB", limit: atMost(3)}
	anonymous := figure{name: "etcd's client, unused: anonymous memory added", unit: "MiB", limit: atMost(3)}
	for pair := range slices.Chunk(servers[:], 2) {
		with, errWith := usageOf(pair[0].Mini)
		without, err := usageOf(pair[1].Mini)
		if err := errors.Join(errWith, err); err != nil {
			return nil, err
		}
		all.add(0, (with.pssKiB-without.pssKiB)/1024)
		anonymous.add(0, (with.anonymousKiB-without.anonymousKiB)/1024)
	}
	return []figure{all, anonymous}, nil
}
