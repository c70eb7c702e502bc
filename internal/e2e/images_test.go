package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	corev1 "k8s.io/api/core/v1"

	"mini/internal/testenv/testimage"
)

const registry = "127.0.0.1:5000"

// startRegistry runs Debian's docker-registry on the cluster's host.
func (c *cluster) startRegistry() {
	dir := c.t.TempDir()
	config := filepath.Join(dir, "config.yaml")
	must(c.t, os.WriteFile(config, fmt.Appendf(nil, "version: 0.1\nstorage: {filesystem: {rootdirectory: %s}}\nhttp: {addr: %q}\n", dir, registry), 0o600))
	process := c.Command(c.t.Context(), "docker-registry", "serve", config)
	must(c.t, process.Start())
	c.t.Cleanup(func() { _ = process.Wait() })
	c.eventually("{}", func() string {
		answer, _ := c.Get("http://" + registry + "/v2/")
		return answer
	})
}

func (c *cluster) push(tag, page string) {
	image, err := testimage.Nginx(page)
	must(c.t, err)
	reference, err := name.ParseReference(registry + "/" + tag)
	must(c.t, err)
	must(c.t, remote.Write(reference, image, remote.WithTransport(&http.Transport{DialContext: c.Dial})))
}

func TestImagesComeFromARegistryAsThePullPolicySays(t *testing.T) {
	c := startCluster(t)
	c.startRegistry()
	c.push("web:stable", "first")
	c.kubectl("create deployment hello --image=" + registry + "/web:stable")
	c.rollout("hello")
	// Without a probe a pod is Ready before it listens.
	c.eventually("first", c.pages)
	contains(t, c.field("pods", ".items[0].status.containerStatuses[0].imageID")(), registry+"/web@sha256:")

	c.push("web:stable", "second")
	c.kubectl("rollout restart deployment/hello")
	c.rollout("hello")
	c.eventually("first", c.pages)
	c.kubectl("patch deployment hello -p", `{"spec":{"template":{"spec":{"containers":[{"name":"web","imagePullPolicy":"Always"}]}}}}`)
	c.rollout("hello")
	c.eventually("second", c.pages)
}

func TestAMissingImageBacksOffAndStartsOnceItExists(t *testing.T) {
	c := startCluster(t)
	c.startRegistry()
	c.kubectl("run never --image-pull-policy=Never --image=" + registry + "/web:late")
	c.eventually("ErrImageNeverPull", c.containerField("never", "state.waiting.reason"))
	var reasons []string
	stop := c.observePods(func(pods []*corev1.Pod) {
		for _, pod := range pods {
			if statuses := pod.Status.ContainerStatuses; pod.Name == "late" && len(statuses) > 0 && statuses[0].State.Waiting != nil {
				reasons = append(reasons, statuses[0].State.Waiting.Reason)
			}
		}
	})
	c.kubectl("run late --image=" + registry + "/web:late")
	c.eventually("ImagePullBackOff", c.containerField("late", "state.waiting.reason"))
	c.push("web:late", "here")
	c.kubectl("wait pod/late --for=condition=Ready --timeout=100s")
	stop()
	contains(t, strings.Join(reasons, " "), "ErrImagePull ImagePullBackOff")
}

func TestABadArchiveFailsThatImageAndNothingElse(t *testing.T) {
	c := newCluster(t)
	whole, err := os.ReadFile(filepath.Join(archives, "nginx-1.28.tar"))
	must(t, err)
	must(t, os.WriteFile(filepath.Join(c.ImageDir(), "cut.tar"), whole[:len(whole)/2], 0o600))
	escaping, err := testimage.New(v1.Config{}, []testimage.Entry{testimage.File("../../escaped", 0o644, "")})
	must(t, err)
	must(t, testimage.Save(filepath.Join(c.ImageDir(), "escaping.tar"), "escaping:1", escaping))
	layered, err := testimage.Busybox()
	must(t, err)
	for _, layer := range [][]testimage.Entry{
		{testimage.File("a/gone", 0o644, ""), testimage.File("a/kept", 0o644, ""), testimage.File("b/old", 0o644, "")},
		{testimage.File("a/.wh.gone", 0o644, ""), testimage.File("b/.wh..wh..opq", 0o644, ""), testimage.File("b/new", 0o644, "")},
	} {
		layered, err = testimage.Append(layered, layer...)
		must(t, err)
	}
	must(t, testimage.Save(filepath.Join(c.ImageDir(), "layered.tar"), "layered:1", layered))

	c.start()
	c.kubectl("run layered --image=layered:1 --restart=Never -- sh -c", "echo /a/* /b/*")
	c.eventuallyShows("/a/kept /b/new", "logs layered")
	contains(t, c.Log(), "cut.tar", "cut off", "escaping.tar", "outside")
	same(t, holdsName(filepath.Dir(c.DataDir), "escaped"), false)
}
