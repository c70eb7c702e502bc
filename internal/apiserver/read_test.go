package apiserver_test

import (
	"context"
	"io"
	"net/url"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"

	"mini/internal/client"
	"mini/internal/kinds"
	"mini/internal/reconcile"
)

const names = "items.*.metadata.name"

func TestSelectors(t *testing.T) {
	a := newAPI(t)
	for name, labels := range map[string]string{"a": `"tier":"web"`, "b": `"tier":"db"`, "c": `"tier":"db","canary":""`, "d": ""} {
		a.create(configMaps, configMap(name, labels))
	}
	a.create("/api/v1/namespaces/kube-node-lease/configmaps", configMap("a", `"tier":"db"`))
	for selector, want := range map[string]string{
		"tier=db": "b c", "tier!=db": "a d", "tier in (web,db),!canary": "a b", "tier in (db)": "b c", "canary": "c",
		"canary=": "c", "tier notin (db)": "a d", "!tier": "d", "tier=db,tier=web": "",
	} {
		a.get(configMaps+"?labelSelector="+url.QueryEscape(selector)).has(names, want)
	}
	a.get("/api/v1/configmaps?fieldSelector=metadata.name=a").has("items.*.metadata.namespace", "default kube-node-lease")
	a.get("/api/v1/configmaps?fieldSelector=metadata.namespace!=default").has(names, "a")
	a.create(pods, pod("bound", `"nodeName":"n",`))
	a.create(pods, pod("free", ""))
	for selector, want := range map[string]string{"spec.nodeName=n": "bound", "spec.nodeName=": "free", "spec.nodeName!=": "bound", "status.phase=Pending": "bound free"} {
		a.get(pods+"?fieldSelector="+url.QueryEscape(selector)).has(names, want)
	}
	a.do("GET", pods+"?fieldSelector=spec.colour=red", "").is(400, "field label not supported: spec.colour")
	a.do("GET", pods+"?labelSelector=a+in+b", "").is(400)
}

func TestPagesComeFromOneSnapshot(t *testing.T) {
	a := newAPI(t)
	for _, name := range []string{"a", "b", "d", "e"} {
		a.create(configMaps, configMap(name, ""))
	}
	first := a.get(configMaps+"?limit=2").has(names, "a b", "metadata.remainingItemCount", "2")
	a.create(configMaps, configMap("c", ""))
	a.do("DELETE", configMaps+"/e", "").is(200)
	a.get(configMaps+"?limit=2&continue="+first.at("metadata.continue")).has(names, "d e", "metadata.continue", "", "metadata.resourceVersion", first.version())
	a.get(configMaps+"?resourceVersionMatch=Exact&resourceVersion="+first.version()).has(names, "a b d e")
	a.get(configMaps+"?resourceVersion="+first.version()).has(names, "a b c d")
	a.do("GET", configMaps+"?continue=nonsense", "").is(400)
	a.do("GET", configMaps+"?resourceVersion=999999999999", "").is(504, "ResourceVersionTooLarge")
}

func TestWatch(t *testing.T) {
	t.Parallel()
	a, watch := newAPI(t), configMaps+"?watch=1&timeoutSeconds=1"
	start := a.create(configMaps, configMap("c", "")).version()
	var versions []string
	for _, patch := range []string{`"labels":{"on":"1"}`, `"annotations":{"a":"b"}`, `"labels":null`, `"annotations":null`} {
		versions = append(versions, a.do("PATCH", configMaps+"/c", `{"metadata":{`+patch+`}}`, mergePatch).is(200).version())
	}
	a.get(watch+"&labelSelector=on%3D1&allowWatchBookmarks=true&resourceVersion="+start).
		has("type", "ADDED MODIFIED DELETED BOOKMARK", "object.metadata.resourceVersion", strings.Join(versions, " "), "object.metadata.labels.on", "1 1 1")
	a.get(watch, "Accept: application/json;as=Table;g=meta.k8s.io;v=v1").has("type", "ADDED", "object.rows.0.cells.0", "c")
	a.get(watch+"&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true").
		is(200, `"k8s.io/initial-events-end":"true"`).has("type", "ADDED BOOKMARK")
}

