package node

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"
	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"mini/internal/client"
	"mini/internal/network/hostaddr"
	"mini/internal/network/podnet"
	"mini/internal/node/keeper"
	"mini/internal/node/lifecycle"
	"mini/internal/offline"
	"mini/internal/pause"
	"mini/internal/reconcile"
	"mini/internal/testenv/cluster"
	"mini/internal/testenv/sandbox"
	"mini/internal/testenv/testimage"
)

func TestMain(m *testing.M) {
	keeper.Dispatch()
	sandbox.Main(m)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// link is the agent's way to the real API. It counts writes, and can be cut.
type link struct {
	client.Interface
	cut atomic.Bool
	// hung makes reads wait, as they do on a connection that is dead and not yet known to be.
	hung   atomic.Bool
	writes sync.Map // resource/name to *atomic.Int32
}

var errCut = apierrors.NewServiceUnavailable("the link is cut")

func (l *link) Get(ctx context.Context, t client.Target, namespace, name string) (client.Object, error) {
	for l.hung.Load() {
		if !pause.For(ctx, 10*time.Millisecond) {
			return nil, ctx.Err()
		}
	}
	if l.cut.Load() {
		return nil, errCut
	}
	return l.Interface.Get(ctx, t, namespace, name)
}

func (l *link) Update(ctx context.Context, t client.Target, part string, obj client.Object) (client.Object, error) {
	if l.cut.Load() {
		return nil, errCut
	}
	l.count(t.Resource + "/" + obj.GetName()).Add(1)
	return l.Interface.Update(ctx, t, part, obj)
}

func (l *link) count(key string) *atomic.Int32 {
	counter, _ := l.writes.LoadOrStore(key, new(atomic.Int32))
	return counter.(*atomic.Int32)
}

// site is a node with its API.
type site struct {
	api    *cluster.Cluster
	link   *link
	config Config
	agent  *Agent
	stop   func()
}

// rig is a site as one test or subtest sees it.
type rig struct {
	*site
	t testing.TB
}

func newRig(t testing.TB) rig {
	dir := t.TempDir()
	r := rig{t: t, site: &site{api: cluster.New(t)}}
	r.link = &link{Interface: r.api}
	r.config = Config{Name: "edge", Address: hostaddr.Source{Fixed: netip.MustParseAddr("127.0.0.1")}, DataDir: dir, RunDir: filepath.Join("/run", dir),
		PodLogsDir:  filepath.Join(dir, "log", "pods"),
		ServiceCIDR: netip.MustParsePrefix("10.43.0.0/16"), ClusterDNS: netip.MustParseAddr("10.43.0.10"),
		ClusterCIDR: netip.MustParsePrefix("10.42.0.0/16"), Labels: map[string]string{"site": "a"}, Client: r.link, Log: r.api.Log}
	r.config.Copies = must(offline.Open(offline.Config{Dir: filepath.Join(dir, "offline"), Away: r.link.cut.Load, Fault: func(err error) { t.Error(err) }}))
	t.Cleanup(r.config.Copies.Close)
	images := filepath.Join(dir, "agent", "images")
	check(t, os.MkdirAll(images, 0o700))
	check(t, os.WriteFile(filepath.Join(images, "a-broken.tar"), []byte("not an archive"), 0o600))
	check(t, testimage.Save(filepath.Join(images, "busybox.tar"), "busybox:1", must(testimage.Busybox())))
	r.start()
	t.Cleanup(r.deleteAllAndVerify)

	nodes := client.Nodes(r.api)
	r.eventually("the Node registers", func() bool { _, err := nodes.Get(t.Context(), "", "edge"); return err == nil })
	must(nodes.Modify(t.Context(), &metav1.ObjectMeta{Name: "edge"}, "", func(n *corev1.Node) { n.Spec.PodCIDR = "10.42.0.0/24" }))
	return r
}

func (r rig) start() {
	r.agent = must(New(r.config))
	ctx, cancel := context.WithCancel(context.Background())
	supervisor := reconcile.NewSupervisor(r.config.Log)
	r.agent.Start(ctx, supervisor)
	r.stop = func() { cancel(); supervisor.Wait(); r.agent.Close() }
}

// deleteAllAndVerify ends every test by showing that deleted pods leave nothing.
func (r rig) deleteAllAndVerify() {
	defer func() { r.stop() }()
	pods := client.Pods(r.api)
	for _, pod := range must(pods.List(context.Background(), client.Selector{})) {
		check(r.t, client.IgnoreNotFound(pods.Delete(context.Background(), pod.Namespace, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(1))})))
	}
	r.eventually("every pod is gone", func() bool {
		return len(must(pods.List(context.Background(), client.Selector{}))) == 0 && len(r.agent.uids()) == 0
	})
	// A quick test can be over before that.
	r.eventually("the network is up", func() bool { return r.agent.network.Load() != nil })
	left := r.agent.runtime.Pods()
	for _, dir := range []string{r.config.DataDir, r.config.RunDir} {
		for _, mount := range must(mountinfo.GetMounts(mountinfo.PrefixFilter(dir))) {
			left = append(left, mount.Mountpoint)
		}
	}
	for _, link := range must(netlink.LinkList()) {
		if strings.HasPrefix(link.Attrs().Name, podnet.LinkPrefix) {
			left = append(left, link.Attrs().Name)
		}
	}
	left = append(left, must(filepath.Glob(r.config.RunDir+"/*/*-*"))...)
	left = append(left, must(filepath.Glob(r.config.RunDir+"/containers/*"))...)
	left = append(left, must(filepath.Glob(r.config.DataDir+"/log/*/*"))...)
	if addresses := r.agent.network.Load().Attachments(); len(left)+len(addresses) > 0 {
		r.t.Errorf("left behind: %v %v", left, addresses)
	}
}

