package reconcile_test

import (
	"context"
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/client"
	"mini/internal/reconcile"
	"mini/internal/testenv/cluster"
)

func TestWatchAllIsNotInSyncWhenOneKindFails(t *testing.T) {
	api := client.Local(cluster.New(t).Registry)
	if _, err := client.Namespaces(api).Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "n"}}); err != nil {
		t.Fatal(err)
	}
	source := reconcile.WatchAll(api, func(context.Context, client.KindInfo, client.Object, client.Object, func(string)) { panic("planted") })
	err := source(t.Context(), func(string) {}, func() { t.Error("the source said that it was in sync") })
	if _, panicked := errors.AsType[*reconcile.PanicError](err); !panicked {
		t.Fatalf("got %v, want the panic", err)
	}
}
