package volume

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// FieldValue is the value of a fieldRef. Addresses come from the status of the pod that is passed.
func FieldValue(pod *corev1.Pod, fieldPath string) (string, error) {
	if field, key, found := strings.Cut(fieldPath, "['"); found && strings.HasSuffix(key, "']") {
		switch key = strings.TrimSuffix(key, "']"); field {
		case "metadata.labels":
			return pod.Labels[key], nil
		case "metadata.annotations":
			return pod.Annotations[key], nil
		}
	}
	var addresses []string
	switch fieldPath {
	case "metadata.name":
		return pod.Name, nil
	case "metadata.namespace":
		return pod.Namespace, nil
	case "metadata.uid":
		return string(pod.UID), nil
	case "metadata.labels":
		return formatMap(pod.Labels), nil
	case "metadata.annotations":
		return formatMap(pod.Annotations), nil
	case "spec.nodeName":
		return pod.Spec.NodeName, nil
	case "spec.serviceAccountName":
		return pod.Spec.ServiceAccountName, nil
	case "status.hostIP":
		return pod.Status.HostIP, nil
	case "status.podIP":
		return pod.Status.PodIP, nil
	case "status.hostIPs":
		for _, address := range pod.Status.HostIPs {
			addresses = append(addresses, address.IP)
		}
		return cmp.Or(strings.Join(addresses, ","), pod.Status.HostIP), nil
	case "status.podIPs":
		for _, address := range pod.Status.PodIPs {
			addresses = append(addresses, address.IP)
		}
		return cmp.Or(strings.Join(addresses, ","), pod.Status.PodIP), nil
	}
	return "", fmt.Errorf("unsupported fieldPath %q", fieldPath)
}

func formatMap(entries map[string]string) string {
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		lines = append(lines, key+"="+strconv.Quote(entries[key]))
	}
	return strings.Join(lines, "\n")
}

// ResourceValue is the value of a resourceFieldRef, in units of its divisor and rounded up.
// container is the one meant if the selector names none. A limit that is not set reads as the
// pod's, or else as what the node can allocate.
func ResourceValue(pod *corev1.Pod, container string, selector *corev1.ResourceFieldSelector, allocatable corev1.ResourceList) (string, error) {
	container = cmp.Or(selector.ContainerName, container)
	containers := allContainers(pod)
	index := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == container })
	if index < 0 {
		return "", fmt.Errorf("resourceFieldRef names the container %q, which the pod does not have", container)
	}
	section, resource, _ := strings.Cut(selector.Resource, ".")
	name := corev1.ResourceName(resource)
	basic := name == corev1.ResourceCPU || name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage
	if section != "limits" && section != "requests" || !basic && !strings.HasPrefix(resource, corev1.ResourceHugePagesPrefix) {
		return "", fmt.Errorf("unsupported container resource %q", selector.Resource)
	}
	quantity := containers[index].Resources.Requests[name]
	if section == "limits" {
		quantity = containers[index].Resources.Limits[name]
		if quantity.IsZero() && basic && pod.Spec.Resources != nil {
			quantity = pod.Spec.Resources.Limits[name]
		}
		if quantity.IsZero() && basic {
			quantity = allocatable[name]
		}
	}
	amount, unit := quantity.Value(), max(selector.Divisor.Value(), 1)
	if name == corev1.ResourceCPU {
		amount, unit = quantity.MilliValue(), cmp.Or(selector.Divisor.MilliValue(), 1000)
	}
	whole := amount / unit
	if amount%unit != 0 {
		whole++
	}
	return strconv.FormatInt(whole, 10), nil
}