func (r rig) eventually(what string, done func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(40 * time.Second); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("timed out until %s", what)
		}
	}
}

// create takes a pod's spec as YAML. A container's single argument is a script for busybox.
func (r rig) create(name, spec string) *corev1.Pod {
	r.t.Helper()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Spec: corev1.PodSpec{NodeName: "edge"}}
	check(r.t, yaml.UnmarshalStrict([]byte(strings.ReplaceAll(spec, "\t", "")), &pod.Spec))
	for c := range lifecycle.Containers(pod) {
		if c.Name == "" {
			c.Name = "main"
		}
		if c.Image == "" {
			c.Image = "busybox:1"
		}
		if c.Command == nil {
			c.Command = []string{"sh", "-c"}
		}
		if c.Args == nil {
			c.Args = []string{serve}
		}
	}
	created, err := client.Pods(r.api).Create(context.Background(), pod)
	check(r.t, err)
	return created
}

// serve runs until it is asked to stop.
const serve = "trap exit TERM; sleep 3600 & wait"

func (r rig) pod(name string) *corev1.Pod {
	pod, _ := client.Pods(r.api).Get(context.Background(), "default", name)
	return pod
}

func (r rig) edit(name, part string, change func(*corev1.Pod)) {
	r.t.Helper()
	_, err := client.Pods(r.api).Modify(context.Background(), r.pod(name), part, change)
	check(r.t, err)
}

func (r rig) delete(name string, grace int64) {
	r.t.Helper()
	check(r.t, client.Pods(r.api).Delete(context.Background(), "default", name, metav1.DeleteOptions{GracePeriodSeconds: &grace}))
}

// summary reads like "Running Ready main=running/1(Error:7)": a state, restarts and the last end.
func summary(pod *corev1.Pod) string {
	if pod == nil {
		return "gone"
	}
	text := strings.TrimSpace(string(pod.Status.Phase) + " " + pod.Status.Reason)
	if ready := lifecycle.Condition(&pod.Status, corev1.PodReady); ready != nil && ready.Status == corev1.ConditionTrue {
		text += " Ready"
	}
	for _, c := range lifecycle.Statuses(&pod.Status) {
		state := "running"
		if c.State.Waiting != nil {
			state = c.State.Waiting.Reason
		} else if end := c.State.Terminated; end != nil {
			state = fmt.Sprint(end.Reason, ":", end.ExitCode)
		}
		text += fmt.Sprintf(" %s=%s/%d", c.Name, state, c.RestartCount)
		if last := c.LastTerminationState.Terminated; last != nil {
			text += fmt.Sprintf("(%s:%d)", last.Reason, last.ExitCode)
		}
	}
	return text
}

func (r rig) await(name, want string) *corev1.Pod {
	r.t.Helper()
	for deadline := time.Now().Add(40 * time.Second); ; time.Sleep(2 * time.Millisecond) {
		pod := r.pod(name)
		if summary(pod) == want {
			return pod
		}
		if time.Now().After(deadline) {
			r.t.Fatalf("%s is %q, want %q\n%s", name, summary(pod), want, r.events(name))
		}
	}
}

func (r rig) events(name string) (text string) {
	for _, e := range must(client.Events(r.api).List(context.Background(), client.Selector{})) {
		if e.InvolvedObject.Name == name {
			text += e.Reason + ": " + e.Message + "\n"
		}
	}
	return text
}

func (r rig) awaitEvent(name, want string) {
	r.t.Helper()
	r.eventually(name+" has the event "+want, func() bool { return strings.Contains(r.events(name), want) })
}

// log gives the words of a log, or the error.
func (r rig) log(name string, options corev1.PodLogOptions) string {
	stream, err := r.agent.Logs(context.Background(), r.pod(name), &options)
	if err != nil {
		return err.Error()
	}
	defer stream.Close()
	return strings.Join(strings.Fields(string(must(io.ReadAll(stream)))), " ")
}

func (r rig) awaitLog(name, want string) {
	r.t.Helper()
	r.eventually(name+" logs "+want, func() bool { return r.log(name, corev1.PodLogOptions{}) == want })
}

func (r rig) same(got, want any) {
	r.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		r.t.Errorf("got %v, want %v", got, want)
	}
}

// together runs scenarios at once on one node, because they mostly wait.
func together(t *testing.T, scenarios map[string]func(r rig, name string)) {
	shared := newRig(t).site
	var all sync.WaitGroup
	for name, scenario := range scenarios {
		all.Go(func() { t.Run(name, func(t *testing.T) { scenario(rig{site: shared, t: t}, name) }) })
	}
	all.Wait()
}
