package deployment

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"mini/internal/client"
	"mini/internal/controller/replicaset"
	"mini/internal/podstate"
	"mini/internal/reconcile"
	"mini/internal/testenv/cluster"
	"mini/internal/testenv/fixture"
)

// checker holds every state of the pod watch to the bounds. A quiet moment is one at which the
// loops have nothing left to do. Then:
//
//   - Live pods are at most replicas+maxSurge. An edit that lowers this binds from the next quiet
//     moment, and one that raises it at once.
//   - Available pods are at least replicas-maxUnavailable or, if fewer, as many as there were at the
//     last quiet moment, less one for each pod that the node or the user has spoilt since. An edit
//     that lowers this binds at once, and one that raises it from the next quiet moment.
//   - Under Recreate, once there is one version at a quiet moment, there are never two,
//     terminating pods included.
type checker struct {
	minReady time.Duration

	mu             sync.Mutex
	pods           map[types.UID]*corev1.Pod
	ceiling, floor int
	oneVersion     bool
	broken         []string
}

// limits works the bounds out apart from the controller's own arithmetic.
func limits(d *appsv1.Deployment) (ceiling, floor int) {
	replicas := int(*d.Spec.Replicas)
	if d.Spec.Strategy.RollingUpdate == nil || replicas == 0 {
		return replicas, 0
	}
	resolve := func(value *intstr.IntOrString, rounding int) (n int) {
		if _, err := fmt.Sscanf(value.StrVal, "%d%%", &n); err != nil {
			return int(value.IntVal)
		}
		return (replicas*n + rounding) / 100
	}
	surge, unavailable := resolve(d.Spec.Strategy.RollingUpdate.MaxSurge, 99), resolve(d.Spec.Strategy.RollingUpdate.MaxUnavailable, 0)
	if surge+unavailable == 0 {
		unavailable = 1
	}
	return replicas + surge, replicas - unavailable
}

func (c *checker) count() (live, available, versions int) {
	images := map[string]bool{}
	for _, pod := range c.pods {
		if !podstate.Finished(pod) {
			images[pod.Spec.Containers[0].Image] = true
		}
		if podstate.Live(pod) {
			live++
			if since, ready := podstate.ReadySince(pod); ready && time.Since(since) >= c.minReady {
				available++
			}
		}
	}
	return live, available, len(images)
}

func (c *checker) check() {
	live, available, versions := c.count()
	if live > c.ceiling {
		c.broken = append(c.broken, fmt.Sprintf("too many: %d live pods, at most %d allowed", live, c.ceiling))
	}
	if available < c.floor {
		c.broken = append(c.broken, fmt.Sprintf("too few: %d available pods, at least %d needed", available, c.floor))
	}
	if c.oneVersion && versions > 1 {
		c.broken = append(c.broken, fmt.Sprintf("mixed: %d versions", versions))
	}
}

func (c *checker) with(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
	c.check()
}

func (c *checker) see(old, pod *corev1.Pod) {
	c.with(func() {
		if pod == nil {
			delete(c.pods, old.UID)
		} else {
			c.pods[pod.UID] = pod
		}
	})
}

func (c *checker) editing(d *appsv1.Deployment) {
	ceiling, floor := limits(d)
	c.with(func() {
		c.ceiling, c.floor, c.oneVersion = max(c.ceiling, ceiling), min(c.floor, floor), c.oneVersion && recreates(d)
	})
}

func (c *checker) quiet(d *appsv1.Deployment) {
	ceiling, floor := limits(d)
	c.with(func() {
		_, available, versions := c.count()
		c.ceiling, c.floor, c.oneVersion = ceiling, min(floor, available), recreates(d) && versions <= 1
	})
}

// laggard delays a loop's calls at random, so that it acts on what is no longer true.
type laggard struct {
	client.Interface
	asleep *atomic.Int32
	mu     sync.Mutex
	random *rand.Rand
}

func (l *laggard) lag(ctx context.Context) {
	l.mu.Lock()
	pause := time.Duration(max(l.random.IntN(60)-20, 0)) * time.Millisecond
	l.mu.Unlock()
	l.asleep.Add(1)
	defer l.asleep.Add(-1)
	select {
	case <-ctx.Done():
	case <-time.After(pause):
	}
}

func (l *laggard) List(ctx context.Context, t client.Target, s client.Selector) ([]client.Object, error) {
	defer l.lag(ctx)
	return l.Interface.List(ctx, t, s)
}

func (l *laggard) Create(ctx context.Context, t client.Target, obj client.Object) (client.Object, error) {
	if t.Resource == "events" {
		return obj, nil // They would be most of the test's work, and decide nothing.
	}
	l.lag(ctx)
	return l.Interface.Create(ctx, t, obj)
}

