package eventexpiry

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/client"
	"mini/internal/testenv/cluster"
	"mini/internal/testenv/fixture"
)

func event(name string, stamp time.Time) *corev1.Event {
	return &corev1.Event{ObjectMeta: fixture.Meta(name), InvolvedObject: corev1.ObjectReference{Namespace: "default"}, LastTimestamp: metav1.NewTime(stamp)}
}

func TestEventsGoAnHourAfterTheirLastWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := cluster.New(t)
		events := client.Events(c)
		after := func(d time.Duration, names ...string) {
			t.Helper()
			time.Sleep(d)
			fixture.Same(t, "events", fixture.Names(t, events), names)
		}
		renewed := fixture.Create(t, events, event("renewed", time.Now()))
		c.Go("eventexpiry", New)
		fixture.Settle()
		fixture.Create(t, events, event("future", time.Now().AddDate(10, 0, 0)))
		fixture.Create(t, events, event("past", time.Unix(1, 0)))
		after(59*time.Minute, "future", "past", "renewed")
		fixture.Edit(t, events, renewed, func(e *corev1.Event) { e.Count++ })
		after(2*time.Minute, "renewed")
		after(59 * time.Minute)
		fixture.Create(t, events, event("later", time.Now()))
		after(61 * time.Minute)
	})
}

func TestTheOldestGoBeyondTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := cluster.New(t)
		c.Go("eventexpiry", New)
		fixture.Settle()
		for i := range maxEvents + 10 {
			fixture.Create(t, client.Events(c), event(fmt.Sprintf("%04d", i), time.Now()))
		}
		fixture.Settle()
		names := fixture.Names(t, client.Events(c))
		fixture.Same(t, "count", len(names), maxEvents)
		fixture.Same(t, "oldest", names[0], "0010")
	})
}
