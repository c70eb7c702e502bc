package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAcknowledgedWritesSurviveAKill(t *testing.T) {
	c := startCluster(t, "--disable-agent")
	var acknowledged sync.Map
	for round := range 3 {
		maps := c.api.CoreV1().ConfigMaps(metav1.NamespaceDefault)
		var count atomic.Int32
		var writers sync.WaitGroup
		for range 8 {
			writers.Go(func() {
				for range 1000 {
					created, err := maps.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "c-"}}, metav1.CreateOptions{})
					if err != nil {
						return
					}
					if acknowledged.Store(created.Name, created.ResourceVersion); count.Add(1) == int32(100+37*round) {
						c.Signal(syscall.SIGKILL)
					}
				}
			})
		}
		writers.Wait()
		same(t, count.Load() >= 100, true)
		c.start()
	}
	list, err := c.api.CoreV1().ConfigMaps(metav1.NamespaceDefault).List(t.Context(), metav1.ListOptions{})
	must(t, err)
	versions := map[string]bool{}
	for _, item := range list.Items {
		versions[item.ResourceVersion] = true
		acknowledged.CompareAndDelete(item.Name, item.ResourceVersion)
	}
	same(t, len(versions), len(list.Items))
	for name := range acknowledged.Range {
		t.Errorf("%s was acknowledged, and is gone or changed", name)
	}
}

func TestWorkloadsOutliveTheServer(t *testing.T) {
	c := startCluster(t)
	c.applyExample()
	gate := t.TempDir()
	c.apply(shellPod("job", "echo before; until test -e /gate/open; do sleep 0.1; done; echo during; rm /gate/open; exit 9",
		"restartPolicy: Never, volumes: [{name: gate, hostPath: {path: "+gate+"}}],", "volumeMounts: [{name: gate, mountPath: /gate}],"))
	c.eventuallyShows("before", "logs job")
	containers := c.field("pods -l app=hello", ".items[*].status.containerStatuses[*].containerID")
	before, address := containers(), c.livePods("app=hello")[0].Status.PodIP

	c.Signal(syscall.SIGKILL)
	must(t, os.WriteFile(filepath.Join(gate, "open"), nil, 0o600))
	c.eventually("false", func() string { return fmt.Sprint(holdsName(gate, "open")) })
	page, err := c.Get("http://" + address)
	must(t, err)
	same(t, page, "1.27")

	c.start()
	c.eventually("9", c.containerField("job", "state.terminated.exitCode"))
	same(t, c.kubectl("logs job"), "before\nduring")
	same(t, containers(), before)
	c.kubectl("scale deployment hello --replicas=4")
	c.rollout("hello")
	before = containers()

	same(t, c.Signal(syscall.SIGTERM), 0)
	c.start()
	contains(t, c.kubectl("get events"), "from 3 to 4")
	same(t, c.pages(), "1.27 1.27 1.27 1.27")
	same(t, containers(), before)
}

func TestAnIdleServerWritesNothingWhileItsLeaseAdvances(t *testing.T) {
	c := startCluster(t)
	c.applyExample()
	awaitRenewal := func() {
		renewed := c.field("lease -n kube-node-lease "+c.Name, ".spec.renewTime")
		before := renewed()
		c.eventually("true", func() string { return fmt.Sprint(renewed() > before) })
	}
	files := func() (listing string) {
		must(t, filepath.Walk(c.DataDir, func(path string, info fs.FileInfo, err error) error {
			// The pods' own folders hold nginx's record of the readiness probes.
			if err == nil && info.Name() == "pods" {
				return filepath.SkipDir
			} else if err == nil {
				listing += fmt.Sprintln(path, info.ModTime())
			}
			return err
		}))
		return listing + c.Log()
	}
	awaitRenewal()
	before := files()
	awaitRenewal()
	same(t, files(), before)
}

func TestStrangersSeeOnlyHealthAndVersion(t *testing.T) {
	c := startCluster(t, "--disable-agent")
	stranger := http.Client{Transport: &http.Transport{DialContext: c.Dial, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	for path, want := range map[string]int{"/readyz": 200, "/version": 200, "/api": 401, "/api/v1/secrets": 401} {
		response, err := stranger.Get("https://127.0.0.1:6443" + path)
		must(t, err)
		must(t, response.Body.Close())
		same(t, fmt.Sprint(path, response.StatusCode), fmt.Sprint(path, want))
	}
	for _, secret := range []string{c.Kubeconfig, filepath.Join(c.DataDir, "server/tls/client-ca.key"), filepath.Join(c.DataDir, "server/db/state.db")} {
		info, err := os.Stat(secret)
		must(t, err)
		same(t, info.Mode(), 0o600)
	}
	same(t, c.kubectl("get --raw /livez --server https://"+c.Address+":6443"), "ok")
}

func TestAServerThatCannotStartSaysWhyInOneLine(t *testing.T) {
	c := startCluster(t, "--disable-agent")
	readOnly, other := t.TempDir(), t.TempDir()
	must(t, syscall.Mount("tmpfs", readOnly, "tmpfs", syscall.MS_RDONLY, ""))
	defer func() { must(t, syscall.Unmount(readOnly, 0)) }()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	server := func(flags ...string) *exec.Cmd {
		return c.Command(ctx, binary, append([]string{"server", "--write-kubeconfig", filepath.Join(other, "kubeconfig")}, flags...)...)
	}
	// The user nobody may not be let into the folder of the binary.
	program, err := os.Open(binary)
	must(t, err)
	defer program.Close()
	notRoot := c.Command(ctx, "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "/proc/self/fd/3", "server", "--data-dir", other)
	notRoot.ExtraFiles = []*os.File{program}

	for cmd, want := range map[*exec.Cmd][]string{
		notRoot:                         {"root", "sudo"},
		server("--data-dir", c.DataDir): {"in use", "--data-dir"},
		server("--data-dir", other):     {"6443", "--https-listen-port"},
		server("--data-dir", readOnly):  {"read-only", "--data-dir"},
		server("--data-dir", other, "--node-name", "not_valid"): {"not_valid", "--node-name"},
		server("--data-dir", other, "--node-taint", "a=b"):      {"NoSchedule"},
	} {
		output, _ := cmd.CombinedOutput()
		contains(t, string(output), want...)
		same(t, [2]int{cmd.ProcessState.ExitCode(), strings.Count(string(output), "\n")}, [2]int{1, 1})
	}
}

func TestTheDemo(t *testing.T) {
	c := newCluster(t)
	dir := filepath.Join(filepath.Dir(c.DataDir), "demo")
	demo := func(verb string) string {
		cmd := c.Command(t.Context(), filepath.Join(repository, "scripts", "demo"), verb)
		cmd.Env = append(os.Environ(), "MINI_DEMO_DIR="+dir)
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		return string(output)
	}
	shown := demo("start")
	same(t, [2]int{strings.Count(shown, "Hello from version 1"), strings.Count(shown, "Hello from version 2")}, [2]int{3, 3})
	contains(t, shown, "make demo-stop")
	demo("stop")
	_, err := os.Stat(dir)
	same(t, os.IsNotExist(err), true)
}
