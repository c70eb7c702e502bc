package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"mini/internal/testenv/site"
)

const (
	definitions, secrets, secretBytes = 50, 400, 500_000
	listedPods                        = 10_000
	mebibyte                          = 1 << 20

	unreadHeap = "50 large CRDs and 200 MB of Secrets, unread: heap added"
)

// measureUnread counts garbage too, as nothing can ask a server to collect it.
func measureUnread(ctx context.Context, lan *site.Site, o options) ([]figure, error) {
	c, err := controlPlane(ctx, lan, o)
	if err != nil {
		return nil, err
	}
	defer c.Signal(syscall.SIGTERM)
	heap := func() (float64, error) {
		// A server finds that it is at rest within 6 s, and only then collects.
		time.Sleep(2 * settle)
		page, err := c.RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
		if err != nil {
			return 0, err
		}
		bytes, err := numberAfter(string(page), "\ngo_memstats_heap_inuse_bytes")
		return bytes / mebibyte, err
	}
	empty, err := heap()
	if err == nil {
		err = c.storeUnread(ctx)
	}
	if err != nil {
		return nil, err
	}
	full, err := heap()
	c.Signal(syscall.SIGTERM)
	if err := errors.Join(err, c.start(ctx)); err != nil {
		return nil, err
	}
	restarted, err := heap()
	return []figure{
		single(unreadHeap, "MiB", full-empty).within(atMost(30)),
		single(unreadHeap+", after a restart", "MiB", restarted-empty).within(atMost(30)),
	}, err
}

func (c *cluster) storeUnread(ctx context.Context) error {
	for i := range secrets {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("release-", i)}, Data: map[string][]byte{"release": make([]byte, secretBytes)}}
		_, _ = rand.Read(secret.Data["release"])
		if _, err := c.CoreV1().Secrets(metav1.NamespaceDefault).Create(ctx, secret, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	for i := range definitions {
		body, err := json.Marshal(largeDefinition(i))
		if err == nil {
			err = c.RESTClient().Post().AbsPath("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").
				SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body).Do(ctx).Error()
		}
		if err != nil {
			return fmt.Errorf("create a definition: %w", err)
		}
	}
	return nil
}

// largeDefinition has 2,000 described fields and 40 rules, in about 500 kB.
func largeDefinition(number int) map[string]any {
	type object = map[string]any
	sections := object{}
	for section := range 40 {
		fields := object{}
		for field := range 50 {
			fields[fmt.Sprint("field", field)] = object{"type": "string", "maxLength": 100, "description": strings.Repeat(rand.Text(), 8)}
		}
		sections[fmt.Sprint("section", section)] = object{"type": "object", "properties": fields,
			"x-kubernetes-validations": []object{{"rule": "!has(self.field0) || has(self.field1)"}}}
	}
	schema := object{"type": "object", "properties": object{"spec": object{"type": "object", "properties": sections}}}
	plural := fmt.Sprint("widgets", number)
	return object{
		"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": object{"name": plural + ".example.com"},
		"spec": object{
			"group": "example.com", "scope": "Namespaced", "names": object{"kind": fmt.Sprint("Widget", number), "plural": plural},
			"versions": []object{{"name": "v1", "served": true, "storage": true, "schema": object{"openAPIV3Schema": schema}}},
		},
	}
}

func measureLists(ctx context.Context, lan *site.Site, o options) (figures []figure, err error) {
	c, err := controlPlane(ctx, lan, o)
	if err != nil {
		return nil, err
	}
	defer c.Signal(syscall.SIGTERM)
	if err := concurrently(listedPods, func(i int) error {
		pod := burstPod(i, "listed", false)
		// No loop has work with a pod that waits for another scheduler.
		pod.Spec.SchedulerName = "absent"
		_, err := c.CoreV1().Pods(metav1.NamespaceDefault).Create(ctx, pod, metav1.CreateOptions{})
		return err
	}); err != nil {
		return nil, err
	}
	for _, form := range [][2]string{
		{"JSON", runtime.ContentTypeJSON}, {"protobuf", runtime.ContentTypeProtobuf}, {"table", "application/json;as=Table;g=meta.k8s.io;v=v1"},
	} {
		for _, coding := range []string{"identity", "gzip"} {
			added, size, err := c.listAfterRestart(ctx, form[1], coding)
			if err != nil {
				return nil, err
			}
			name := fmt.Sprintf("A list of 10,000 pods, %s, %s: ", form[0], coding)
			figures = append(figures, single(name+"peak memory added", "MiB", added), single(name+"sent", "MiB", size))
		}
	}
	return figures, nil
}

// listAfterRestart begins with a server that has given back its free memory, so that a list cannot
// hide in what the creations or an earlier list left behind.
func (c *cluster) listAfterRestart(ctx context.Context, accept, coding string) (added, size float64, err error) {
	c.Signal(syscall.SIGTERM)
	if err := c.start(ctx); err != nil {
		return 0, 0, err
	}
	config, err := c.ClientConfig()
	if err != nil {
		return 0, 0, err
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return 0, 0, err
	}
	list := func(query string) (int64, error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, config.Host+"/api/v1/pods"+query, nil)
		if err != nil {
			return 0, err
		}
		request.Header = http.Header{"Accept": {accept}, "Accept-Encoding": {coding}}
		response, err := client.Do(request)
		if err != nil {
			return 0, err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return 0, fmt.Errorf("list pods: %s", response.Status)
		}
		return io.Copy(io.Discard, response.Body)
	}
	// A short list does what is done only once.
	if _, err := list("?limit=10"); err != nil {
		return 0, 0, err
	}
	var sent int64
	added, err = c.peakAdded(func() (err error) {
		sent, err = list("")
		return err
	})
	return added, float64(sent) / mebibyte, err
}
