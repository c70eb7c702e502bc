package gc

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"mini/internal/client"
	"mini/internal/kinds"
	"mini/internal/reconcile"
	"mini/internal/testenv/cluster"
	"mini/internal/testenv/fixture"
)

const (
	foreground = metav1.DeletePropagationForeground
	hold       = "example.com/hold"
)

// world uses ConfigMaps, of which the collector sees only the metadata.
type world struct {
	t    *testing.T
	c    *cluster.Cluster
	maps client.Resource[*corev1.ConfigMap]
	stop func()
}

func scenario(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		c := cluster.New(t)
		test(t, &world{t: t, c: c, maps: client.ConfigMaps(c), stop: c.Go("gc", New)})
	})
}

func ref(owner client.Object, blocking bool) metav1.OwnerReference {
	apiVersion, kind := owner.GetObjectKind().GroupVersionKind().ToAPIVersionAndKind()
	return metav1.OwnerReference{APIVersion: apiVersion, Kind: kind, Name: owner.GetName(), UID: owner.GetUID(), BlockOwnerDeletion: &blocking}
}

func (w *world) add(name string, owners ...metav1.OwnerReference) *corev1.ConfigMap {
	cm := &corev1.ConfigMap{ObjectMeta: fixture.Meta(name), Data: map[string]string{"key": "value"}}
	cm.OwnerReferences = owners
	defer fixture.Settle()
	return fixture.Create(w.t, w.maps, cm)
}

func (w *world) setFinalizers(cm *corev1.ConfigMap, names ...string) {
	fixture.Edit(w.t, w.maps, cm, func(cm *corev1.ConfigMap) { cm.Finalizers = names })
}

func (w *world) expect(names ...string) {
	w.t.Helper()
	fixture.Same(w.t, "ConfigMaps", fixture.Names(w.t, w.maps), names)
}

func TestBackgroundDeletionCrossesKinds(t *testing.T) {
	scenario(t, func(t *testing.T, w *world) {
		node := fixture.Create(t, client.Nodes(w.c), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}})
		pod := fixture.Pod("pod")
		pod.OwnerReferences = []metav1.OwnerReference{ref(w.add("a", ref(node, false)), false)}
		w.add("b", ref(fixture.Create(t, client.Pods(w.c), pod), true))
		w.add("unrelated")
		w.expect("a", "b", "unrelated")
		fixture.Delete(t, client.Nodes(w.c), node, "")
		w.expect("unrelated")
	})
}

func TestForegroundWaitsForBlockersAllTheWayDown(t *testing.T) {
	scenario(t, func(t *testing.T, w *world) {
		a := w.add("a")
		c := w.add("c", ref(w.add("b", ref(a, true)), true))
		w.setFinalizers(c, hold)
		w.setFinalizers(w.add("loose", ref(a, false)), hold)
		w.add("quick", ref(a, true))
		fixture.Delete(t, w.maps, a, foreground)
		w.add("late", ref(a, true))
		w.expect("a", "b", "c", "loose")
		w.setFinalizers(c)
		w.expect("loose")
	})
}

func TestUnblockingReleasesTheOwner(t *testing.T) {
	scenario(t, func(t *testing.T, w *world) {
		a := w.add("a")
		b := w.add("b", ref(a, true))
		w.setFinalizers(b, hold)
		fixture.Delete(t, w.maps, a, foreground)
		w.expect("a", "b")
		fixture.Edit(t, w.maps, b, func(b *corev1.ConfigMap) { b.OwnerReferences[0].BlockOwnerDeletion = nil })
		w.expect("b")
	})
}

func TestForegroundCycles(t *testing.T) {
	for length := 1; length <= 4; length++ {
		for _, deleted := range []int{1, length} {
			scenario(t, func(t *testing.T, w *world) {
				w.stop()
				ring := []*corev1.ConfigMap{w.add("0")}
				for i := 1; i < length; i++ {
					ring = append(ring, w.add(fmt.Sprint(i), ref(ring[i-1], true)))
				}
				fixture.Edit(t, w.maps, ring[0], func(cm *corev1.ConfigMap) { cm.OwnerReferences = []metav1.OwnerReference{ref(ring[length-1], true)} })
				for _, cm := range ring[:deleted] {
					fixture.Delete(t, w.maps, cm, foreground)
				}
				w.c.Go("gc", New)
				fixture.Settle()
				w.expect()
			})
		}
	}
}

