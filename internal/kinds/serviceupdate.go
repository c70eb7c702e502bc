package kinds

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// prepareService may run twice on one object: the allocator calls it to learn what is missing.
func prepareService(service, old *corev1.Service) {
	spec := &service.Spec
	service.Status = corev1.ServiceStatus{}
	if old != nil {
		service.Status = *old.Status.DeepCopy()
		keepAllocated(spec, &old.Spec)
		dropWithType(spec, &old.Spec)
	}
	if !balanced(spec) {
		service.Status.LoadBalancer = corev1.LoadBalancerStatus{}
	}
	if spec.ClusterIP != "" && len(spec.ClusterIPs) == 0 {
		spec.ClusterIPs = []string{spec.ClusterIP}
	}
	if isAlias(spec) {
		spec.InternalTrafficPolicy = nil
		return
	}
	if spec.IPFamilyPolicy == nil {
		spec.IPFamilyPolicy = new(corev1.IPFamilyPolicySingleStack)
	}
	if len(spec.IPFamilies) == 0 {
		spec.IPFamilies = []corev1.IPFamily{corev1.IPv4Protocol}
	}
}

func nodePorts(spec *corev1.ServiceSpec) sets.Set[int32] {
	ports := sets.New[int32]()
	for _, port := range spec.Ports {
		ports.Insert(port.NodePort)
	}
	return ports.Delete(0)
}

// keepAllocated lets a manifest that names no address or node port be applied again.
func keepAllocated(spec, old *corev1.ServiceSpec) {
	if !isAlias(spec) && !isAlias(old) {
		spec.ClusterIP = cmp.Or(spec.ClusterIP, old.ClusterIP)
		if spec.IPFamilyPolicy == nil && old.IPFamilyPolicy != nil {
			spec.IPFamilyPolicy = new(*old.IPFamilyPolicy)
		}
		if len(spec.IPFamilies) == 0 && ptr.Equal(spec.IPFamilyPolicy, old.IPFamilyPolicy) {
			spec.IPFamilies = slices.Clone(old.IPFamilies)
		}
	}
	// Older clients know only the single field, so the list follows it.
	if spec.ClusterIP != old.ClusterIP && slices.Equal(spec.ClusterIPs, old.ClusterIPs) {
		spec.ClusterIPs = nil
	}
	if NeedsNodePorts(spec) && MayHaveNodePorts(old) {
		named, had := nodePorts(spec), map[string]int32{}
		for _, port := range old.Ports {
			had[port.Name] = port.NodePort
		}
		for i := range spec.Ports {
			if port := &spec.Ports[i]; port.NodePort == 0 && !named.Has(had[port.Name]) {
				port.NodePort = had[port.Name]
			}
		}
	}
	if NeedsHealthCheckPort(spec) && NeedsHealthCheckPort(old) {
		spec.HealthCheckNodePort = cmp.Or(spec.HealthCheckNodePort, old.HealthCheckNodePort)
	}
}

// dropWithType clears what only the old type could have, so that a patch of the type alone works.
// A field that the same update changes stays, and is refused.
func dropWithType(spec, old *corev1.ServiceSpec) {
	lost := func(has func(*corev1.ServiceSpec) bool) bool { return has(old) && !has(spec) }
	if isAlias(spec) && !isAlias(old) {
		if spec.ClusterIP == old.ClusterIP && (len(spec.ClusterIPs) == 0 || slices.Equal(spec.ClusterIPs, old.ClusterIPs)) {
			spec.ClusterIP, spec.ClusterIPs = "", nil
		}
		if slices.Equal(spec.IPFamilies, old.IPFamilies) {
			spec.IPFamilies = nil
		}
		if ptr.Equal(spec.IPFamilyPolicy, old.IPFamilyPolicy) {
			spec.IPFamilyPolicy = nil
		}
	}
	if lost(MayHaveNodePorts) && nodePorts(old).IsSuperset(nodePorts(spec)) {
		for i := range spec.Ports {
			spec.Ports[i].NodePort = 0
		}
	}
	if lost(NeedsHealthCheckPort) && spec.HealthCheckNodePort == old.HealthCheckNodePort {
		spec.HealthCheckNodePort = 0
	}
	if lost(balanced) && ptr.Equal(spec.AllocateLoadBalancerNodePorts, old.AllocateLoadBalancerNodePorts) {
		spec.AllocateLoadBalancerNodePorts = nil
	}
	if lost(balanced) && ptr.Equal(spec.LoadBalancerClass, old.LoadBalancerClass) {
		spec.LoadBalancerClass = nil
	}
	if lost(reachableFromOutside) && spec.ExternalTrafficPolicy == old.ExternalTrafficPolicy {
		spec.ExternalTrafficPolicy = ""
	}
}
