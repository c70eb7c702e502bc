package replicaset

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"mini/internal/podstate"
)

// victims gives the live pods in the order in which they are given up.
func victims(pods, cousins []*corev1.Pod, minReadySeconds int32, now time.Time) []*corev1.Pod {
	crowd := map[string]int64{}
	for _, pod := range slices.Concat(pods, cousins) {
		if podstate.Live(pod) {
			crowd[pod.Spec.NodeName]++
		}
	}
	live := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return !podstate.Live(pod) })
	worths := make(map[*corev1.Pod][]int64, len(live))
	for _, pod := range live {
		worths[pod] = worth(pod, crowd[pod.Spec.NodeName], minReadySeconds, now)
	}
	slices.SortFunc(live, func(a, b *corev1.Pod) int {
		return cmp.Or(slices.Compare(worths[a], worths[b]), cmp.Compare(a.UID, b.UID))
	})
	return live
}

// worth lists what speaks for keeping a pod, the weightiest first. This is Kubernetes' order with
// one addition, availability: a rollout that removes a pod still within minReadySeconds must not
// lose an available one in its place.
func worth(pod *corev1.Pod, crowd int64, minReadySeconds int32, now time.Time) []int64 {
	since, ready := podstate.ReadySince(pod)
	available, _ := podstate.Available(pod, minReadySeconds, now)
	cost, _ := strconv.ParseInt(pod.Annotations[corev1.PodDeletionCost], 10, 32)
	var readyFor int64
	if !since.IsZero() {
		readyFor = now.Unix() - since.Unix()
	}
	return []int64{
		oneIf(pod.Spec.NodeName != ""),
		int64(slices.Index([]corev1.PodPhase{corev1.PodUnknown, corev1.PodRunning}, pod.Status.Phase)),
		oneIf(ready),
		oneIf(available),
		cost,
		-crowd,
		readyFor,
		-mostRestarts(pod.Status.ContainerStatuses),
		-mostRestarts(sidecarStatuses(pod)),
		-pod.CreationTimestamp.Unix(),
	}
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}

func mostRestarts(statuses []corev1.ContainerStatus) int64 {
	var most int32
	for _, status := range statuses {
		most = max(most, status.RestartCount)
	}
	return int64(most)
}

func sidecarStatuses(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.DeleteFunc(slices.Clone(pod.Status.InitContainerStatuses), func(status corev1.ContainerStatus) bool {
		return !slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool {
			return c.Name == status.Name && c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
		})
	})
}
