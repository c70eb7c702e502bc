package e2e

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// observePods follows the pods with a client-go informer, and calls check with all of them after each change.
func (c *cluster) observePods(check func(pods []*corev1.Pod)) (stop func()) {
	pods := map[string]*corev1.Pod{}
	source := cache.NewFilteredListWatchFromClient(c.api.CoreV1().RESTClient(), "pods", metav1.NamespaceDefault, func(*metav1.ListOptions) {})
	changed := func(obj any, initial bool) {
		if pods[obj.(*corev1.Pod).Name] = obj.(*corev1.Pod); !initial {
			check(slices.Collect(maps.Values(pods)))
		}
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{ListerWatcher: source, ObjectType: &corev1.Pod{}, Handler: cache.ResourceEventHandlerDetailedFuncs{
		AddFunc:    changed,
		UpdateFunc: func(_, obj any) { changed(obj, false) },
		DeleteFunc: func(obj any) { delete(pods, obj.(*corev1.Pod).Name) },
	}})
	done := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() { informer.Run(done) })
	same(c.t, cache.WaitForCacheSync(c.t.Context().Done(), informer.HasSynced), true)
	return func() {
		close(done)
		running.Wait()
	}
}

func TestADeploymentRollsOutAndBack(t *testing.T) {
	c := startCluster(t)
	c.applyExample()
	same(t, c.pages(), "1.27 1.27 1.27")
	hash := c.field("rs", ".items[*].metadata.labels.pod-template-hash")()
	contains(t, c.kubectl("get deploy,rs,pod -l app=hello -o wide"),
		"NAME READY UP-TO-DATE AVAILABLE AGE CONTAINERS IMAGES SELECTOR", "deployment.apps/hello 3/3 3 3",
		"replicaset.apps/hello-"+hash+" 3 3 3", "NAME READY STATUS RESTARTS AGE IP NODE", "1/1 Running 0", c.Name)
	c.eventuallyShows("GET / HTTP", "logs deploy/hello")

	most, fewestReady := 0, 3
	stop := c.observePods(func(pods []*corev1.Pod) {
		live := slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
		most = max(most, len(live))
		fewestReady = min(fewestReady, len(slices.DeleteFunc(live, func(pod *corev1.Pod) bool { return !isReady(pod) })))
	})
	c.kubectl("set image deployment/hello web=nginx:1.28")
	c.rollout("hello")
	same(t, c.pages(), "1.28 1.28 1.28")
	c.kubectl("rollout undo deployment/hello")
	c.rollout("hello")
	stop()
	same(t, c.pages(), "1.27 1.27 1.27")
	same(t, [2]int{most, fewestReady}, [2]int{4, 3})
	same(t, c.field("rs hello-"+hash, ".spec.replicas")(), "3")
	contains(t, c.kubectl("rollout history deployment/hello"), "CHANGE-CAUSE 2 <none> 3 <none>")
	contains(t, c.kubectl("describe deployment hello"), "ScalingReplicaSet", "NewReplicaSetAvailable")
}

func TestARolloutThatNeverGetsReadyKeepsTheOldPods(t *testing.T) {
	c := startCluster(t)
	c.applyExample()
	c.kubectl("patch deployment hello -p", `{"spec":{"progressDeadlineSeconds":3,"template":{"spec":{"containers":[
		{"name":"web","image":"nginx:1.28","readinessProbe":{"httpGet":{"path":"/missing"}}}]}}}}`)
	contains(t, c.refused("", "rollout status deployment/hello"), "exceeded its progress deadline")
	c.eventually("4 1 3", c.field("deploy hello", ".status['replicas','updatedReplicas','availableReplicas']"))
	c.eventuallyShows("Readiness probe failed", "events")
}

func TestRecreateNeverMixesVersionsAndPauseHoldsItBack(t *testing.T) {
	c := startCluster(t)
	c.applyExample()
	c.kubectl("patch deployment hello --type=merge -p", `{"spec":{"revisionHistoryLimit":0,"strategy":{"type":"Recreate","rollingUpdate":null}}}`)
	c.kubectl("rollout pause deployment/hello")
	c.kubectl("set image deployment/hello web=nginx:1.28")
	c.kubectl("scale deployment hello --replicas=2")
	c.eventually("1.27 1.27", c.pages)

	mostVersions := 0
	stop := c.observePods(func(pods []*corev1.Pod) {
		versions := map[string]bool{}
		for _, pod := range pods {
			if pod.Status.Phase == corev1.PodPending || pod.Status.Phase == corev1.PodRunning {
				versions[pod.Spec.Containers[0].Image] = true
			}
		}
		mostVersions = max(mostVersions, len(versions))
	})
	c.kubectl("rollout resume deployment/hello")
	c.rollout("hello")
	stop()
	same(t, mostVersions, 1)
	same(t, c.pages(), "1.28 1.28")
	c.eventually("2", c.field("rs", ".items[*].spec.replicas"))
}

