// Package cluster gives tests the real store and registry, in process. It works inside a
// testing/synctest bubble, where synctest.Wait returns once every loop has gone quiet.
package cluster

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/client"
	"mini/internal/reconcile"
	"mini/internal/registry"
	"mini/internal/store/bolt"
)

// Cluster is an API with the namespaces default and kube-node-lease, and no loops until Go.
type Cluster struct {
	client.Interface
	Registry   *registry.Registry
	Store      *bolt.Store
	Supervisor *reconcile.Supervisor
	Log        logrus.FieldLogger

	t testing.TB
}

// New starts a cluster that ends with the test. The test fails if a loop has panicked by then.
func New(t testing.TB) *Cluster {
	t.Helper()
	// On a memory file system, where an fsync costs nothing.
	dir, err := os.MkdirTemp("/dev/shm", "mini-test-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	s, err := bolt.Open(filepath.Join(dir, "state.db"), bolt.Options{})
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	r, err := registry.New(t.Context(), s, registry.Options{})
	must(t, err)

	log := logrus.New()
	log.SetOutput(testLog{t})
	c := &Cluster{Interface: client.Local(r), Registry: r, Store: s, Supervisor: reconcile.NewSupervisor(log), Log: log, t: t}
	t.Cleanup(c.Supervisor.Wait)
	for _, name := range []string{metav1.NamespaceDefault, corev1.NamespaceNodeLease} {
		_, err := client.Namespaces(c).Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
		must(t, err)
	}
	return c
}

// Go runs a loop until the test ends or stop is called.
func (c *Cluster) Go(name string, build func(client.Interface) reconcile.Runner) (stop func()) {
	ctx, stop := context.WithCancel(c.t.Context())
	c.Supervisor.Go(ctx, name, func() reconcile.Runner { return build(c) })
	return stop
}

type testLog struct{ t testing.TB }

func (l testLog) Write(line []byte) (int, error) {
	if text := strings.TrimSpace(string(line)); strings.Contains(text, "panic: ") {
		l.t.Error(text)
	} else {
		l.t.Log(text)
	}
	return len(line), nil
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
