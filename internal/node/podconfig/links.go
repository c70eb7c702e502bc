package podconfig

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// ServiceLinks gives the variables that tell a pod of the API, at the first address of the
// service range, and unless it declines, of the Services of its namespace.
func ServiceLinks(pod *corev1.Pod, services []*corev1.Service, serviceCIDR netip.Prefix) Env {
	env := Env{}
	env.link("kubernetes", serviceCIDR.Addr().Next().String(), []corev1.ServicePort{{Name: "https", Port: 443}})
	if !ptr.Deref(pod.Spec.EnableServiceLinks, true) {
		return env
	}
	// In order, because two names can give one variable.
	for _, service := range slices.SortedFunc(slices.Values(services), func(a, b *corev1.Service) int { return strings.Compare(a.Name, b.Name) }) {
		if ip := service.Spec.ClusterIP; ip != "" && ip != corev1.ClusterIPNone && len(service.Spec.Ports) > 0 {
			env.link(service.Name, ip, service.Spec.Ports)
		}
	}
	return env
}

func (e Env) link(service, ip string, ports []corev1.ServicePort) {
	variable := func(name string) string { return strings.ToUpper(strings.ReplaceAll(name, "-", "_")) }
	name := variable(service)
	e[name+"_SERVICE_HOST"] = ip
	for i, port := range ports {
		number, protocol := strconv.Itoa(int(port.Port)), string(cmp.Or(port.Protocol, corev1.ProtocolTCP))
		url := fmt.Sprintf("%s://%s:%s", strings.ToLower(protocol), ip, number)
		if i == 0 {
			e[name+"_SERVICE_PORT"], e[name+"_PORT"] = number, url
		}
		if port.Name != "" {
			e[name+"_SERVICE_PORT_"+variable(port.Name)] = number
		}
		prefix := name + "_PORT_" + number + "_" + protocol
		e[prefix], e[prefix+"_PROTO"], e[prefix+"_PORT"], e[prefix+"_ADDR"] = url, strings.ToLower(protocol), number, ip
	}
}
