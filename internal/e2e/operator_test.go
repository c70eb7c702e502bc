package e2e

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"mini/internal/testenv/site"
	"mini/internal/testenv/testimage"
)

// tryHelm works on the namespace "greeter".
func (c *cluster) tryHelm(line string) (string, error) {
	ctx, cancel := context.WithTimeout(c.t.Context(), 2*patience)
	defer cancel()
	cmd := c.Command(ctx, "helm", append(strings.Fields(line), "--namespace", "greeter")...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+c.Kubeconfig, "HOME="+filepath.Dir(c.DataDir))
	output, err := cmd.CombinedOutput()
	return string(output), err
}

// ownCancellation is what Helm logs if it ends one of its watches while an event arrives.
var ownCancellation = regexp.MustCompile(`.*watch ended with error.*context canceled.*`)

func (c *cluster) helm(line string) string {
	c.t.Helper()
	output, err := c.tryHelm(line)
	if err != nil || strings.Contains(ownCancellation.ReplaceAllString(output, ""), "Warning") {
		c.t.Fatalf("helm %s: %v: %s", line, err, output)
	}
	return output
}

func addOperatorImage(t *testing.T, nodes ...*site.Mini) {
	program, err := os.ReadFile(filepath.Join(repository, "bin", "parts", "operator"))
	must(t, err)
	image, err := testimage.New(v1.Config{Entrypoint: []string{"/operator"}}, []testimage.Entry{testimage.File("operator", 0o755, string(program))})
	must(t, err)
	archive := filepath.Join(archives, "..", "operator.tar")
	must(t, testimage.Save(archive, "operator:local", image))
	for _, node := range nodes {
		must(t, os.Link(archive, filepath.Join(node.ImageDir(), "operator.tar")))
	}
}

func TestHelmRunsAnOperatorThroughItsLife(t *testing.T) {
	c := startCluster(t)
	agent := c.addAgent()
	addOperatorImage(t, c.Mini, agent)
	c.eventuallyShows("operator:local", "get node "+agent.Name+" -o jsonpath={.status.images}")
	c.eventuallyShows("operator:local", "get node "+c.Name+" -o jsonpath={.status.images}")
	const chart, migration = " greeter testdata/greeter ", "-n greeter logs job/migrate"
	c.helm("install" + chart + "--create-namespace --wait")
	same(t, c.kubectl(migration), "calm")
	same(t, c.kubectl("-n greeter get deployment/greeter pdb/greeter -o jsonpath={..readyReplicas}{..minAvailable}"), "21")
	contains(t, c.helm("test greeter --logs"), "reached")

	theOperatorWorks(c)
	itsAPIIsAggregated(c)

	c.Signal(syscall.SIGKILL)
	c.start()
	c.eventually("again", func() string {
		// The webhook may be on the agent, which is yet to come back.
		_, _ = c.try("", "patch greeting first --type=merge -p", `{"spec": {"text": "again"}}`)
		return c.field("configmap first", ".data.text")()
	})

	c.helm("upgrade" + chart + "--set mood=merry --wait")
	same(t, c.kubectl(migration), "merry")
	if output, err := c.tryHelm("upgrade" + chart + "--set mood=broken --wait"); err == nil {
		t.Errorf("an upgrade whose hook fails succeeds: %s", output)
	}
	c.helm("rollback greeter 1 --wait")
	same(t, c.kubectl("-n greeter get deployment greeter -o jsonpath={.spec.template.metadata.labels.mood}"), "calm")
	contains(t, c.helm("history greeter"), "Rollback to 1")

	// The budget keeps one operator up, and another leader takes over.
	c.kubectl("drain " + agent.Name + " --force --timeout=100s")
	c.eventually("deleted", func() string {
		_, _ = c.try("", "delete greeting first --timeout=5s")
		return either(c.kubectl("get greetings -o name") == "", "deleted", "there")
	})
	c.eventually("configmap/farewell-first\nconfigmap/kube-root-ca.crt", func() string { return c.kubectl("get configmaps -o name") })

	c.helm("uninstall greeter --wait")
	same(t, c.kubectl("get mutatingwebhookconfigurations,deployments,services,secrets -n greeter -o name"), "")
	c.eventually("", func() string { return c.kubectl("api-resources --api-group=guests.example.com -o name") })
	c.kubectl("delete crd/greetings.example.com namespace/greeter")
}

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

func theOperatorWorks(c *cluster) {
	const greeting = "{apiVersion: example.com/v1, kind: Greeting, metadata: {name: first}, spec: {}}"
	contains(c.t, c.refused(strings.Replace(greeting, "spec: {", "spec: {text: go away", 1), "apply -f -"), `"greetings.example.com" denied the request: that is no greeting`)
	c.apply(greeting)
	c.kubectl("wait greeting/first --for=jsonpath={.status.observedGeneration}=1 --timeout=100s")
	same(c.t, c.field("configmap first", ".data")(), `{"from":"system:admin","text":"hello"}`)
	contains(c.t, c.field("-n greeter lease greeter", ".spec.holderIdentity")(), c.field("greeting first", ".status.by")()+"_")
	c.kubectl("delete configmap first")
	c.eventually("hello", c.field("configmap first", ".data.text"))
	c.eventuallyShows("The card is created", "events --for greeting/first")
}

func itsAPIIsAggregated(c *cluster) {
	c.kubectl("wait apiservice/v1.guests.example.com --for=condition=Available --timeout=100s")
	c.eventuallyShows("guests.guests.example.com", "api-resources -o name")
	same(c.t, c.kubectl("get guests -o name"), "guest.guests.example.com/system:admin")
	contains(c.t, c.refused("", "get guests --as ann"), `User "ann" cannot list resource "guests"`)
	c.kubectl("create clusterrole guests --verb=list --resource=guests")
	c.kubectl("create clusterrolebinding guests --clusterrole=guests --user=ann")
	same(c.t, c.kubectl("get guests --as ann -o name"), "guest.guests.example.com/ann")
	contains(c.t, c.kubectl("get apiservice v1.apps v1.example.com"), "Local")
}
