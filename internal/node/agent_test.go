package node

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sirupsen/logrus"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/client"
	"mini/internal/network/podnet"
	"mini/internal/node/keeper"
	"mini/internal/node/volume"
	"mini/internal/testenv/testimage"
)

func (r rig) awaitNodeReady() *corev1.Node {
	var node *corev1.Node
	r.eventually("the Node is ready and lists its image", func() bool {
		node = must(client.Nodes(r.api).Get(r.t.Context(), "", "edge"))
		last := node.Status.Conditions[len(node.Status.Conditions)-1]
		return last.Type == corev1.NodeReady && last.Status == corev1.ConditionTrue && len(node.Status.Images) == 1
	})
	return node
}

func TestNodeRegistersAndAnswersBack(t *testing.T) {
	r := newRig(t)
	node := r.awaitNodeReady()
	r.same(fmt.Sprint(node.Labels["site"], node.Labels[corev1.LabelHostname], node.Status.Allocatable.Pods()), "aedge110")
	r.eventually("the Lease is held", func() bool {
		lease, err := client.Leases(r.api).Get(t.Context(), corev1.NamespaceNodeLease, "edge")
		return err == nil && lease.OwnerReferences[0].UID == node.UID && *lease.Spec.HolderIdentity == "edge"
	})
	must(client.Nodes(r.api).Modify(t.Context(), node, "status", func(n *corev1.Node) { n.Status.Conditions[3].Status = corev1.ConditionUnknown }))
	r.awaitNodeReady()
}

// gate is a container that waits for a file of the test's.
func gate(dir, script string) string {
	return `volumes: [{name: work, hostPath: {path: "` + dir + `"}}], containers: [{` + shared + `,
		args: ["echo before; until rm /work/open 2>/dev/null; do sleep 0.05; done; ` + script + `"]}]`
}

func TestARestartOfTheAgentDisturbsNothing(t *testing.T) {
	r, dir := newRig(t), t.TempDir()
	r.create("steady", `{initContainers: [{name: a, args: ["true"]}], containers: [{readinessProbe: {exec: {command: ["true"]}, timeoutSeconds: 30}}]}`)
	r.create("job", `{restartPolicy: Never, `+gate(dir, "echo after; exit 9")+`}`)
	orphan := r.create("orphan", `{containers: [{}]}`)
	steady := r.await("steady", "Running Ready a=Completed:0/0 main=running/0")
	r.await("job", "Running Ready main=running/0")
	r.await("orphan", "Running Ready main=running/0")
	node := r.awaitNodeReady()

	r.stop()
	r.delete("orphan", 0)
	check(t, os.WriteFile(dir+"/open", nil, 0o600))
	r.eventually("the job ends", func() bool {
		return len(must(filepath.Glob(r.agent.runtime.PodDir(string(r.pod("job").UID))+"/containers/main/0/exit.json"))) == 1
	})
	writes := r.link.count("pods/steady").Load()
	r.start()
	r.await("job", "Failed main=Error:9/0")
	r.same(r.log("job", corev1.PodLogOptions{}), "before after")
	r.eventually("the orphan is removed and the rest adopted", func() bool {
		_, err := os.Stat(r.agent.runtime.PodDir(string(orphan.UID)))
		_, report := r.agent.latest(steady.UID)
		return err != nil && report.status != nil
	})
	check(t, r.agent.writeStatus(t.Context(), steady.UID))
	check(t, r.agent.syncNode(t.Context()))
	r.same(r.link.count("pods/steady").Load(), writes)
	r.same(r.awaitNodeReady().ResourceVersion, node.ResourceVersion)
}

func TestContainersRestartWhileTheAPIIsOutOfReach(t *testing.T) {
	r, dir := newRig(t), t.TempDir()
	named := metav1.ObjectMeta{Namespace: "default", Name: "app"}
	must(client.Secrets(r.api).Create(t.Context(), &corev1.Secret{ObjectMeta: named, StringData: map[string]string{"A": "be"}}))
	must(client.ConfigMaps(r.api).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: named, Data: map[string]string{"B": "fore"}}))
	withVariables := strings.NewReplacer("before", "$A$B", "args:", "envFrom: [{secretRef: {name: app}}, {configMapRef: {name: app}}], args:")
	r.create("app", `{`+withVariables.Replace(gate(dir, "exit 1"))+`}`)
	r.await("app", "Running Ready main=running/0")
	r.link.cut.Store(true)
	check(t, os.WriteFile(dir+"/open", nil, 0o600))
	r.eventually("there is a previous run", func() bool { return r.log("app", corev1.PodLogOptions{Previous: true}) == "before" })
	r.eventually("it runs again", func() bool {
		_, report := r.agent.latest(r.pod("app").UID)
		return report.status.ContainerStatuses[0].State.Running != nil
	})
	r.awaitLog("app", "before")
	r.same(summary(r.pod("app")), "Running Ready main=running/0")
	r.link.cut.Store(false)
	r.await("app", "Running Ready main=running/1(Error:1)")
}

