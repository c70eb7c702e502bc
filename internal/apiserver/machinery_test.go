package apiserver_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/net/websocket"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"mini/internal/client"
	"mini/internal/testenv/fixture"
)

func TestEveryViewOfAWatchEndsItsFirstList(t *testing.T) {
	a := newAPI(t)
	a.create(configMaps, configMap("c", ""))
	for view, name := range map[string]string{"Table": "object.rows.0.object.metadata.name", "PartialObjectMetadata": "object.metadata.name"} {
		t.Run(view, func(t *testing.T) {
			t.Parallel()
			a.get(configMaps+"?watch=1&timeoutSeconds=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true",
				"Accept: application/json;g=meta.k8s.io;v=v1;as="+view).
				is(200, `"k8s.io/initial-events-end":"true"`).has("type", "ADDED BOOKMARK", "object.kind", view+" "+view, name, "c", "object.data", "")
		})
	}
}

func TestAnExpiredContinueTokenOffersAnother(t *testing.T) {
	a := newAPI(t)
	for _, name := range []string{"a", "b"} {
		a.create(configMaps, configMap(name, ""))
	}
	token := a.get(configMaps + "?limit=1").at("metadata.continue")
	for i := range 8 {
		a.do("PATCH", configMaps+"/b", fmt.Sprintf(`{"data":{"a":"%d%s"}}`, i, strings.Repeat("x", 1<<20-10)), mergePatch).is(200)
	}
	expired := a.do("GET", configMaps+"?limit=1&continue="+token, "").is(410, "Expired")
	a.get(configMaps+"?limit=1&continue="+expired.at("metadata.continue")).has(names, "b")
}

func TestAListForPeopleHoldsTheSameAsOneForPrograms(t *testing.T) {
	a := newAPI(t)
	for _, name := range []string{"a", "b"} {
		a.create(configMaps, `{"metadata":{"name":"`+name+`"},"data":{"text":"one\n  two\n\n"}}`)
	}
	for _, query := range []string{"?", "?labelSelector=none", "?limit=1"} {
		for _, view := range []string{"", ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"} {
			var plain, pretty, fromYAML any
			must(t, json.Unmarshal([]byte(a.get(configMaps+query, "Accept: application/json"+view).body), &plain))
			must(t, json.Unmarshal([]byte(a.get(configMaps+query+"&pretty=true", "Accept: application/json"+view).body), &pretty))
			must(t, yaml.Unmarshal([]byte(a.get(configMaps+query, "Accept: application/yaml"+view).body), &fromYAML))
			if !equality.Semantic.DeepEqual(plain, pretty) || !equality.Semantic.DeepEqual(plain, fromYAML) {
				t.Errorf("%s%s:\n%v\n%v\n%v", query, view, plain, pretty, fromYAML)
			}
		}
	}
}

func TestAMergedKeyMayBeOverriddenButNoneRepeated(t *testing.T) {
	a, path := newAPI(t), configMaps+"?dryRun=All&fieldValidation=Strict"
	const body = "metadata:\n  name: c\n  labels: &base {a: one, b: one}\ndata:\n  <<: *base\n  b: two\n"
	a.do("POST", path, body, yamlBody).is(201).has("data.a", "one", "data.b", "two")
	a.do("POST", path, body+"  b: three\n", yamlBody).is(400, `line 7: key \"b\" already set`)
	a.do("POST", path, `{"metadata":{"name":"c","name":"d"}}`).is(400, `duplicate field \"metadata.name\"`)
	a.do("PATCH", configMaps+"/c?fieldManager=m&fieldValidation=Strict", "apiVersion: v1\nkind: ConfigMap\n"+body+"  b: three\n", applyPatch).is(400, "already set")
}

func withReplicas(count int) string {
	return strings.Replace(deployment, `"spec":{`, fmt.Sprintf(`"spec":{"replicas":%d,`, count), 1)
}

