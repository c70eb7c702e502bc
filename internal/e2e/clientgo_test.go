package e2e

import (
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/events"
)

// Tests that need the whole clientset belong here: among the unit tests it would be compiled a second time, for the race detector.

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestAnInformerStreamsItsFirstList(t *testing.T) {
	c := startCluster(t, "--disable-agent")
	c.kubectl("create configmap c")
	config, err := c.ClientConfig()
	must(t, err)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if !r.URL.Query().Has("watch") {
				t.Errorf("the informer fell back on %s", r.URL)
			}
			return next.RoundTrip(r)
		})
	})
	factory := informers.NewSharedInformerFactory(kubernetes.NewForConfigOrDie(config), 0)
	lister := factory.Core().V1().ConfigMaps().Lister()
	factory.Start(t.Context().Done())
	t.Cleanup(factory.Shutdown)
	factory.WaitForCacheSync(t.Context().Done())
	_, err = lister.ConfigMaps(metav1.NamespaceDefault).Get("c")
	must(t, err)
}

func TestTheNewerRecorderCountsASeries(t *testing.T) {
	c := startCluster(t, "--disable-agent")
	broadcaster := events.NewBroadcaster(&events.EventSinkImpl{Interface: c.api.EventsV1()})
	must(t, broadcaster.StartRecordingToSinkWithContext(t.Context()))
	defer broadcaster.Shutdown()
	recorder := broadcaster.NewRecorder(scheme.Scheme, "example.com/operator")
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "p"}}
	for _, step := range [][2]string{{".note", "it is stuck"}, {".series.count", "2"}} {
		recorder.Eventf(pod, nil, corev1.EventTypeWarning, "Stuck", "Start", "it is stuck")
		c.eventually(step[1], c.field("events.events.k8s.io --field-selector regarding.name=p", ".items[*]"+step[0]))
	}
}
