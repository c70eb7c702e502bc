package scheduler

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"mini/internal/client"
)

// lookup reads the objects besides nodes and pods as they are needed. It lasts for one round, and
// knows what the round has decided and not yet written.
type lookup struct {
	client client.Interface
	// services and budgets are by namespace.
	services map[string][]*corev1.Service
	budgets  map[string][]budget
	// shared has what the Services of a pod select together, by its namespace and labels.
	shared map[string]labels.Set

	// reserved gives the claim for a volume's name, and selected the node for a claim.
	reserved map[string]types.UID
	selected map[types.UID]string
	// spent counts victims by their disruption budget.
	spent map[types.UID]int32
}

type budget struct {
	*policyv1.PodDisruptionBudget
	selector labels.Selector
}

func newLookup(c client.Interface) *lookup {
	return &lookup{
		client: c, services: map[string][]*corev1.Service{}, budgets: map[string][]budget{}, shared: map[string]labels.Set{},
		reserved: map[string]types.UID{}, selected: map[types.UID]string{}, spent: map[types.UID]int32{},
	}
}

// get gives nil for an object that does not exist.
func get[T client.Object](c *cycle, kind func(client.Interface) client.Resource[T], namespace, name string) T {
	obj, err := kind(c.lookup.client).Get(c.ctx, namespace, name)
	c.err = cmp.Or(c.err, client.IgnoreNotFound(err))
	return obj
}

func list[T client.Object](c *cycle, kind func(client.Interface) client.Resource[T], namespace string) []T {
	objects, err := kind(c.lookup.client).List(c.ctx, client.Selector{Namespace: namespace})
	c.err = cmp.Or(c.err, err)
	return objects
}

func (c *cycle) budgets(namespace string) []budget {
	budgets, known := c.lookup.budgets[namespace]
	if !known {
		for _, b := range list(c, client.DisruptionBudgets, namespace) {
			budgets = append(budgets, budget{b, selectorOf(b.Spec.Selector)})
		}
		if c.err == nil {
			c.lookup.budgets[namespace] = budgets
		}
	}
	return budgets
}

// siblings selects the pods that are in all the pod's Services and in its controller. It is empty if it has neither.
func (c *cycle) siblings() labels.Selector {
	if c.siblingSelector != nil {
		return c.siblingSelector
	}
	requirements, _ := selectorOf(c.controllerSelector()).Requirements()
	c.siblingSelector = labels.SelectorFromValidatedSet(c.sharedByServices()).Add(requirements...)
	return c.siblingSelector
}

// sharedByServices looks at a namespace's Services once for all the round's pods of one template.
func (c *cycle) sharedByServices() labels.Set {
	namespace := c.pod.Namespace
	key := namespace + "/" + labels.Set(c.pod.Labels).String()
	if shared, known := c.lookup.shared[key]; known {
		return shared
	}
	services, known := c.lookup.services[namespace]
	if !known {
		if services = list(c, client.Services, namespace); c.err == nil {
			c.lookup.services[namespace] = services
		}
	}
	shared := labels.Set{}
	for _, service := range services {
		if labels.ValidatedSetSelector(service.Spec.Selector).Matches(labels.Set(c.pod.Labels)) {
			shared = labels.Merge(shared, service.Spec.Selector)
		}
	}
	if c.err == nil {
		c.lookup.shared[key] = shared
	}
	return shared
}

func (c *cycle) controllerSelector() *metav1.LabelSelector {
	owner := metav1.GetControllerOfNoCopy(c.pod.Pod)
	if owner == nil {
		return nil
	}
	switch owner.APIVersion + " " + owner.Kind {
	case "apps/v1 ReplicaSet":
		if set := get(c, client.ReplicaSets, c.pod.Namespace, owner.Name); set != nil {
			return set.Spec.Selector
		}
	case "apps/v1 StatefulSet":
		if set := get(c, client.StatefulSets, c.pod.Namespace, owner.Name); set != nil {
			return set.Spec.Selector
		}
	case "v1 ReplicationController":
		if set := get(c, client.ReplicationControllers, c.pod.Namespace, owner.Name); set != nil {
			return &metav1.LabelSelector{MatchLabels: set.Spec.Selector}
		}
	}
	return nil
}