func (l *laggard) Update(ctx context.Context, t client.Target, part string, obj client.Object) (client.Object, error) {
	l.lag(ctx)
	return l.Interface.Update(ctx, t, part, obj)
}

func (l *laggard) Delete(ctx context.Context, t client.Target, namespace, name string, o metav1.DeleteOptions) error {
	l.lag(ctx)
	return l.Interface.Delete(ctx, t, namespace, name, o)
}

// liar plants a bug in the Deployment loop by changing what it reads.
type liar struct {
	client.Interface
	lie func(client.Object)
}

func (l liar) List(ctx context.Context, t client.Target, s client.Selector) ([]client.Object, error) {
	objects, err := l.Interface.List(ctx, t, s)
	for i, obj := range objects {
		if l.lie != nil {
			objects[i] = obj.DeepCopyObject().(client.Object)
			l.lie(objects[i])
		}
	}
	return objects, err
}

func aboutSets(lie func(*appsv1.ReplicaSet)) func(client.Object) {
	return func(obj client.Object) {
		if rs, is := obj.(*appsv1.ReplicaSet); is {
			lie(rs)
		}
	}
}

// trial is one random life of a Deployment, with the test as its user and its node.
type trial struct {
	*world
	*checker
	random *rand.Rand
	asleep atomic.Int32
	stops  []func()
	lie    func(client.Object)
	images []string
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (r *trial) restartLoops() {
	for _, stop := range r.stops {
		stop()
	}
	synctest.Wait()
	slow := func(c client.Interface) client.Interface {
		return &laggard{Interface: c, asleep: &r.asleep, random: rand.New(rand.NewPCG(r.random.Uint64(), 0))}
	}
	forDeployments, forSets := slow(liar{r.c, r.lie}), slow(r.c)
	r.stops = []func(){
		r.c.Go("deployment", func(client.Interface) reconcile.Runner { return New(forDeployments) }),
		r.c.Go("replicaset", func(client.Interface) reconcile.Runner { return replicaset.New(forSets) }),
	}
}

func (r *trial) strategy() appsv1.DeploymentStrategy {
	if r.random.IntN(6) == 0 {
		return appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}
	}
	surge, unavailable := "0", "0"
	for surge == "0" && unavailable == "0" {
		surge = oneOf(r.random, "0", "0", "1", "2", "5", "10%", "25%", "100%")
		unavailable = oneOf(r.random, "0", "0", "1", "2", "5", "10%", "25%", "50%")
	}
	return rolling(surge, unavailable)
}

func (r *trial) change(edit func(*appsv1.Deployment)) {
	d := r.deployment().DeepCopy()
	edit(d)
	r.editing(d)
	_, err := client.Deployments(r.c).Modify(r.t.Context(), d, "", func(stored *appsv1.Deployment) { stored.Spec = d.Spec })
	fixture.Must(r.t, err)
}

func (r *trial) edit(d *appsv1.Deployment) {
	switch r.random.IntN(8) {
	case 0, 1, 2:
		r.images = append(r.images, fmt.Sprint(oneOf(r.random, "good", "good", "bad"), len(r.images)))
		d.Spec.Template.Spec.Containers[0].Image = r.images[len(r.images)-1]
	case 3: // An undo.
		d.Spec.Template.Spec.Containers[0].Image = oneOf(r.random, r.images...)
	case 4, 5:
		*d.Spec.Replicas = r.random.Int32N(11)
	case 6:
		d.Spec.Strategy = r.strategy()
	case 7:
		d.Spec.Paused = !d.Spec.Paused
	}
	if r.random.IntN(4) == 0 {
		r.edit(d)
	}
}

func (r *trial) awaitQuiet() {
	for synctest.Wait(); r.asleep.Load() > 0; synctest.Wait() {
		time.Sleep(20 * time.Millisecond)
	}
	r.quiet(r.deployment())
}

func (r *trial) step() {
	pods := r.allPods()
	live := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return !podstate.Live(pod) })
	switch n := r.random.IntN(100); {
	case n < 18:
		r.change(r.edit)
	case n < 50:
		for _, pod := range pods {
			if r.random.IntN(2) == 0 {
				r.advance(pod)
			}
		}
	case n < 56 && len(live) > 0:
		r.with(func() { r.floor-- })
		switch pod := oneOf(r.random, live...); r.random.IntN(4) {
		case 0:
			fixture.Fail(r.t, r.c, pod)
		case 1:
			fixture.Must(r.t, client.Pods(r.c).Delete(r.t.Context(), pod.Namespace, pod.Name, metav1.DeleteOptions{}))
		default:
			fixture.SetReady(r.t, r.c, pod, false)
		}
	case n < 58:
		r.restartLoops()
	case n < 80:
		time.Sleep(time.Duration(oneOf(r.random, 5, 20, 60, 150, 2000)) * time.Millisecond)
	default:
		r.awaitQuiet()
	}
}

