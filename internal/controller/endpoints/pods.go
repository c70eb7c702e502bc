package endpoints

import (
	"context"
	"maps"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"mini/internal/client"
	"mini/internal/podstate"
)

// member is a pod as one Service sees it.
type member struct {
	endpoint discoveryv1.Endpoint
	ports    []corev1.EndpointPort
}

func (c *controller) members(ctx context.Context, service *corev1.Service, pods []*corev1.Pod) ([]member, error) {
	var members []member
	zones := map[string]string{"": ""}
	for _, pod := range pods {
		address := addressOf(pod)
		if address == "" || podstate.Finished(pod) {
			continue
		}
		if _, known := zones[pod.Spec.NodeName]; !known {
			node, err := c.nodes.Get(ctx, "", pod.Spec.NodeName)
			if client.IgnoreNotFound(err) != nil {
				return nil, err
			}
			zones[pod.Spec.NodeName] = zoneOf(node)
		}
		members = append(members, member{endpointOf(service, pod, address, zones[pod.Spec.NodeName]), portsOf(service, pod)})
	}
	return members, nil
}

// awaited gives how many more ready pods are worth a pass: all that are on their way, or the first if none serves.
func awaited(service *corev1.Service, pods []*corev1.Pod) int {
	// Such pods may need each other's addresses to become ready.
	if service.Spec.PublishNotReadyAddresses {
		return 0
	}
	coming, served := 0, false
	for _, pod := range pods {
		if !podstate.Live(pod) {
			continue
		}
		if serves(pod) {
			served = true
		} else {
			coming++
		}
	}
	if served {
		return coming
	}
	return min(coming, 1)
}

func serves(pod *corev1.Pod) bool {
	_, ready := podstate.ReadySince(pod)
	return ready && addressOf(pod) != ""
}

// addressOf leaves out what no endpoint may be, such as the loopback address that a hostNetwork
// pod has on a node without a link. It would make the whole slice invalid.
func addressOf(pod *corev1.Pod) string {
	for _, ip := range pod.Status.PodIPs {
		if address, _ := netip.ParseAddr(ip.IP); address.Is4() && address.IsGlobalUnicast() {
			return ip.IP
		}
	}
	return ""
}

func endpointOf(service *corev1.Service, pod *corev1.Pod, address, zone string) discoveryv1.Endpoint {
	_, serving := podstate.ReadySince(pod)
	terminating := pod.DeletionTimestamp != nil
	endpoint := discoveryv1.Endpoint{
		Addresses:  []string{address},
		Conditions: discoveryv1.EndpointConditions{Ready: new(service.Spec.PublishNotReadyAddresses || serving && !terminating), Serving: &serving, Terminating: &terminating},
		TargetRef:  &corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		NodeName:   unlessEmpty(pod.Spec.NodeName),
		Zone:       unlessEmpty(zone),
	}
	if pod.Spec.Subdomain == service.Name {
		endpoint.Hostname = unlessEmpty(pod.Spec.Hostname)
	}
	return endpoint
}

func unlessEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// portsOf leaves out a named port that the pod does not have.
func portsOf(service *corev1.Service, pod *corev1.Pod) []corev1.EndpointPort {
	var ports []corev1.EndpointPort
	for _, port := range service.Spec.Ports {
		number := port.TargetPort.IntVal
		if port.TargetPort.Type == intstr.String {
			number = namedPort(pod, port.TargetPort.StrVal, port.Protocol)
		}
		if number != 0 {
			ports = append(ports, corev1.EndpointPort{Name: port.Name, Port: number, Protocol: port.Protocol, AppProtocol: port.AppProtocol})
		}
	}
	return ports
}

func namedPort(pod *corev1.Pod, name string, protocol corev1.Protocol) int32 {
	for port := range podstate.Ports(pod) {
		if port.Name == name && port.Protocol == protocol {
			return port.ContainerPort
		}
	}
	return 0
}

// inherited gives a Service's labels, with the one that tells proxies to skip a headless Service.
func inherited(service *corev1.Service) map[string]string {
	all := map[string]string{}
	maps.Copy(all, service.Labels)
	delete(all, corev1.IsHeadlessService)
	if service.Spec.ClusterIP == corev1.ClusterIPNone {
		all[corev1.IsHeadlessService] = ""
	}
	return all
}

func slicesOfPods(service *corev1.Service, members []member) wantedSlices {
	want := wantedSlices{
		source: service, manager: podManager, labels: inherited(service), placeholder: true,
		owner: *metav1.NewControllerRef(service, corev1.SchemeGroupVersion.WithKind("Service")),
	}
	for _, m := range members {
		want.add(discoveryv1.AddressTypeIPv4, m.ports, m.endpoint)
	}
	return want
}
