package podspec

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestPullPolicy(t *testing.T) {
	const digest = "@sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
	for image, want := range map[string]corev1.PullPolicy{
		"nginx":                    corev1.PullAlways,
		"nginx:latest":             corev1.PullAlways,
		"nginx:latest" + digest:    corev1.PullAlways,
		"localhost:5000/nginx":     corev1.PullAlways,
		"localhost:5000/nginx:1.2": corev1.PullIfNotPresent,
		"nginx" + digest:           corev1.PullIfNotPresent,
		"NGINX":                    corev1.PullIfNotPresent,
		"":                         corev1.PullIfNotPresent,
	} {
		if got := pullPolicyFor(image); got != want {
			t.Errorf("%q: got %s", image, got)
		}
	}
}

func TestQOSClass(t *testing.T) {
	const full = "{resources: {limits: {cpu: 1, memory: 1Gi}}}"
	for text, want := range map[string]corev1.PodQOSClass{
		"containers: [{}]": corev1.PodQOSBestEffort,
		"containers: [{resources: {limits: {cpu: 0, ephemeral-storage: 1Gi}}}]": corev1.PodQOSBestEffort,
		"containers: [" + full + "]": corev1.PodQOSGuaranteed,
		"containers: [{resources: {limits: {cpu: 1, memory: 1Gi}, requests: {cpu: 1000m}}}]": corev1.PodQOSGuaranteed,
		"containers: [{resources: {limits: {cpu: 1, memory: 1Gi}, requests: {cpu: 0}}}]":     corev1.PodQOSBurstable,
		"containers: [{resources: {limits: {cpu: 1}}}]":                                      corev1.PodQOSBurstable,
		"{containers: [" + full + "], initContainers: [{}]}":                                 corev1.PodQOSBurstable,
	} {
		var spec corev1.PodSpec
		if err := yaml.UnmarshalStrict([]byte(text), &spec); err != nil {
			t.Fatal(err)
		}
		DefaultPod(&spec)
		if got := QOSClass(&spec); got != want {
			t.Errorf("%s: got %s", text, got)
		}
	}
}
