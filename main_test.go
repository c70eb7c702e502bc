package main

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"mini/internal/version"
)

// imports gives what each package linked into a program imports directly.
func imports(t *testing.T, program string) map[string][]string {
	listing, err := exec.Command("go", "list", "-deps", "-f", `{{.ImportPath}} {{join .Imports " "}}`, program).Output()
	if err != nil {
		t.Fatal(err)
	}
	graph := map[string][]string{}
	for line := range strings.Lines(string(listing)) {
		words := strings.Fields(line)
		graph[words[0]] = words[1:]
	}
	return graph
}

func within(path, tree string) bool { return path == tree || strings.HasPrefix(path, tree+"/") }

func TestHeavyPackagesStayOut(t *testing.T) {
	for program, banned := range map[string]map[string]string{
		".": {
			"k8s.io/kubernetes":                 "it is what mini exists to replace",
			"k8s.io/kubectl":                    "it triples the memory: it is embedded as a program of its own",
			"k8s.io/apiserver/pkg/server":       "the generic API server is too heavy",
			"k8s.io/client-go/kubernetes":       "the clientset and its scheme link every API group",
			"k8s.io/client-go/informers":        "informers link every API group, and keep a second copy of each object",
			"sigs.k8s.io/controller-runtime":    "it is for the tests' operator",
			"github.com/anishathalye/porcupine": "it is for tests",
			"mini/internal/testenv":             "it is for tests",
		},
		"./internal/cmd/keeper": {"k8s.io": "every container's start would pay for its initialisers"},
	} {
		for importer, imported := range imports(t, program) {
			for tree, reason := range banned {
				if !within(importer, tree) && slices.ContainsFunc(imported, func(path string) bool { return within(path, tree) }) {
					t.Errorf("%s: %s imports %s: %s", program, importer, tree, reason)
				}
			}
		}
	}
}

// layers lists the trees under internal/, from the top down.
var layers = [][]string{
	{"cli"},
	{"server"},
	{"agent"},
	{"teardown", "snapshot", "why"},
	{"datastore"},
	{"apiserver", "hostcheck", "controller", "scheduler", "node", "join", "admission", "ingress", "autodeploy"},
	{"aggregator"},
	{"network", "status", "auth", "batch", "tunnel", "streams", "usage"},
	{"trafficstate"},
	{"reconcile", "podstate", "callout", "volumestate"},
	{"client"},
	{"registry"},
	{"kinds", "offline", "kubeconfig", "store", "pki", "datadir", "downloads", "embedded"},
	{"atomicfile", "sdnotify", "configfile", "dirwatch", "metrics", "alarm", "control", "footprint", "inflight", "parts", "version"},
	{"pause"},
}

// place gives a package's layer, and the part that it belongs to: its tree, or its own controller.
func place(t *testing.T, path string) (layer int, part string) {
	names := strings.Split(strings.TrimPrefix(path, "mini/internal/"), "/")
	if layer = slices.IndexFunc(layers, func(trees []string) bool { return slices.Contains(trees, names[0]) }); layer < 0 {
		t.Fatalf("%s is in no layer", path)
	}
	if names[0] == "controller" {
		return layer, names[1]
	}
	return layer, names[0]
}

func TestImportsPointDownAndNoLoopCallsAnother(t *testing.T) {
	for importer, imported := range imports(t, ".") {
		for _, path := range imported {
			if !within(importer, "mini/internal") || !within(path, "mini/internal") {
				continue
			}
			from, fromPart := place(t, importer)
			to, toPart := place(t, path)
			// claim and history are no loops: they are how controllers adopt, release and keep revisions.
			if to < from || to == from && fromPart != toPart && toPart != "claim" && toPart != "history" {
				t.Errorf("%s must not import %s", importer, path)
			}
		}
	}
}

func TestTheReportedKubernetesIsTheLinkedOne(t *testing.T) {
	release := strings.TrimSuffix(strings.Replace(version.Kubernetes, "v1.", "v0.", 1), "+mini")
	for file, module := range map[string]string{"go.mod": "k8s.io/api", "internal/cmd/kubectl/go.mod": "k8s.io/kubectl"} {
		if content, err := os.ReadFile(file); err != nil || !strings.Contains(string(content), module+" "+release+"\n") {
			t.Errorf("%s does not require %s %s (%v)", file, module, release, err)
		}
	}
}
