package main

import (
	"bufio"
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"mini/internal/client"
	"mini/internal/client/remote"
	"mini/internal/join"
	"mini/internal/podstate"
	"mini/internal/reconcile"
	"mini/internal/tunnel"
	"mini/internal/version"
	"mini/internal/volumestate"
)

// simulatedNode is an agent without containers, network rules or files. Its joining, link, client,
// queues, Events and pod statuses are the agent's own code. checkLikeness holds the rest to the real one.
type simulatedNode struct {
	fleet         *fleet
	name, address string
	link          *tunnel.Link
	api           *remote.Client
	events        chan func(*client.Recorder)

	// These are what it has come to know.
	node                                   atomic.Pointer[corev1.Node]
	nodes, services, endpoints, connection atomic.Int64

	mu   sync.Mutex
	pods map[types.UID]*simulatedPod
	// lastIP is the address that the latest pod was given.
	lastIP netip.Addr
}

// heartbeat is the agent's renewInterval.
const heartbeat = 10 * time.Second

func (f *fleet) join(ctx context.Context, number int) (*simulatedNode, error) {
	n := &simulatedNode{
		fleet: f, name: fmt.Sprintf("node-%04d", number), address: fmt.Sprintf("172.16.%d.%d", number/250, 1+number%250),
		pods: map[types.UID]*simulatedPod{}, events: make(chan func(*client.Recorder), 512),
	}
	member, err := join.Open(filepath.Join(f.dir, n.name), n.name, loopbackAPI, f.log)
	if err == nil {
		err = member.Enrol(ctx, &f.token, nil)
	}
	if err != nil {
		return nil, err
	}
	n.link = &tunnel.Link{Address: loopbackAPI, Dial: member.Dial, Log: f.log, Greet: func(ctx context.Context, server http.RoundTripper) error {
		n.connection.Add(1)
		return member.Greet(ctx, server)
	}}
	n.api = f.api.Sibling(n.link, f.unmarshal)
	go func() {
		recorder := client.NewRecorder(n.api, "kubelet", n.name)
		for record := range n.events {
			record(recorder)
		}
	}()
	go n.link.Run(ctx, http.NotFoundHandler())
	go n.followImages(ctx)
	f.loops.Go(ctx, n.name, func() reconcile.Runner {
		return &reconcile.Loop[string]{Workers: 2, Sources: n.sources(), Reconcile: n.keepAlive()}
	})
	f.loops.Go(ctx, n.name+" pods", n.podLoop)
	return n, nil
}

// sources are the subscriptions that an agent always has, but for that to its pods.
func (n *simulatedNode) sources() []reconcile.Source[string] {
	all := client.Selector{}
	held := func(r client.Resource[client.Object], s client.Selector) reconcile.Source[string] {
		return reconcile.Watch(r, s, func(context.Context, client.Object, client.Object, func(string)) {})
	}
	return []reconcile.Source[string]{
		reconcile.Watch(client.Nodes(n.api), named("", n.name), func(_ context.Context, old, node *corev1.Node, add func(string)) {
			if n.node.Store(node); old == nil {
				add("lease")
			}
			add("node")
		}),
		reconcile.Watch(client.Nodes(n.api), all, func(_ context.Context, old, node *corev1.Node, _ func(string)) {
			n.nodes.Add(routable(node) - routable(old))
		}),
		reconcile.Watch(client.EndpointSlices(n.api), all, func(_ context.Context, old, slice *discoveryv1.EndpointSlice, _ func(string)) {
			n.endpoints.Add(endpointsIn(slice) - endpointsIn(old))
		}),
		reconcile.Watch(client.Services(n.api).Metadata(), all, func(_ context.Context, old, _ client.Object, _ func(string)) {
			if old == nil {
				n.services.Add(1)
			}
		}),
		held(client.NetworkPolicies(n.api).Metadata(), all),
		held(client.Ingresses(n.api).Metadata(), all),
		held(client.IngressClasses(n.api).Metadata(), all),
		held(client.Volumes(n.api).Metadata(), volumestate.HeldBy(n.name)),
	}
}

func named(namespace, name string) client.Selector {
	return client.Selector{Namespace: namespace, Fields: fields.OneTermEqualSelector("metadata.name", name)}
}

func routable(node *corev1.Node) int64 {
	if node == nil || node.Spec.PodCIDR == "" || len(node.Status.Addresses) == 0 {
		return 0
	}
	return 1
}

func endpointsIn(slice *discoveryv1.EndpointSlice) int64 {
	if slice == nil || slice.Namespace == metav1.NamespaceDefault {
		return 0
	}
	return int64(len(slice.Endpoints))
}

func (n *simulatedNode) followImages(ctx context.Context) {
	for request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+loopbackAPI+"/mini/v1/images/changes", nil); ctx.Err() == nil; time.Sleep(time.Second) {
		if response, err := n.link.RoundTrip(request); err == nil {
			for lines := bufio.NewScanner(response.Body); lines.Scan(); {
			}
			_ = response.Body.Close()
		}
	}
}

