package scheduler

import (
	"runtime"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/testenv/cluster"
	"mini/internal/testenv/fixture"
)

func TestPlacingAPodAllocatesLittleForEachNode(t *testing.T) {
	c, selector := cluster.New(t), map[string]string{"app": "web"}
	l := newLookup(c)
	l.services["default"] = []*corev1.Service{{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: corev1.ServiceSpec{Selector: selector}}}
	bytesFor := func(nodes int) (least uint64) {
		s, pod := newState(Config{}), newPod("web", "")
		for i := range nodes {
			s.nodeChanged(nil, benchNode(i))
		}
		pod.UID, pod.Namespace, pod.Labels = "web", "default", selector
		pod.Spec.SchedulerName = corev1.DefaultSchedulerName
		s.podChanged(nil, pod)
		least = 1 << 60
		for range 10 {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			cycle, end := s.begin(t.Context(), l, s.pods[pod.UID])
			node, _ := cycle.place(nil, func(int) int { return 0 })
			end()
			runtime.ReadMemStats(&after)
			fixture.Same(t, "placed among its siblings", node != nil && !cycle.siblings().Empty(), true)
			least = min(least, after.TotalAlloc-before.TotalAlloc)
		}
		return least
	}
	if few, many := bytesFor(10), bytesFor(1000); many > few+3*1000 {
		t.Errorf("%d bytes among 10 nodes, and %d among 1,000", few, many)
	}
}