func TestReplicasHaveTheSameOwnersThroughScale(t *testing.T) {
	a := newAPI(t)
	scale := func(query, spec string) answer {
		return a.do("PATCH", deployments+"/d/scale?"+query, `{"apiVersion":"autoscaling/v1","kind":"Scale","metadata":{"name":"d"},"spec":{`+spec+`}}`, applyPatch)
	}
	a.do("PATCH", deployments+"/d?fieldManager=gitops", withReplicas(2), applyPatch).is(201)
	scale("fieldManager=scaler", `"replicas":3`).is(409, `conflict with \"gitops\"`, ".spec.replicas")
	scale("fieldManager=scaler", `"replicas":2`).is(200)
	scale("fieldManager=scaler", ``).is(200).has("spec.replicas", "2")
	scale("fieldManager=scaler", `"replicas":-1`).is(422, "spec.replicas")
	scale("fieldManager=scaler&fieldValidation=Strict", `"replica":1`).is(400, "spec.replica")
	scale("fieldManager=scaler&force=true", `"replicas":0`).is(200).has("kind", "Scale", "spec.replicas", "")
	a.get(deployments+"/d").has("spec.replicas", "0", "metadata.managedFields.*.subresource", "scale", "spec.template.spec.containers.*.name", "a b")
	a.do("PATCH", deployments+"/d?fieldManager=gitops", withReplicas(2), applyPatch).is(409, `conflict with \"scaler\" with subresource \"scale\"`)

	scales, kind := client.LocalScales(a.Registry), appsv1.SchemeGroupVersion.WithKind("Deployment").GroupKind()
	read, err := scales.Get(t.Context(), kind, "default", "d")
	must(t, err)
	must(t, scales.Set(t.Context(), kind, read, 5))
	a.do("PATCH", deployments+"/d?fieldManager=gitops", withReplicas(2), applyPatch).is(409, `conflict with \"kube-controller-manager\" with subresource \"scale\"`)
}

func TestALoopOwnsWhatItChangesInAUsersObject(t *testing.T) {
	a := newAPI(t)
	const applied = `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"c"},"data":{"a":"1"}}`
	a.do("PATCH", configMaps+"/c?fieldManager=gitops", applied, applyPatch).is(201)
	own, err := client.ConfigMaps(a).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: fixture.Meta("own")})
	must(t, err)
	for _, obj := range []metav1.Object{new(fixture.Meta("c")), own} {
		_, err := client.ConfigMaps(a).Modify(t.Context(), obj, "", func(c *corev1.ConfigMap) { c.Data = map[string]string{"a": "2"} })
		must(t, err)
	}
	a.do("PATCH", configMaps+"/c?fieldManager=gitops", applied, applyPatch).is(409, `conflict with \"kube-controller-manager\"`, ".data.a")
	a.get(configMaps+"/own").has("data.a", "2", "metadata.managedFields", "")
}

func TestKubectlsServerSideApplyTakesOverFromItsClientSideOne(t *testing.T) {
	a := newAPI(t)
	manifest := func(value string) string {
		return `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"c"},"data":{"a":"` + value + `"}}`
	}
	a.create(configMaps+"?fieldManager=kubectl-client-side-apply",
		fmt.Sprintf(`{"metadata":{"name":"c","annotations":{%q:%q}},"data":{"a":"1"}}`, corev1.LastAppliedConfigAnnotation, manifest("1")))
	a.do("PATCH", configMaps+"/c?fieldManager=other", manifest("2"), applyPatch).is(409)
	a.do("PATCH", configMaps+"/c?fieldManager=kubectl", manifest("2"), applyPatch).is(200, `\"a\":\"2\"`).has("data.a", "2")
}

func TestDiscoveryIsSentOnlyIfItHasChanged(t *testing.T) {
	a := newAPI(t)
	for _, path := range []string{"/api/v1", "/openapi/v2", "/openapi/v3", "/apis"} {
		a.do("GET", path, "", "If-None-Match: "+a.get(path).header.Get("Etag")).is(304)
	}
	tag := a.get("/apis").header.Get("Etag")
	must(t, a.Registry.Register(t.Context(), widgets()))
	a.get("/apis", "If-None-Match: "+tag).is(200, "example.com")
}

func TestEachAnswerHasAnAuditID(t *testing.T) {
	a := newAPI(t)
	first, second := a.get(pods).header.Get("Audit-Id"), a.do("GET", pods, "", "X-Group: none").is(401).header.Get("Audit-Id")
	if given := a.get(pods, "Audit-Id: mine").header.Get("Audit-Id"); len(first) != 36 || len(second) != 36 || first == second || given != "mine" {
		t.Errorf("got %q, %q and %q", first, second, given)
	}
}

