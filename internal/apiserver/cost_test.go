package apiserver_test

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"mini/internal/apiserver"
	"mini/internal/auth"
	"mini/internal/auth/nodes"
	"mini/internal/client"
	"mini/internal/kinds"
	"mini/internal/kinds/wire"
	"mini/internal/registry"
	"mini/internal/testenv/cluster"
	"mini/internal/testenv/fixture"
)

// audience is watches without a network, which count what they are sent.
type audience struct {
	handler http.Handler
	flushes atomic.Int64
	mu      sync.Mutex
	sent    bytes.Buffer
}

type listener struct {
	*audience
	header http.Header
}

func (l listener) Header() http.Header { return l.header }
func (listener) WriteHeader(int)       {}
func (l listener) Flush()              { l.flushes.Add(1) }

func (l listener) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sent.Write(data)
}

func newAudience(c *cluster.Cluster) *audience {
	authorizer := auth.Union{auth.MastersOnly{}, nodes.Authorizer{Registry: c.Registry}}
	return &audience{handler: apiserver.New(apiserver.Config{Registry: c.Registry, Authenticator: byHeader{}, Authorizer: authorizer, Log: c.Log})}
}

// watch has a number of users, or nodes, watch a path in which NODE is each one's name.
func (a *audience) watch(ctx context.Context, count int, group, path string) {
	for i := range count {
		request := httptest.NewRequestWithContext(ctx, http.MethodGet, strings.ReplaceAll(path, "NODE", fmt.Sprint("n", i)), nil)
		request.Header = http.Header{"X-Group": {group}, "X-User": {fmt.Sprint(auth.NodeUserPrefix, "n", i)}}
		go a.handler.ServeHTTP(listener{a, http.Header{}}, request)
	}
	synctest.Wait()
	a.flushes.Store(0)
	a.sent.Reset()
}

// noisy counts how often it is encoded.
type noisy struct {
	corev1.ConfigMap
	encodings *atomic.Int64
}

func (n *noisy) MarshalJSON() ([]byte, error) {
	n.encodings.Add(1)
	return []byte(`{"noisy":true}`), nil
}

func TestAnEventIsEncodedOnceForAllWatchers(t *testing.T) {
	// A collection would drop the encoding halfway.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	synctest.Test(t, func(t *testing.T) {
		c, encodings := cluster.New(t), &atomic.Int64{}
		k := &kinds.Kind{
			GVK: schema.GroupVersionKind{Group: "test", Version: "v1", Kind: "Noisy"}, Resource: "noisies", Resident: true,
			New: func() kinds.Object { return &noisy{encodings: encodings} },
		}
		fixture.Must(t, c.Registry.Register(t.Context(), k))
		a := newAudience(c)
		a.watch(t.Context(), 50, auth.GroupMasters, "/apis/test/v1/noisies?watch=1")
		_, err := c.Registry.Create(t.Context(), k, &corev1.ConfigMap{ObjectMeta: fixture.Meta("a")}, registry.WriteOptions{})
		fixture.Must(t, err)
		synctest.Wait()
		fixture.Same(t, "events", strings.Count(a.sent.String(), "noisy"), 50)
		fixture.Same(t, "encodings", encodings.Load(), 1)
	})
}

func TestAWriteToAPodCostsNothingForOtherNodes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := cluster.New(t)
		a, pod, writes := newAudience(c), fixture.Create(t, client.Pods(c), fixture.PodOn("p", "n0")), 0
		cost := func() float64 {
			return testing.AllocsPerRun(20, func() {
				writes++
				fixture.EditStatus(t, client.Pods(c), pod, func(pod *corev1.Pod) { pod.Status.Message = fmt.Sprint(writes) })
				synctest.Wait()
			})
		}
		alone := cost()
		a.watch(t.Context(), 300, auth.GroupNodes, "/api/v1/pods?watch=1&fieldSelector=spec.nodeName%3DNODE")
		writes = 0
		// The pod's own node accounts for some, and one for each of the others would be far more.
		if watched := cost(); watched > alone+150 {
			t.Errorf("a write allocates %v times, and with 300 nodes %v", alone, watched)
		}
		fixture.Same(t, "flushes", a.flushes.Load(), int64(writes))
	})
}

func TestABusyKindReachesManyNodesInBatches(t *testing.T) {
	const agents, changes = 500, 100
	synctest.Test(t, func(t *testing.T) {
		c := cluster.New(t)
		a, node := newAudience(c), fixture.Create(t, client.Nodes(c), fixture.Node("busy"))
		a.watch(t.Context(), agents, auth.GroupNodes, "/api/v1/nodes?watch=1&lean=1")
		for i := range changes {
			fixture.Edit(t, client.Nodes(c), node, func(node *corev1.Node) { node.Annotations = map[string]string{"at": fmt.Sprint("change-", i)} })
			if fixture.Wait(10 * time.Millisecond); i == 0 {
				fixture.Same(t, "nodes that have the first change at once", a.flushes.Load(), agents)
			}
		}
		fixture.Wait(2 * time.Second)
		sent := a.sent.String()
		fixture.Same(t, "nodes that have the last change", strings.Count(sent, fmt.Sprint("change-", changes-1)), agents)
		if events := strings.Count(sent, "change-"); events > agents*changes/10 || strings.Contains(sent, "conditions") {
			t.Errorf("%d changes made %d events for %d nodes, or those were not lean", changes, events, agents)
		}
	})
}

func TestAllocationsOfACreation(t *testing.T) {
	call, made := direct(t), 0
	configMap := &corev1.ConfigMap{Data: map[string]string{"value": strings.Repeat("x", 1024)}}
	allocations := testing.AllocsPerRun(200, func() {
		made++
		configMap.Name = fmt.Sprint("n", made)
		body, err := wire.Encode(configMap, schema.GroupVersionKind{})
		fixture.Must(t, err)
		answer := httptest.NewRecorder()
		call(answer, http.MethodPost, configMaps, body, protobufBody, protobufAnswer)
		fixture.Same(t, "code", answer.Code, http.StatusCreated)
	})
	// Field management alone would add 200.
	if t.Log(allocations); allocations > 400 {
		t.Errorf("creating a ConfigMap allocates %v times", allocations)
	}
}
