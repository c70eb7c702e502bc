package openapi

import (
	"encoding/json"
	"maps"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	openapiv2 "github.com/google/gnostic-models/openapiv2"
	openapiv3 "github.com/google/gnostic-models/openapiv3"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/kube-openapi/pkg/spec3"
	openapiproto "k8s.io/kube-openapi/pkg/util/proto"
	"sigs.k8s.io/randfill"
	"sigs.k8s.io/structured-merge-diff/v6/typed"

	"mini/internal/kinds"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func parsed(t *testing.T, gv schema.GroupVersion) *spec3.OpenAPI {
	t.Helper()
	text := must(Document(gv, kinds.Builtin()))
	if _, err := openapiv3.ParseDocument(text); err != nil {
		t.Fatalf("%s is not OpenAPI v3: %v", gv, err)
	}
	var doc spec3.OpenAPI
	if err := json.Unmarshal(text, &doc); err != nil {
		t.Fatal(err)
	}
	for _, ref := range regexp.MustCompile(`"#/components/schemas/([^"]+)"`).FindAllSubmatch(text, -1) {
		if doc.Components.Schemas[string(ref[1])] == nil {
			t.Errorf("%s refers to the missing %s", gv, ref[1])
		}
	}
	return &doc
}

func TestDocumentHasWhatKubectlLooksFor(t *testing.T) {
	documents := map[schema.GroupVersion]*spec3.OpenAPI{}
	for _, k := range kinds.Builtin() {
		gv := k.GVK.GroupVersion()
		if documents[gv] == nil {
			documents[gv] = parsed(t, gv)
		}
		doc := documents[gv]
		root := doc.Components.Schemas[must(modelOf(k)).name]
		var gvks []metav1.GroupVersionKind
		if err := root.Extensions.GetObject(gvkExtension, &gvks); err != nil || len(gvks) != 1 || schema.GroupVersionKind(gvks[0]) != k.GVK {
			t.Errorf("%s: the schema is marked %v (%v)", k.Resource, gvks, err)
		}
		if root.Description == "" {
			t.Errorf("%s: nothing to explain", k.Resource)
		}
		patches := 0
		for path, item := range doc.Paths.Paths {
			var gvk metav1.GroupVersionKind
			if item.Patch == nil || item.Patch.Extensions.GetObject(gvkExtension, &gvk) != nil || schema.GroupVersionKind(gvk) != k.GVK {
				continue
			}
			patches++
			var names []string
			for _, p := range item.Patch.Parameters {
				names = append(names, p.Name)
			}
			if !slices.Contains(names, "dryRun") || !slices.Contains(names, "fieldValidation") || len(item.Patch.RequestBody.Content) != 4 {
				t.Errorf("PATCH %s has parameters %v and content %v", path, names, item.Patch.RequestBody.Content)
			}
		}
		if patches != 1+len(k.Parts) {
			t.Errorf("%s has %d patch operations", k.Resource, patches)
		}
	}
}

func TestPaths(t *testing.T) {
	got := map[string]string{}
	for _, op := range allOperations([]*kinds.Kind{kinds.Deployment()}) {
		got[op.method+" "+strings.TrimPrefix(op.path, "/apis/apps/v1")] = op.id
	}
	const collection, item = "/namespaces/{namespace}/deployments", "/namespaces/{namespace}/deployments/{name}"
	want := map[string]string{
		"get /deployments":          "listAppsV1DeploymentForAllNamespaces",
		"get " + collection:         "listAppsV1NamespacedDeployment",
		"post " + collection:        "createAppsV1NamespacedDeployment",
		"delete " + collection:      "deleteAppsV1CollectionNamespacedDeployment",
		"get " + item:               "readAppsV1NamespacedDeployment",
		"put " + item:               "replaceAppsV1NamespacedDeployment",
		"patch " + item:             "patchAppsV1NamespacedDeployment",
		"delete " + item:            "deleteAppsV1NamespacedDeployment",
		"get " + item + "/status":   "readAppsV1NamespacedDeploymentStatus",
		"put " + item + "/status":   "replaceAppsV1NamespacedDeploymentStatus",
		"patch " + item + "/status": "patchAppsV1NamespacedDeploymentStatus",
		"get " + item + "/scale":    "readAppsV1NamespacedDeploymentScale",
		"put " + item + "/scale":    "replaceAppsV1NamespacedDeploymentScale",
		"patch " + item + "/scale":  "patchAppsV1NamespacedDeploymentScale",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestDocumentDrivesStrategicMerge(t *testing.T) {
	schemas := parsed(t, appsv1.SchemeGroupVersion).Components.Schemas
	meta := strategicpatch.PatchMetaFromOpenAPIV3{SchemaList: schemas, Schema: schemas["io.k8s.api.apps.v1.Deployment"]}
	wrap := func(containers string) string {
		return `{"spec":{"template":{"spec":{"containers":[` + containers + `]}}}}`
	}
	got := must(strategicpatch.StrategicMergePatchUsingLookupPatchMeta(
		[]byte(wrap(`{"image":"1","name":"a"},{"image":"1","name":"b"}`)), []byte(wrap(`{"image":"2","name":"b"}`)), meta))
	if want := wrap(`{"image":"1","name":"a"},{"image":"2","name":"b"}`); string(got) != want {
		t.Errorf("merged to %s", got)
	}
}

func TestHashFollowsTheDocument(t *testing.T) {
	gv, ks := appsv1.SchemeGroupVersion, kinds.Builtin()
	before := Hash(gv, ks)
	slices.Reverse(ks)
	if Hash(gv, ks) != before || Hash(gv, within(gv, ks)) != before {
		t.Error("the hash depends on the order of the kinds, or on other groups")
	}
	unscalable := kinds.Deployment()
	unscalable.Scale = nil
	if Hash(gv, []*kinds.Kind{unscalable}) == Hash(gv, []*kinds.Kind{kinds.Deployment()}) {
		t.Error("the hash missed a subresource")
	}
}

func TestDocumentV2(t *testing.T) {
	var doc openapiv2.Document
	if err := proto.Unmarshal(must(DocumentV2Protobuf(kinds.Builtin())), &doc); err != nil {
		t.Fatal(err)
	}
	models := must(openapiproto.NewOpenAPIData(&doc))
	for _, k := range kinds.Builtin() {
		if m := models.LookupModel(must(modelOf(k)).name); m == nil || m.GetExtensions()[gvkExtension] == nil {
			t.Errorf("%s is missing or unmarked", k.Resource)
		}
	}
	if quantity, ok := models.LookupModel("io.k8s.apimachinery.pkg.api.resource.Quantity").(*openapiproto.Primitive); !ok || quantity.Type != "string" {
		t.Errorf("a quantity is %v", quantity)
	}
	ports := models.LookupModel("io.k8s.api.core.v1.Container").(*openapiproto.Kind).Fields["ports"]
	if key := ports.GetExtensions()["x-kubernetes-patch-merge-key"]; key != "containerPort" {
		t.Errorf("ports merge by %v", key)
	}
}

func TestEveryDefinitionIsWhole(t *testing.T) {
	for _, f := range []form{full, bare} {
		lines := map[string][]byte{}
		for _, entry := range must(definitions.ReadDir("definitions")) {
			if pkg, ok := strings.CutSuffix(entry.Name(), "."+string(f)+".gz"); ok {
				if err := readPackage(pkg, f, lines); err != nil {
					t.Fatal(err)
				}
			}
		}
		var roots []model
		for name := range maps.Keys(lines) {
			roots = append(roots, model{name: name})
		}
		schemas := must(schemasOf(roots, f))
		for name, text := range schemas {
			if !json.Valid(text) {
				t.Errorf("%s is not JSON", name)
			}
		}
		for _, name := range []string{"io.k8s.api.batch.v1.CronJob", "io.k8s.apiextensions-apiserver.pkg.apis.apiextensions.v1.CustomResourceDefinition"} {
			if schemas[name] == nil {
				t.Errorf("%s is missing", name)
			}
		}
	}
}

// This also fails when k8s.io/api gains a field and the definitions are not generated again.
func TestTypeConverterKnowsEveryField(t *testing.T) {
	filler := randfill.NewWithSeed(1).NilChance(0).NumElements(1, 1).Funcs(func(*metav1.FieldsV1, randfill.Continue) {}, func(*apiruntime.RawExtension, randfill.Continue) {},
		func(*apiextensionsv1.JSONSchemaProps, randfill.Continue) {})
	for _, k := range kinds.Builtin() {
		obj := k.New()
		filler.Fill(obj)
		obj.GetObjectKind().SetGroupVersionKind(k.GVK)
		if _, err := must(TypeConverter(k)).ObjectToTyped(obj, typed.AllowDuplicates); err != nil {
			t.Errorf("%s: %v", k.Resource, err)
		}
	}
}

func TestTypeConverterKeysListsWithDefaults(t *testing.T) {
	pod := &unstructured.Unstructured{}
	if err := pod.UnmarshalJSON([]byte(`{"apiVersion":"v1","kind":"Pod","spec":{"containers":[
		{"name":"web","ports":[{"containerPort":80}],"resources":{"limits":{"cpu":1,"memory":"1Gi"}}}]}}`)); err != nil {
		t.Fatal(err)
	}
	fields := must(must(must(TypeConverter(kinds.Pod())).ObjectToTyped(pod)).ToFieldSet()).String()
	if want := `.spec.containers[name="web"].ports[containerPort=80,protocol="TCP"].containerPort`; !strings.Contains(fields, want) {
		t.Errorf("%s is not among\n%s", want, fields)
	}
}

func TestKindWithoutSchema(t *testing.T) {
	custom := &kinds.Kind{GVK: corev1.SchemeGroupVersion.WithKind("Widget"), Resource: "widgets", New: func() kinds.Object { return &unstructured.Unstructured{} }}
	if _, err := TypeConverter(custom); err == nil || !strings.Contains(err.Error(), "widgets") {
		t.Errorf("got %v", err)
	}
	if doc := must(Document(corev1.SchemeGroupVersion, []*kinds.Kind{custom})); !json.Valid(doc) || strings.Contains(string(doc), "widgets") {
		t.Errorf("got %s", doc)
	}
}

func BenchmarkDocuments(b *testing.B) {
	ks := kinds.Builtin()
	for name, build := range map[string]func() ([]byte, error){
		"core":        func() ([]byte, error) { return Document(corev1.SchemeGroupVersion, ks) },
		"apps":        func() ([]byte, error) { return Document(appsv1.SchemeGroupVersion, ks) },
		"hash":        func() ([]byte, error) { return []byte(Hash(corev1.SchemeGroupVersion, ks)), nil },
		"v2":          func() ([]byte, error) { return DocumentV2(ks) },
		"v2-protobuf": func() ([]byte, error) { return DocumentV2Protobuf(ks) },
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				b.ReportMetric(float64(len(must(build()))), "bytes")
			}
		})
	}
}

func BenchmarkTypeConverter(b *testing.B) {
	heap := func() int64 {
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	for _, k := range []*kinds.Kind{kinds.Pod(), kinds.Deployment(), kinds.Lease()} {
		b.Run(k.Resource, func(b *testing.B) {
			b.ReportAllocs()
			var kept []any
			before := heap()
			for b.Loop() {
				kept = append(kept, must(TypeConverter(k)))
			}
			b.ReportMetric(float64(heap()-before)/float64(len(kept)), "kept-B/op")
			runtime.KeepAlive(kept)
		})
	}
}
