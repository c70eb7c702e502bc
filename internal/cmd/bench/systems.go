package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"mini/internal/atomicfile"
	"mini/internal/testenv/sandbox"
	"mini/internal/testenv/site"
	"mini/internal/testenv/testimage"
)

// system is a cluster of one node: mini or Kubernetes.
type system interface {
	kubernetes.Interface
	ClientConfig() (*rest.Config, error)
	// Processes are all but the workloads.
	Processes() []int
	Log() string
	// stop ends the pods too.
	stop() error
}

// cluster is a server with the administrator's client.
type cluster struct {
	*site.Mini
	*kubernetes.Clientset
}

func (c *cluster) start(ctx context.Context) (err error) {
	if err = c.Start(); err == nil {
		c.Clientset, err = c.Connect(ctx)
	}
	return err
}

func (c *cluster) stop() error {
	if output, err := c.Command(context.Background(), c.Binary, "killall", "--data-dir", c.DataDir).CombinedOutput(); err != nil {
		return fmt.Errorf("mini killall: %w: %s", err, output)
	}
	return nil
}

// controlPlane starts a server without a node.
func controlPlane(ctx context.Context, lan *site.Site, o options) (*cluster, error) {
	server, err := lan.NewServer(o.binary, "--disable-agent")
	if err != nil {
		return nil, err
	}
	c := &cluster{Mini: server}
	return c, c.start(ctx)
}

// install copies the binary, so that its pages are shared with no other process.
func install(built, host string) (string, error) {
	source, err := os.Open(built)
	if err != nil {
		return "", err
	}
	defer source.Close()
	path := filepath.Join(sandbox.Scratch(), host, "mini")
	return path, atomicfile.Copy(path, source, 0o755)
}

func addImage(m *site.Mini) error { return saveImage(filepath.Join(m.ImageDir(), "busybox.tar")) }

func saveImage(path string) error {
	image, err := testimage.Busybox()
	if err != nil {
		return err
	}
	return testimage.Save(path, imageName, image)
}

// coldStart times a first start, with no keys, no store and the image still an archive.
func coldStart(ctx context.Context, lan *site.Site, binary string, flags ...string) (*cluster, time.Duration, error) {
	server, err := lan.NewServer(binary, flags...)
	if err != nil {
		return nil, 0, err
	}
	c := &cluster{Mini: server}
	took, err := c.coldStart(ctx)
	return c, took, err
}

func (c *cluster) coldStart(ctx context.Context) (_ time.Duration, err error) {
	if c.Binary, err = install(c.Binary, c.Name); err == nil {
		err = addImage(c.Mini)
	}
	began := time.Now()
	if err == nil {
		err = c.Start()
	}
	if err == nil {
		err = firstPod(ctx, c, &c.Clientset, c.Exited())
	}
	return time.Since(began), err
}

// reference is Kubernetes, from scripts/upstream, with its data on the same disk as mini's.
type reference struct {
	*kubernetes.Clientset
	host        *site.Host
	script, dir string
}

// startReference is coldStart's counterpart. Its clock leaves out the script's making of keys and namespaces.
func startReference(ctx context.Context, lan *site.Site) (*reference, time.Duration, error) {
	root, errRoot := sandbox.RepositoryRoot()
	host, err := lan.AddHost()
	if err := errors.Join(errRoot, err); err != nil {
		return nil, 0, err
	}
	r := &reference{host: host, script: filepath.Join(root, "scripts", "upstream"), dir: filepath.Join(sandbox.Scratch(), host.Name)}
	if err := saveImage(r.dir + ".tar"); err != nil {
		return nil, 0, err
	}
	up, failed := make(chan error, 1), make(chan struct{})
	go func() {
		err := r.run("up", r.dir, "--netns", host.Name, "--image", r.dir+".tar")
		if up <- err; err != nil {
			close(failed)
		}
	}()
	err = firstPod(ctx, r, &r.Clientset, failed)
	ready := time.Now()
	err = errors.Join(err, <-up)
	timings, _ := os.ReadFile(filepath.Join(r.dir, "timings"))
	began, errTimings := numberAfter(string(timings), "\nprograms ")
	if err := errors.Join(err, errTimings); err != nil {
		return nil, 0, errors.Join(err, r.stop())
	}
	return r, ready.Sub(time.UnixMicro(int64(began * 1e6))), nil
}

func (r *reference) run(args ...string) error {
	cmd := r.host.Command(context.Background(), r.script, args...)
	cmd.Env = append(os.Environ(), "UPSTREAM_QPS=5000")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("scripts/upstream %s: %w: %s", args[0], err, output)
	}
	return nil
}

func (r *reference) stop() error { return r.run("down", r.dir) }

func (r *reference) ClientConfig() (*rest.Config, error) {
	config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(r.dir, "kubeconfig"))
	if err != nil {
		return nil, err
	}
	config.Dial, config.QPS = r.host.Dial, -1
	return config, nil
}

func (r *reference) Log() string {
	log, _ := os.ReadFile(filepath.Join(r.dir, "log", "kubelet.log"))
	return string(log[max(0, len(log)-4096):])
}

// Processes are those in the cluster's cgroup, shims and pause containers among them, less the script's own.
func (r *reference) Processes() (pids []int) {
	groups, _ := os.ReadFile(filepath.Join(r.dir, "cgroups"))
	first, _, _ := strings.Cut(string(groups), "\n")
	leftOut := []string{"unshare ", "bash ", "sleep infinity ", strings.Join(workload, " ") + " "}
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range processes {
		group, _ := os.ReadFile(dir + "/cgroup")
		words, _ := os.ReadFile(dir + "/cmdline")
		command := strings.ReplaceAll(string(words), "\x00", " ")
		if command != "" && strings.Contains(string(group), "/"+filepath.Base(first)) &&
			!slices.ContainsFunc(leftOut, func(start string) bool { return strings.HasPrefix(command, start) }) {
			pid, _ := strconv.Atoi(filepath.Base(dir))
			pids = append(pids, pid)
		}
	}
	return pids
}