func TestAWatchFromAnExpiredRevisionIsTold(t *testing.T) {
	a := newAPI(t)
	old := a.get(configMaps).version()
	a.create(configMaps, configMap("c", ""))
	// A kind that is registered now has no history from before.
	must(t, a.Registry.Register(t.Context(), widgets()))
	a.get("/apis/example.com/v1/widgets?watch=true&resourceVersion="+old).has("type", "ERROR", "object.code", "410", "object.reason", "Expired")
}

func widgets() *kinds.Kind {
	return &kinds.Kind{
		GVK: schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Widget"}, Resource: "widgets", Namespaced: true,
		New: func() kinds.Object { return &unstructured.Unstructured{} },
	}
}

func TestAKindRegisteredAtRunTimeIsServedLikeAnyOther(t *testing.T) {
	a, path := newAPI(t), "/apis/example.com/v1/namespaces/default/widgets"
	a.do("GET", path, "").is(404)
	must(t, a.Registry.Register(t.Context(), widgets()))
	a.get("/apis/example.com/v1").has("resources.*.name", "widgets")
	a.create(path, `{"apiVersion":"example.com/v1","kind":"Widget","metadata":{"name":"w","labels":{"a":"b"}},"spec":{"size":1}}`)
	a.do("PATCH", path+"/w", `{"spec":{"size":2}}`, mergePatch).is(200)
	a.do("PATCH", path+"/w", `{}`, strategicPatch).is(415)
	a.get(path+"?labelSelector=a%3Db", "Accept: application/vnd.kubernetes.protobuf, application/json").has("kind", "WidgetList", "items.*.spec.size", "2")
	a.do("DELETE", path+"/w", "").is(200)
	a.get(path).is(200, `"items":[]`)
}

func TestViews(t *testing.T) {
	a := newAPI(t)
	a.create(configMaps, configMap("c", ""))
	table := "Accept: application/json;as=Table;g=meta.k8s.io;v=v1,application/json"
	for _, path := range []string{configMaps, configMaps + "/c"} {
		a.get(path, table).has("kind", "Table", "columnDefinitions.*.name", "Name Data Age", "rows.*.cells.1", "1", "rows.*.object.kind", "PartialObjectMetadata")
		a.get(path+"?includeObject=Object", table).has("rows.*.object.data.a", "1")
		a.get(path, "Accept: text/html, application/yaml;q=0.9, application/json;q=0.5").is(200, "  a: \"1\"\n")
		a.get(path+"?pretty=true").is(200, `"a": "1"`)
	}
	a.get(configMaps, "Accept: application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1").has("kind", "PartialObjectMetadataList", names, "c", "items.*.data", "")
}

// The other side here is apimachinery's own serializer, as in client-go.
func TestProtobuf(t *testing.T) {
	a, scheme := newAPI(t), runtime.NewScheme()
	must(t, corev1.AddToScheme(scheme))
	codec := protobuf.NewSerializer(scheme, scheme)
	headers := []string{"Content-Type: " + runtime.ContentTypeProtobuf, "Accept: " + runtime.ContentTypeProtobuf}
	decode := func(data string) runtime.Object {
		obj, err := runtime.Decode(codec, []byte(data))
		must(t, err)
		return obj
	}
	value := strings.Repeat("x", 300)
	for _, name := range []string{"a", "b"} {
		body, err := runtime.Encode(codec, &corev1.ConfigMap{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"k": value},
		})
		must(t, err)
		if got := decode(a.do("POST", configMaps, string(body), headers...).is(201).body).(*corev1.ConfigMap); got.Name != name || got.UID == "" {
			t.Errorf("created %v", got)
		}
	}
	if list := decode(a.get(configMaps, headers...).body).(*corev1.ConfigMapList); len(list.Items) != 2 || list.Items[1].Data["k"] != value || list.ResourceVersion == "" {
		t.Errorf("listed %v", list)
	}
	if status := decode(a.do("GET", configMaps+"/absent", "", headers...).is(404).body).(*metav1.Status); status.Reason != metav1.StatusReasonNotFound {
		t.Errorf("got %v", status)
	}
	frames := protobuf.LengthDelimitedFramer.NewFrameReader(io.NopCloser(strings.NewReader(a.get(configMaps+"?watch=1&timeoutSeconds=1", headers...).body)))
	for _, name := range []string{"a", "b"} {
		frame := make([]byte, 4096)
		size, err := frames.Read(frame)
		must(t, err)
		var event metav1.WatchEvent
		must(t, event.Unmarshal(frame[:size]))
		if got := decode(string(event.Object.Raw)).(*corev1.ConfigMap); event.Type != "ADDED" || got.Name != name {
			t.Errorf("%s %v", event.Type, got)
		}
	}
}

