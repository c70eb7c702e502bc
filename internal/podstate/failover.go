package podstate

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// FailoverAnnotation tells the tolerations that the cluster gave a pod from the pod's own. It
	// lists them as given: "not-ready=20,unreachable=never". One that no longer reads so has been
	// edited, and is the pod's own.
	FailoverAnnotation = "mini/default-tolerations"
	// usualDefaults is what a pod without the annotation was given, so most pods need none.
	usualDefaults = "not-ready=300,unreachable=300"

	usualFailoverSeconds = 300
	never                = "never"
	taintPrefix          = "node.kubernetes.io/"
)

// Failover is how long a pod stays on a node that is not ready, unless it says otherwise. The zero
// value is five minutes.
type Failover struct {
	set, never bool
	seconds    int64
}

// ParseFailover reads a duration, which it rounds up to seconds, or "never".
func ParseFailover(text string) (Failover, error) {
	if strings.EqualFold(text, never) {
		return Failover{set: true, never: true}, nil
	}
	after, err := time.ParseDuration(text)
	if err != nil || after < 0 {
		return Failover{}, fmt.Errorf("%q is neither a duration such as 30s or 5m, nor %q", text, never)
	}
	seconds := int64(after / time.Second)
	if after%time.Second != 0 {
		seconds++
	}
	return Failover{set: true, seconds: seconds}, nil
}

// Seconds gives nil for never.
func (f Failover) Seconds() *int64 {
	switch {
	case !f.set:
		return new(int64(usualFailoverSeconds))
	case f.never:
		return nil
	}
	return &f.seconds
}

// Governs reports whether a taint is one of the two that the setting is about.
func Governs(taint string) bool {
	return taint == corev1.TaintNodeNotReady || taint == corev1.TaintNodeUnreachable
}

func entry(t corev1.Toleration) string {
	after := never
	if t.TolerationSeconds != nil {
		after = strconv.FormatInt(*t.TolerationSeconds, 10)
	}
	return strings.TrimPrefix(t.Key, taintPrefix) + "=" + after
}

// Given reports whether a pod has a toleration from the cluster, rather than from its author.
func Given(pod *corev1.Pod, t corev1.Toleration) bool {
	if !Governs(t.Key) || t.Operator != corev1.TolerationOpExists || t.Effect != corev1.TaintEffectNoExecute {
		return false
	}
	given, noted := pod.Annotations[FailoverAnnotation]
	if !noted {
		given = usualDefaults
	}
	return slices.Contains(strings.Split(given, ","), entry(t))
}

// Outdated reports whether a pod was given its tolerations under another setting.
func (f Failover) Outdated(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		return Given(pod, t) && entry(t) != entry(f.toleration(t.Key))
	})
}

func (f Failover) toleration(taint string) corev1.Toleration {
	return corev1.Toleration{Key: taint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: f.Seconds()}
}

// Give brings up to date the tolerations that a pod has from the cluster, and adds those that it
// lacks. The caller must be free to change the pod.
func (f Failover) Give(pod *corev1.Pod) {
	var given []string
	for _, taint := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		want, tolerations := f.toleration(taint), pod.Spec.Tolerations
		covers := func(t corev1.Toleration) bool {
			return (t.Key == taint || t.Key == "") && (t.Effect == corev1.TaintEffectNoExecute || t.Effect == "")
		}
		switch i := slices.IndexFunc(tolerations, func(t corev1.Toleration) bool { return covers(t) && Given(pod, t) }); {
		case i >= 0:
			tolerations[i] = want
		case slices.ContainsFunc(tolerations, covers):
			continue
		default:
			pod.Spec.Tolerations = append(pod.Spec.Tolerations, want)
		}
		given = append(given, entry(want))
	}
	delete(pod.Annotations, FailoverAnnotation)
	// The annotation is left out wherever the pod reads the same without it.
	var implied []string
	for _, t := range pod.Spec.Tolerations {
		if Given(pod, t) {
			implied = append(implied, entry(t))
		}
	}
	if slices.Sort(implied); !slices.Equal(implied, given) {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, FailoverAnnotation, strings.Join(given, ","))
	}
}