func TestOrphaningKeepsDependentsWhole(t *testing.T) {
	scenario(t, func(t *testing.T, w *world) {
		a := w.add("a")
		b := w.add("b", ref(a, true))
		fixture.Delete(t, w.maps, a, metav1.DeletePropagationOrphan)
		w.expect("b")
		orphan := fixture.Current(t, w.maps, b)
		fixture.Same(t, "owners", orphan.OwnerReferences, nil)
		fixture.Same(t, "data", orphan.Data, b.Data)
	})
}

func TestTheLastOwnerTakesTheDependent(t *testing.T) {
	scenario(t, func(t *testing.T, w *world) {
		a, b, c := w.add("a"), w.add("b"), w.add("c")
		shared := w.add("shared", ref(a, true), ref(b, true), ref(c, true))
		fixture.Delete(t, w.maps, a, "")
		fixture.Delete(t, w.maps, b, foreground)
		w.expect("c", "shared")
		fixture.Same(t, "owners", fixture.Current(t, w.maps, shared).OwnerReferences, []metav1.OwnerReference{ref(c, true)})
		fixture.Delete(t, w.maps, c, "")
		w.expect()
	})
}

func TestOwnerReplacedWhileTheCollectorWasDown(t *testing.T) {
	scenario(t, func(t *testing.T, w *world) {
		a := w.add("a")
		w.add("b", ref(a, false))
		w.stop()
		fixture.Delete(t, w.maps, a, "")
		w.add("a")
		w.expect("a", "b")
		w.c.Go("gc", New)
		fixture.Settle()
		w.expect("a")
	})
}

func TestReferencesAcrossNamespaces(t *testing.T) {
	scenario(t, func(t *testing.T, w *world) {
		owner := fixture.Create(t, w.maps, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: "owner"}})
		w.add("elsewhere", ref(owner, true))
		w.expect("owner")
		fixture.Create(t, client.Nodes(w.c), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node", OwnerReferences: []metav1.OwnerReference{ref(owner, true)}}})
		fixture.Delete(t, w.maps, owner, foreground)
		w.expect()
		fixture.Same(t, "nodes", fixture.Names(t, client.Nodes(w.c)), []string{"node"})
		fixture.Same(t, "warnings", len(fixture.Events(t, w.c, "OwnerRefInvalidNamespace")), 2)
	})
}

func TestOwnerOfAKindThatIsServedLater(t *testing.T) {
	scenario(t, func(t *testing.T, w *world) {
		w.add("old", metav1.OwnerReference{APIVersion: "example.com/v1beta1", Kind: "Widget", Name: "gone", UID: "gone"})
		time.Sleep(time.Hour)
		w.expect("old")

		kind := &kinds.Kind{
			GVK: schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Widget"}, Resource: "widgets", Namespaced: true,
			New: func() kinds.Object { return &unstructured.Unstructured{} },
		}
		fixture.Must(t, w.c.Registry.Register(t.Context(), kind))
		widgets := client.For[*unstructured.Unstructured](w.c, kind.GroupResource())
		widget := &unstructured.Unstructured{Object: map[string]any{"metadata": map[string]any{"namespace": "default", "name": "widget"}}}
		w.add("new", ref(fixture.Create(t, widgets, widget), true))
		w.expect("new")
		fixture.Delete(t, widgets, widget, foreground)
		w.expect()
		fixture.Same(t, "widgets", fixture.Names(t, widgets), nil)
	})
}

type readCounter struct {
	client.Interface
	reads atomic.Int32
}

func (r *readCounter) Get(ctx context.Context, t client.Target, namespace, name string) (client.Object, error) {
	r.reads.Add(1)
	return r.Interface.Get(ctx, t, namespace, name)
}

func TestOrdinaryWritesCostNoReads(t *testing.T) {
	scenario(t, func(t *testing.T, w *world) {
		w.stop()
		counter := &readCounter{Interface: w.c}
		w.c.Go("gc", func(client.Interface) reconcile.Runner { return New(counter) })
		b := w.add("b", ref(w.add("a"), true))
		reads := counter.reads.Load()
		w.add("c")
		fixture.Edit(t, w.maps, b, func(b *corev1.ConfigMap) { b.Data["key"] = "other" })
		fixture.Same(t, "reads", counter.reads.Load(), reads)
	})
}