func TestWhatADeletionAnswers(t *testing.T) {
	a, accounts := newAPI(t), "/api/v1/namespaces/default/serviceaccounts"
	a.create(accounts, named("s"))
	a.do("DELETE", accounts+"/s", "").is(200).has("kind", "ServiceAccount")
	a.create(configMaps, `{"metadata":{"name":"held","finalizers":["example.com/hold"]}}`)
	a.do("DELETE", configMaps+"/held", `{"orphanDependents":false}`).is(202).has("kind", "ConfigMap")
	a.create(configMaps, configMap("c", ""))
	a.do("DELETE", configMaps, `{"dryRun":["All"]}`).is(200).has(names, "c held")
	a.do("DELETE", configMaps+"?fieldSelector=metadata.name%3Dc", `{"propagationPolicy":"Foreground"}`).is(200).has(names, "c")
	a.get(configMaps+"/c").has("metadata.finalizers.*", "foregroundDeletion")
}

const (
	coreEvents  = "/api/v1/namespaces/default/events"
	groupEvents = "/apis/events.k8s.io/v1/namespaces/default/events"
)

func TestASeriesShowsInBothGroups(t *testing.T) {
	a := newAPI(t)
	a.create(groupEvents, `{"metadata":{"name":"e"},"eventTime":"2026-01-01T00:00:00.000000Z","regarding":{"kind":"Pod","namespace":"default","name":"p"},
		"type":"Warning","reason":"Stuck","action":"Start","note":"it is stuck","reportingController":"example.com/operator","reportingInstance":"one"}`)
	a.do("PATCH", groupEvents+"/e", `{"series":{"count":2,"lastObservedTime":"2026-01-01T00:00:01.000000Z"}}`, strategicPatch).is(200)
	a.get(coreEvents+"?fieldSelector=involvedObject.name%3Dp").has("items.*.message", "it is stuck", "items.*.series.count", "2")
	a.get(groupEvents+"?fieldSelector=regarding.name%3Dp,reportingController%3Dexample.com/operator", tableAnswer).has("rows.*.cells.3", "pod/p", "rows.*.cells.8", "2")
	a.get(groupEvents+"?fieldSelector=regarding.name%3Dq").has("items.*", "")
	a.do("GET", groupEvents+"?fieldSelector=involvedObject.name%3Dp", "").is(400)
}

func TestTheEventsGroupIsStricter(t *testing.T) {
	a, fields := newAPI(t), "details.causes.*.field"
	a.do("POST", groupEvents, `{"metadata":{"name":"a:b"},"series":{"count":1},"deprecatedCount":1,"deprecatedSource":{"host":"h"}}`).
		is(422).has(fields, "series.count series.lastObservedTime metadata.name eventTime type count source")
	a.create(coreEvents, `{"metadata":{"name":"e"},"message":"m","count":3,"source":{"component":"c"},"lastTimestamp":"2020-01-01T00:00:00Z"}`)
	a.get(groupEvents+"/e").has("note", "m", "deprecatedCount", "3", "deprecatedSource.component", "c", "deprecatedLastTimestamp", "2020-01-01T00:00:00Z")
	a.do("PATCH", groupEvents+"/e", `{"note":"other","deprecatedCount":4}`, mergePatch).is(422).has(fields, "message count")
	a.do("PATCH", groupEvents+"/e?fieldManager=m", `{"apiVersion":"events.k8s.io/v1","kind":"Event","metadata":{"name":"e","labels":{"a":"b"}}}`, applyPatch).is(200)
	a.do("PATCH", coreEvents+"/e", `{"message":"other"}`, mergePatch).is(200).has("metadata.labels.a", "b")
	a.do("DELETE", groupEvents, "").is(200).has("items.*.note", "other")
	a.get(coreEvents).has(names, "")
}

func TestAWatchOverWebSocketSendsAMessageForEachEvent(t *testing.T) {
	a := newAPI(t)
	a.create(configMaps, configMap("a", ""))
	socket := a.webSocket(configMaps + "?watch=true")
	a.create(configMaps, configMap("b", ""))
	for _, name := range []string{"a", "b"} {
		var message string
		must(t, websocket.Message.Receive(socket, &message))
		answer{t: t, body: message}.has("type", "ADDED", "object.metadata.name", name)
	}
}