func TestLabelsDecideMembership(t *testing.T) {
	c := startCluster(t)
	c.applyExample()
	pods := c.livePods("app=hello")
	c.kubectl("delete pod " + pods[0].Name)
	c.kubectl("label pod " + pods[1].Name + " app=quarantine --overwrite")
	c.eventually("1.27 1.27 1.27", c.pages)
	c.eventually("", c.field("pod "+pods[1].Name, ".metadata.ownerReferences"))
	same(t, c.field("pod "+pods[1].Name, ".status.phase")(), "Running")

	c.kubectl("label pod " + pods[1].Name + " app=hello --overwrite")
	c.eventually("ReplicaSet ReplicaSet ReplicaSet", c.field("pods", ".items[*].metadata.ownerReferences[*].kind"))
}

func TestDeletionCascades(t *testing.T) {
	c := startCluster(t)
	c.applyExample()
	uids := c.field("pods", ".items[*].metadata.uid")
	before := uids()
	c.kubectl("delete deployment hello --cascade=orphan")
	same(t, c.field("rs", ".items[*].metadata.ownerReferences")(), "")
	c.applyExample()
	same(t, uids(), before)

	c.kubectl("delete deployment hello --cascade=foreground")
	same(t, c.kubectl("get rs,pods -o name"), "")

	c.applyExample()
	c.kubectl("delete deployment hello")
	c.eventually("", c.field("rs,pods", ".items[*].metadata.name"))

	c.kubectl("create namespace doomed")
	c.kubectl("create deployment web --image=nginx:1.27 -n doomed")
	c.kubectl("create secret generic keys --from-literal=a=b -n doomed")
	c.kubectl("rollout status deployment/web -n doomed")
	c.kubectl("delete namespace doomed")
	same(t, c.kubectl("get all,secrets,serviceaccounts -n doomed -o name"), "")
	same(t, c.field("namespaces", ".items[*].metadata.name")(), "default kube-node-lease kube-public kube-system")
	same(t, c.field("serviceaccounts -A --field-selector=metadata.name=default", ".items[*].metadata.namespace")(), "default kube-node-lease kube-public kube-system")
}

func TestAPodThatFitsNowhereStartsWhenRoomIsMade(t *testing.T) {
	c := startCluster(t)
	c.kubectl("wait node --all --for=condition=Ready")
	all := "resources: {requests: {cpu: " + c.field("node "+c.Name, ".status.allocatable.cpu")() + "}},"
	c.apply(shellPod("first", "exec sleep 600", "terminationGracePeriodSeconds: 1,", all))
	c.kubectl("wait pod/first --for=condition=Ready")
	c.apply(shellPod("second", "exec sleep 600", "", all))
	c.eventuallyShows("0/1 nodes are available: 1 Insufficient cpu", "describe pod second")
	same(t, c.field("pod second", ".status.phase")(), "Pending")
	c.kubectl("delete pod first")
	c.kubectl("wait pod/second --for=condition=Ready")
}

func TestKubectlLearnsFromTheServer(t *testing.T) {
	c := startCluster(t, "--disable-agent")
	contains(t, c.kubectl("version"), "Client Version: v1.37", "Server Version: v1.37")
	contains(t, c.kubectl("api-resources"), "deployments deploy apps/v1 true Deployment", "nodes no v1 false Node")
	contains(t, c.kubectl("explain deployment.spec.strategy"), "rollingUpdate", "Recreate")
	contains(t, c.kubectl("get --raw /readyz?verbose"), "[+]deployment ok", "[+]scheduler ok")

	pod := shellPod("p", "true", "", "")
	contains(t, c.refused(strings.Replace(pod, "image:", "imago:", 1), "apply -f -"), `unknown field "spec.containers[0].imago"`)
	contains(t, c.refused(shellPod("p", "true", "restartPolicy: Maybe,", "ports: [{containerPort: 0}],"), "apply -f -"),
		"spec.restartPolicy", "spec.containers[0].ports[0].containerPort")
	same(t, c.apply(pod), "pod/p created")
	same(t, c.apply(pod), "pod/p unchanged")
	output, err := c.try(pod, "apply --server-side -f -")
	must(t, err)
	same(t, output, "pod/p serverside-applied")
	contains(t, c.refused("", "patch pod p -p", `{"spec":{"restartPolicy":"Never"}}`), "pod updates may not change fields")
	same(t, c.apply(`{"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}}]}`), "configmap/c created")
}