func (r *trial) converge() {
	for range 100 {
		for _, pod := range r.allPods() {
			r.advance(pod)
		}
		time.Sleep(r.minReady)
		if r.awaitQuiet(); r.done() {
			return
		}
	}
	r.t.Fatalf("no end: sizes %v, %+v", r.sizes(), r.deployment())
}

// runTrial gives the bounds that were broken.
func runTrial(t *testing.T, seed uint64, lie func(client.Object)) (broken []string) {
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(seed, 1))
		r := &trial{world: &world{t: t, c: cluster.New(t), name: "web"}, random: random, lie: lie, images: []string{"good"}}
		d := newDeployment("web", 1+random.Int32N(10), "good")
		d.Spec.Strategy, d.Spec.MinReadySeconds, d.Spec.RevisionHistoryLimit = r.strategy(), oneOf[int32](random, 0, 0, 2), new(random.Int32N(4))
		r.checker = &checker{minReady: time.Duration(d.Spec.MinReadySeconds) * time.Second, pods: map[types.UID]*corev1.Pod{}}
		r.editing(d)
		go func() { _ = client.Pods(r.c).Subscribe(t.Context(), client.Selector{}, r.see, func() {}) }()
		r.restartLoops()
		fixture.Create(t, client.Deployments(r.c), d)
		r.converge()
		for range 70 {
			r.step()
		}
		if lie == nil {
			r.finish()
		}
		r.with(func() { broken = slices.Clone(r.broken) })
	})
	return broken
}

func (r *trial) finish() {
	r.change(func(d *appsv1.Deployment) {
		container := &d.Spec.Template.Spec.Containers[0]
		d.Spec.Paused, container.Image = false, strings.Replace(container.Image, "bad", "mended", 1)
	})
	r.converge()
	d := r.deployment()
	var images []string
	for _, pod := range r.allPods() {
		images = append(images, pod.Spec.Containers[0].Image)
	}
	fixture.Same(r.t, "pods", images, slices.Repeat([]string{d.Spec.Template.Spec.Containers[0].Image}, int(*d.Spec.Replicas)))
	fixture.Same(r.t, "progress", r.condition(appsv1.DeploymentProgressing), "True NewReplicaSetAvailable")
	if sets := r.sizes(); len(sets) > 1+int(*d.Spec.RevisionHistoryLimit) {
		r.t.Errorf("%d ReplicaSets with a history limit of %d", len(sets), *d.Spec.RevisionHistoryLimit)
	}
	commits := r.c.Store.Commits()
	time.Sleep(24 * time.Hour)
	r.restartLoops()
	r.awaitQuiet()
	fixture.Same(r.t, "commits after a day and a restart", r.c.Store.Commits(), commits)
}

func TestRolloutsKeepTheirBoundsAndConverge(t *testing.T) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			if broken := runTrial(t, seed, nil); len(broken) > 0 {
				t.Error(slices.Compact(broken))
			}
		})
	}
}

func TestTheCheckerCatchesPlantedBugs(t *testing.T) {
	for name, bug := range map[string]struct {
		symptom string
		lie     func(client.Object)
	}{
		"takes a smaller spec for fewer pods": {"too many", aboutSets(func(rs *appsv1.ReplicaSet) {
			s, n := &rs.Status, *rs.Spec.Replicas
			s.ObservedGeneration = rs.Generation
			s.Replicas, s.ReadyReplicas, s.AvailableReplicas = min(s.Replicas, n), min(s.ReadyReplicas, n), min(s.AvailableReplicas, n)
		})},
		"takes live pods for available": {"too few", func(obj client.Object) {
			switch obj := obj.(type) {
			case *appsv1.ReplicaSet:
				obj.Status.ReadyReplicas, obj.Status.AvailableReplicas = obj.Status.Replicas, obj.Status.Replicas
			case *corev1.Pod:
				obj.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Unix(1, 0)}}
			}
		}},
		"overlooks terminating pods": {"mixed", aboutSets(func(rs *appsv1.ReplicaSet) { rs.Status.TerminatingReplicas = nil })},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(200) {
				if strings.Contains(fmt.Sprint(runTrial(t, seed, bug.lie)), bug.symptom) {
					t.Log("caught with seed", seed)
					return
				}
			}
			t.Error("not caught")
		})
	}
}
