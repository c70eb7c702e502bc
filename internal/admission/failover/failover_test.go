package failover

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"mini/internal/client"
	"mini/internal/podstate"
	"mini/internal/registry"
	"mini/internal/testenv/cluster"
	"mini/internal/testenv/fixture"
)

func admit(t *testing.T, setting string, pod *corev1.Pod, old registry.Object) *corev1.Pod {
	after, err := podstate.ParseFailover(setting)
	fixture.Must(t, err)
	pod = pod.DeepCopy()
	fixture.Must(t, New(after)(t.Context(), registry.Admission{Object: pod, Old: old}))
	return pod
}

// describe gives the seconds of each toleration, with -1 for ever, and whose it is.
func describe(pod *corev1.Pod) (text string) {
	for _, t := range pod.Spec.Tolerations {
		text += fmt.Sprint(ptr.Deref(t.TolerationSeconds, -1), map[bool]string{true: " given, ", false: " own, "}[podstate.Given(pod, t)])
	}
	return text + fmt.Sprint(len(pod.Annotations), " annotations")
}

func TestOwnTolerationsWin(t *testing.T) {
	unreachable := func(seconds int64) []corev1.Toleration {
		return []corev1.Toleration{{Key: corev1.TaintNodeUnreachable, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: &seconds}}
	}
	for _, c := range []struct {
		own                     []corev1.Toleration
		setting, created, later string
	}{
		{nil, "5m", "300 given, 300 given, 0 annotations", "7 given, 7 given, 1 annotations"},
		{nil, "1500ms", "2 given, 2 given, 1 annotations", "7 given, 7 given, 1 annotations"},
		{nil, "never", "-1 given, -1 given, 1 annotations", "7 given, 7 given, 1 annotations"},
		{unreachable(1), "5m", "1 own, 300 given, 0 annotations", "1 own, 7 given, 1 annotations"},
		{unreachable(300), "5m", "300 own, 300 given, 1 annotations", "300 own, 7 given, 1 annotations"},
		{unreachable(20), "20s", "20 own, 20 given, 1 annotations", "20 own, 7 given, 1 annotations"},
		{[]corev1.Toleration{{Operator: corev1.TolerationOpExists}}, "0", "-1 own, 0 annotations", "-1 own, 0 annotations"},
	} {
		manifest := fixture.PodOn("pod", "a", c.own...)
		created := admit(t, c.setting, manifest, nil)
		fixture.Same(t, "created", describe(created), c.created)
		fixture.Same(t, "replaced by its manifest", admit(t, c.setting, manifest, created), created)
		fixture.Same(t, "under another setting", describe(admit(t, "7s", created, created)), c.later)
	}
}

func TestAnEditedTolerationBecomesThePodsOwn(t *testing.T) {
	for _, setting := range []string{"5m", "never"} {
		old := admit(t, setting, fixture.Pod("pod"), nil)
		edited := old.DeepCopy()
		edited.Spec.Tolerations[1].TolerationSeconds = new(int64(9))
		fixture.Same(t, setting, describe(admit(t, "1m", edited, old)), "60 given, 9 own, 1 annotations")
	}
}

func TestBadSettings(t *testing.T) {
	for _, text := range []string{"", "30", "-1s", "soon", "999999999h"} {
		_, err := podstate.ParseFailover(text)
		fixture.Same(t, text, fmt.Sprint(err), fmt.Sprintf(`%q is neither a duration such as 30s or 5m, nor "never"`, text))
	}
}

func TestNothingElseInTheWritePathGivesTolerations(t *testing.T) {
	c := cluster.New(t)
	after, err := podstate.ParseFailover("20s")
	fixture.Must(t, err)
	c.Registry.AddMutator(New(after))
	created := fixture.Create(t, client.Pods(c), fixture.Pod("pod"))
	fixture.Same(t, "created", describe(created), "20 given, 20 given, 1 annotations")
	replaced, err := client.Pods(c).Update(t.Context(), &corev1.Pod{ObjectMeta: fixture.Meta("pod"), Spec: created.Spec})
	fixture.Must(t, err)
	fixture.Same(t, "replaced without the annotation", replaced.ResourceVersion, created.ResourceVersion)
}