func (n *simulatedNode) keepAlive() func(context.Context, string) (time.Duration, error) {
	var lease *coordinationv1.Lease
	return func(ctx context.Context, task string) (_ time.Duration, err error) {
		if task == "node" {
			return 0, n.reportNode(ctx)
		}
		lease, err = n.renew(ctx, lease)
		return heartbeat, err
	}
}

func (n *simulatedNode) renew(ctx context.Context, last *coordinationv1.Lease) (*coordinationv1.Lease, error) {
	leases, node := client.Leases(n.api), n.node.Load()
	hold := func(lease *coordinationv1.Lease) {
		lease.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}
		lease.Spec = coordinationv1.LeaseSpec{HolderIdentity: &n.name, LeaseDurationSeconds: new(int32(40)), RenewTime: new(metav1.NowMicro())}
	}
	if last != nil {
		hold(last)
		if renewed, err := leases.Update(ctx, last); err == nil {
			return renewed, nil
		}
	}
	if _, err := client.Nodes(n.api).Get(ctx, "", n.name); err != nil {
		return nil, err
	}
	blank := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: n.name}}
	lease, err := leases.Modify(ctx, blank, "", hold)
	if err == nil || client.IgnoreNotFound(err) != nil {
		return lease, err
	}
	hold(blank)
	return leases.Create(ctx, blank)
}

// reportNode does not answer the verdict Unknown, as an agent would, so that it stays to be counted.
func (n *simulatedNode) reportNode(ctx context.Context) error {
	nodes := client.Nodes(n.api)
	node, err := nodes.Get(ctx, "", n.name)
	if err == nil && node.Labels == nil {
		node, err = nodes.Modify(ctx, node, "", func(node *corev1.Node) {
			node.Labels = map[string]string{
				corev1.LabelHostname: n.name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "arm64", corev1.LabelInstanceTypeStable: "mini",
				"beta.kubernetes.io/os": "linux", "beta.kubernetes.io/arch": "arm64", corev1.LabelTopologyZone: "zone-" + n.name[len(n.name)-1:],
			}
		})
	}
	if err == nil && node.Annotations[volumestate.RootAnnotation] == "" {
		node, err = nodes.Modify(ctx, node, "", func(node *corev1.Node) {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, volumestate.RootAnnotation, "/var/lib/mini/storage")
		})
	}
	if err != nil || node.Spec.PodCIDR == "" || len(node.Status.Addresses) > 0 {
		return err
	}
	node.Status = n.status()
	_, err = nodes.UpdateStatus(ctx, node)
	return err
}

func (n *simulatedNode) status() corev1.NodeStatus {
	id := fmt.Sprintf("%.16x", sha256.Sum256([]byte(n.name)))
	status := corev1.NodeStatus{
		Capacity: corev1.ResourceList{
			"cpu": resource.MustParse("16"), "memory": resource.MustParse("32Gi"), "ephemeral-storage": resource.MustParse("60Gi"), "pods": resource.MustParse("110"),
		},
		Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: n.address}, {Type: corev1.NodeHostName, Address: n.name}},
		NodeInfo: corev1.NodeSystemInfo{
			MachineID: id, SystemUUID: id, BootID: id, KernelVersion: "6.12.47+rpt-rpi-2712", OSImage: "Debian GNU/Linux 13 (trixie)",
			ContainerRuntimeVersion: "runc://1.4.0", KubeletVersion: version.Kubernetes, OperatingSystem: "linux", Architecture: "arm64",
		},
	}
	for i := range 20 {
		name := fmt.Sprint("registry.example.com/shop/app-", i)
		status.Images = append(status.Images, corev1.ContainerImage{Names: []string{digestOf(name), name + ":1.0"}, SizeBytes: 50 << 20})
	}
	for _, c := range []corev1.NodeCondition{
		{Type: corev1.NodeMemoryPressure, Status: corev1.ConditionFalse, Reason: "KubeletHasSufficientMemory", Message: "the node has sufficient memory available"},
		{Type: corev1.NodeDiskPressure, Status: corev1.ConditionFalse, Reason: "KubeletHasNoDiskPressure", Message: "the node has no disk pressure"},
		{Type: corev1.NodePIDPressure, Status: corev1.ConditionFalse, Reason: "KubeletHasSufficientPID", Message: "the node has sufficient PID available"},
		{Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady", Message: "the node agent is ready"},
	} {
		c.LastHeartbeatTime, c.LastTransitionTime = metav1.Now(), metav1.Now()
		status.Conditions = append(status.Conditions, c)
	}
	return status
}

func digestOf(image string) string {
	return fmt.Sprintf("%s@sha256:%x", image, sha256.Sum256([]byte(image)))
}

// schedulable is true of a node that is ready, and that the server has untainted.
func schedulable(node *corev1.Node) bool {
	return node != nil && len(node.Spec.Taints) == 0 && slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

func readyPods(pod *corev1.Pod) int64 {
	if pod == nil {
		return 0
	}
	if _, ready := podstate.ReadySince(pod); !ready {
		return 0
	}
	return 1
}