func TestLogs(t *testing.T) {
	a := newAPI(t)
	a.create(pods, pod("p", `"nodeName":"n",`))
	a.create(pods, pod("waiting", ""))
	a.get(pods+"/p/log?tailLines=0&follow=true&sinceTime=2030-01-01T00:00:00Z").has("container", "main", "tailLines", "0", "follow", "true", "sinceTime", "2030-01-01T00:00:00Z")
	a.do("GET", pods+"/p/log?container=other", "").is(400, "container other is not valid for pod p")
	a.do("GET", pods+"/p/log?tailLines=-1&limitBytes=x", "").is(422).has("details.causes.*.field", "tailLines limitBytes")
	a.do("GET", pods+"/waiting/log", "").is(204)
}

func TestDiscovery(t *testing.T) {
	a := newAPI(t)
	a.get("/api").has("versions.*", "v1")
	a.get("/apis").is(200, `"preferredVersion":{"groupVersion":"apps/v1"`)
	a.get("/apis/apps/v1").is(200, `"name":"deployments/scale"`, `"group":"autoscaling"`, `"shortNames":["rs"]`)
	a.get("/api", "Accept: application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList").is(200, `"subresource":"log"`).has("kind", "APIGroupDiscoveryList")
	document := a.get(a.get("/openapi/v3").at("paths.apis/apps/v1.serverRelativeURL")).is(200, "io.k8s.api.apps.v1.Deployment")
	a.do("GET", "/openapi/v3/apis/apps/v1", "", "If-None-Match: "+document.header.Get("Etag")).is(304)
	for _, path := range []string{"/apis/none", "/apis/apps/v2", "/apis/apps/v2/deployments", "/openapi/v3/apis/none/v1", "/api/v1/pods/p", "/api/v1/namespaces/default/nodes", "/api/v1/namespaces//pods"} {
		a.do("GET", path, "").is(404, `"kind":"Status"`)
	}
}

func TestOnlyHealthAndVersionAreOpen(t *testing.T) {
	a := newAPI(t)
	for _, path := range []string{"/healthz", "/livez", "/readyz", "/version"} {
		a.get(path, "X-Group: none")
	}
	for _, path := range []string{"/", "/api", "/apis", "/api/v1", "/openapi/v2", "/openapi/v3", pods, pods + "/p/log", "/healthzz", "/version/../api/v1/pods", "/nowhere"} {
		for _, method := range []string{"GET", "POST", "PUT", "PATCH", "DELETE"} {
			a.do(method, path, "", "X-Group: none").is(401)
			a.do(method, path, "", "X-Group: visitors").is(403)
		}
	}
}

func TestReadyzListsTheLoops(t *testing.T) {
	a := newAPI(t)
	started := make(chan struct{})
	a.Go("quick", func(client.Interface) reconcile.Runner {
		return reconcile.RunnerFunc(func(ctx context.Context, health *reconcile.Health) error {
			health.Ready()
			close(started)
			<-ctx.Done()
			return nil
		})
	})
	<-started
	a.get("/readyz?verbose").is(200, "[+]quick ok\nreadyz check passed")
	a.Go("slow", func(client.Interface) reconcile.Runner {
		return reconcile.RunnerFunc(func(ctx context.Context, _ *reconcile.Health) error { <-ctx.Done(); return nil })
	})
	a.do("GET", "/readyz", "").is(500, "[-]slow failed")
	a.get("/readyz?exclude=slow").is(200, "ok")
	a.get("/livez")
}
