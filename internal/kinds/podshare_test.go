package kinds

import (
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
)

func TestAPodDecodesAsItWouldAlone(t *testing.T) {
	k := Pod()
	_, words := leaves(tree(sample(t, k)), "")
	for seed := range int64(150) {
		var pod, want corev1.Pod
		newFiller(seed, words).Fill(&pod)
		message := must(pod.Marshal())
		if err := want.Unmarshal(message); err != nil {
			t.Fatal(err)
		}
		want.Size()
		// The second finds the parts of the first.
		for _, got := range []Object{must(k.Unmarshal(message)), must(k.Unmarshal(message))} {
			if got.(*corev1.Pod).Size(); !reflect.DeepEqual(got, &want) {
				t.Fatalf("seed %d: %s", seed, cmp.Diff(&want, got))
			}
		}
		if _, err := k.Unmarshal(message[:len(message)-1]); err == nil {
			t.Errorf("seed %d: a message that is cut off was decoded", seed)
		}
	}
}

func TestThePodsOfATemplateShareItsParts(t *testing.T) {
	k := Pod()
	var pods []*corev1.Pod
	for _, name := range []string{"a", "b"} {
		pod := sample(t, k).(*corev1.Pod)
		pod.Name, pod.Labels, pod.Spec.NodeName, pod.Spec.Hostname = name, map[string]string{"app": "web"}, name, name
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{ContainerID: name, Resources: &pod.Spec.Containers[0].Resources}}
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		pods = append(pods, must(k.Unmarshal(must(pod.Marshal()))).(*corev1.Pod))
	}
	a, b := pods[0], pods[1]
	if &a.Spec.Containers[0] != &b.Spec.Containers[0] || a.Status.ContainerStatuses[0].Resources != b.Status.ContainerStatuses[0].Resources ||
		reflect.ValueOf(a.Labels).Pointer() != reflect.ValueOf(b.Labels).Pointer() {
		t.Error("each has its own containers, resources or labels")
	}
	if &a.Status.Conditions[0] != &b.Status.Conditions[0] {
		t.Error("each has its own conditions")
	}
	if a.Name != "a" || a.Spec.NodeName != "a" || a.Spec.Hostname != "a" || a.Status.ContainerStatuses[0].ContainerID != "a" {
		t.Errorf("the second has changed the first: %v", a)
	}
}