// reboot takes away what a power cut does: processes, links and the run directory.
func (r rig) reboot() {
	conn := must(keeper.Connect(keeper.Options{RunDir: r.config.RunDir}))
	defer conn.Close()
	r.stop()
	check(r.t, syscall.Kill(conn.PID, syscall.SIGKILL))
	r.eventually("the keeper is dead", func() bool { return unix.Kill(conn.PID, 0) != nil })
	for _, task := range conn.Tasks {
		check(r.t, task.Process.Signal(syscall.SIGKILL))
		r.eventually("the container is dead", func() bool { return unix.Kill(task.Process.PID, 0) != nil })
	}
	for _, address := range r.agent.network.Load().Attachments() {
		check(r.t, netlink.LinkDel(must(netlink.LinkByName(podnet.LinkName(address)))))
	}
	check(r.t, volume.RemoveTree(r.config.RunDir))
}

func TestPodsComeBackAfterAReboot(t *testing.T) {
	r := newRig(t)
	r.create("web", `{initContainers: [{name: a, args: ["true"]}], containers: [{args: ["exec httpd -f -p 80"], readinessProbe: {tcpSocket: {port: 80}}}]}`)
	r.create("torn", `{containers: [{}]}`)
	r.create("done", `{restartPolicy: OnFailure, containers: [{args: ["echo once"]}]}`)
	r.create("once", `{restartPolicy: Never, containers: [{}]}`)
	web := r.await("web", "Running Ready a=Completed:0/0 main=running/0")
	torn := r.await("torn", "Running Ready main=running/0")
	done := r.await("done", "Succeeded main=Completed:0/0")
	r.await("once", "Running Ready main=running/0")

	r.reboot()
	check(t, os.RemoveAll(r.agent.runtime.PodDir(string(torn.UID)))) // it had not reached the disk
	r.start()
	r.same(r.await("web", "Running Ready a=Completed:0/1(Completed:0) main=running/1(Unknown:255)").Status.PodIP, web.Status.PodIP)
	check(t, must(net.Dial("tcp", web.Status.PodIP+":80")).Close())
	r.await("torn", "Running Ready main=running/1(Unknown:255)")
	r.await("once", "Failed main=Unknown:255/0")
	r.same(r.pod("done").ResourceVersion, done.ResourceVersion)
	r.same(r.log("done", corev1.PodLogOptions{}), "once")
}

func TestNewPodsLeaveOldOnesTheirAddressesThoughTheRecordIsLost(t *testing.T) {
	r := newRig(t)
	addresses := map[string]string{}
	for _, name := range []string{"old-1", "old-2", "old-3"} {
		r.create(name, `{containers: [{}]}`)
		addresses[name] = r.await(name, "Running Ready main=running/0").Status.PodIP
	}
	r.reboot()
	check(t, os.Truncate(filepath.Join(r.agent.dir("network"), "addresses.json"), 0))
	for i := range 6 {
		r.create(fmt.Sprint("new-", i), `{containers: [{}]}`)
	}
	r.start()
	for name, address := range addresses {
		r.same(r.await(name, "Running Ready main=running/1(Unknown:255)").Status.PodIP, address)
	}
}

func TestAPanicInAWorkerIsContained(t *testing.T) {
	r := newRig(t)
	w := r.agent.worker(r.create("app", `{containers: [{}]}`).UID)
	r.await("app", "Running Ready main=running/0")
	// The cluster's log fails a test that panics, so this agent gets a plain one.
	r.stop()
	r.config.Log = logrus.New()
	r.start()
	w = r.agent.worker(w.uid)
	reached := make(chan struct{})
	w.post(t.Context(), func() { close(reached); panic("planted") })
	<-reached
	r.delete("app", 1)
	r.await("app", "gone")
}

func BenchmarkCreateToReady(b *testing.B) {
	r := newRig(b)
	r.awaitNodeReady()
	pods := 0
	for b.Loop() {
		pods++
		r.create("app", `{containers: [{}]}`)
		r.await("app", "Running Ready main=running/0")
		b.StopTimer()
		r.delete("app", 1)
		r.await("app", "gone")
		b.StartTimer()
	}
	b.ReportMetric(float64(r.link.count("pods/app").Load())/float64(pods), "status-writes/pod")
}

func TestLeavingNeedsNoAPI(t *testing.T) {
	r := newRig(t)
	r.create("app", `{containers: [{}]}`)
	r.await("app", "Running Ready main=running/0")
	r.stop()
	offline := r.config
	offline.Client = nil
	agent := must(New(offline))
	r.same(len(agent.runtime.Pods()), 1)
	check(t, agent.Leave(t.Context()))
	r.same(len(agent.runtime.Pods()), 0)
	agent.Close()
	r.delete("app", 0)
	r.start()
	r.awaitNodeReady()
	r.eventually("the address is free", func() bool {
		network := r.agent.network.Load()
		return network != nil && len(network.Attachments()) == 0
	})
}

func TestArchivesAreImportedBeforeTheLoopsStart(t *testing.T) {
	r := newRig(t)
	r.stop()
	defer r.start()
	check(t, testimage.Save(filepath.Join(r.config.DataDir, "agent", "images", "early.tar"), "early:1", must(testimage.Busybox())))
	early := must(New(r.config))
	defer early.Close()
	r.eventually("the image is there", func() bool { _, err := early.images.Lookup("early:1"); return err == nil })
}
