package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
)

func TestARollingUpdateBehindAServiceDropsNoRequest(t *testing.T) {
	c := startCluster(t)
	agent := c.addAgent()
	// A well-behaved server goes on answering for a moment after it is told to leave.
	c.applyExample()
	c.kubectl("patch deployment hello -p", `{"spec":{"template":{"spec":{"containers":[{"name":"web","lifecycle":{"preStop":{"sleep":{"seconds":5}}}}]}}}}`)
	c.rollout("hello")
	c.kubectl("expose deployment hello --port=80 --target-port=http")
	c.eventually("true true true", c.field("endpointslices -l kubernetes.io/service-name=hello", ".items[*].endpoints[*].conditions.serving"))
	url := "http://" + c.field("service hello", ".spec.clusterIP")()
	c.eventually("1.27", func() string { page, _ := agent.Get(url); return page })

	c.kubectl("set image deployment/hello web=nginx:1.28")
	status := c.kubectlCommand(t.Context(), "rollout status deployment/hello --timeout=100s")
	done := make(chan error, 1)
	go func() { done <- status.Run() }()
	for len(done) == 0 {
		_, err := agent.Get(url)
		must(t, err)
	}
	must(t, <-done)
	c.eventually("1.28", func() string { page, _ := agent.Get(url); return page })
}

func TestNamesAndTheAPIFromInsideAPod(t *testing.T) {
	c := startCluster(t)
	agent := c.addAgent()
	c.kubectl("create serviceaccount reader")
	c.kubectl("create rolebinding reader --clusterrole=view --serviceaccount=default:reader")
	c.kubectl("create secret generic mine --from-literal=key=value")
	c.apply(shellPod("app", webScript, on(agent)+"serviceAccountName: reader, hostname: first, subdomain: set,", "envFrom: [{secretRef: {name: mine}}],") + `---
{apiVersion: v1, kind: Service, metadata: {name: set}, spec: {clusterIP: None, selector: {pod: app}, ports: [{name: http, port: 8080}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: alias}, spec: {type: ExternalName, externalName: set.default.svc.cluster.local}}`)
	for _, name := range []string{"set", "first.set", "set.default.svc.cluster.local", "alias"} {
		c.eventually("first", c.shell("app", "timeout 3 wget -qO- http://"+name+":8080"))
	}
	same(t, c.shell("app", "echo $key $KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT")(), "value 10.43.0.1:443")

	// The agent's host stands in for a client in the pod, with the pod's files.
	file := func(name string) string {
		return c.shell("app", "cat /var/run/secrets/kubernetes.io/serviceaccount/"+name)()
	}
	roots, token := x509.NewCertPool(), file("token")
	same(t, roots.AppendCertsFromPEM([]byte(file("ca.crt"))), true)
	inCluster := http.Client{Transport: &http.Transport{DialContext: agent.Dial, TLSClientConfig: &tls.Config{RootCAs: roots}}}
	list := func(resource string) func() string {
		return func() string {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://10.43.0.1/api/v1/namespaces/default/"+resource, nil)
			must(t, err)
			request.Header.Set("Authorization", "Bearer "+token)
			response, err := inCluster.Do(request)
			if err != nil {
				return err.Error()
			}
			defer response.Body.Close()
			return fmt.Sprint(response.StatusCode)
		}
	}
	same(t, file("namespace"), "default")
	c.eventually("200", list("pods"))
	same(t, list("secrets")(), "403")
	same(t, c.kubectl("auth can-i list pods --as=system:serviceaccount:default:reader"), "yes")
	contains(t, c.kubectl("auth whoami"), "system:admin")
	c.kubectl("delete pod app")
	same(t, list("pods")(), "401")
}

func TestAServerWithLoopbackAloneWorksAndPicksUpALink(t *testing.T) {
	c := newCluster(t)
	c.run(c.Mini, "ip address flush dev eth0; ip link set eth0 down")
	c.start()
	c.apply(shellPod("web", webScript, on(c.Mini), ""))
	c.kubectl("expose pod web --name=site --port=80 --target-port=8080")
	c.eventually("web", c.shell("web", "timeout 3 wget -qO- http://site"))
	reachesAPI := c.shell("web", "timeout 3 wget -O- http://kubernetes:443 2>&1 | grep -o '400 Bad Request'")
	c.eventually("400 Bad Request", reachesAPI)

	c.run(c.Mini, "ip link set eth0 up; ip address add "+c.Address+"/24 dev eth0")
	c.eventually(c.Address, c.field("node "+c.Name, `.status.addresses[?(@.type=="InternalIP")].address`))
	c.eventually(c.Address, c.field("endpoints kubernetes", ".subsets[*].addresses[*].ip"))
	c.apply(shellPod("client", "exec sleep 600", on(c.addAgent()), ""))
	c.eventually("web", c.shell("client", "timeout 3 wget -qO- http://site"))
	c.eventually("400 Bad Request", reachesAPI)
}

func TestARangeThatIsInUseIsRefusedBeforeAnythingChanges(t *testing.T) {
	c := newCluster(t)
	c.run(c.Mini, "ip address add 10.42.0.50/24 dev eth0")
	launch(t, c.Mini)
	contains(t, ends(t, c.Mini), "10.42.0.50/24", "eth0", "--cluster-cidr")
	c.run(c.Mini, `test -z "$(nft list ruleset)"; test "$(ip route | wc -l)" = 2`)

	c.Args = append(c.Args, "--cluster-cidr=10.52.0.0/16")
	c.start()
	c.applyExample()
	same(t, strings.HasPrefix(c.livePods("app=hello")[0].Status.PodIP, "10.52.0."), true)
	c.Signal(syscall.SIGTERM)
	c.Args = append(c.Args, "--cluster-cidr=10.62.0.0/16")
	launch(t, c.Mini)
	contains(t, ends(t, c.Mini), "10.52.0.0/24", "--cluster-cidr")
}
