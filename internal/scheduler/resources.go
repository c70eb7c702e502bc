package scheduler

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelpers "k8s.io/component-helpers/resource"
)

// maxAmount, 8 PiB, stands for any larger request, which would otherwise overflow and seem to
// fit. A node offers at most one less.
const maxAmount = 1 << 53

// resources counts CPU in thousandths and the rest in whole units.
type resources struct {
	cpu, memory, pods int64
	// other holds ephemeral storage, huge pages and extended resources.
	other map[corev1.ResourceName]int64
}

func resourcesOf(list corev1.ResourceList, limit int64) resources {
	var r resources
	for name, quantity := range list {
		switch name {
		case corev1.ResourceCPU:
			r.cpu = amount(quantity, resource.Milli, limit)
		case corev1.ResourceMemory:
			r.memory = amount(quantity, 0, limit)
		case corev1.ResourcePods:
			r.pods = amount(quantity, 0, limit)
		default:
			r.addOther(name, amount(quantity, 0, limit))
		}
	}
	return r
}

func amount(q resource.Quantity, scale resource.Scale, limit int64) int64 {
	if q.AsApproximateFloat64() >= resource.NewScaledQuantity(limit, scale).AsApproximateFloat64() {
		return limit
	}
	return min(max(q.ScaledValue(scale), 0), limit)
}

func (r *resources) addOther(name corev1.ResourceName, n int64) {
	if r.other == nil {
		r.other = map[corev1.ResourceName]int64{}
	}
	if r.other[name] += n; r.other[name] == 0 {
		delete(r.other, name)
	}
}

// demand is what one pod, or all those of a node, ask for.
type demand struct {
	resources
	// likelyCPU and likelyMemory are for scores. A container without requests counts as 100m and
	// 200Mi there, or such pods would all go to one node.
	likelyCPU, likelyMemory int64
}

func demandOf(pod *corev1.Pod) demand {
	d := demand{resources: resourcesOf(resourcehelpers.PodRequests(pod, resourcehelpers.PodResourcesOptions{}), maxAmount)}
	likely := resourcesOf(resourcehelpers.PodRequests(pod, resourcehelpers.PodResourcesOptions{NonMissingContainerRequests: corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewMilliQuantity(100, resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(200<<20, resource.BinarySI),
	}}), maxAmount)
	d.pods, d.likelyCPU, d.likelyMemory = 1, likely.cpu, likely.memory
	return d
}

// add takes a sign of 1 or -1.
func (d *demand) add(more demand, sign int64) {
	d.cpu += sign * more.cpu
	d.memory += sign * more.memory
	d.pods += sign * more.pods
	d.likelyCPU += sign * more.likelyCPU
	d.likelyMemory += sign * more.likelyMemory
	for name, n := range more.other {
		d.addOther(name, sign*n)
	}
}

func (d *demand) equal(o demand) bool {
	return d.cpu == o.cpu && d.memory == o.memory && d.likelyCPU == o.likelyCPU && d.likelyMemory == o.likelyMemory && maps.Equal(d.other, o.other)
}
