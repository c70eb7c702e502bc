package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func (c *cluster) containerField(pod, path string) func() string {
	return c.field("pod "+pod, ".status.containerStatuses[0]."+path)
}

func TestAPodIsIsolatedAndLimited(t *testing.T) {
	c := startCluster(t)
	script := `echo "$$ $(hostname) $GREETING $PWD"; ip -o -4 address show eth0 | awk '{print $4}'; ls /proc | grep -c '^[0-9]'`
	c.apply(shellPod("look", strings.ReplaceAll(script, "$$", "$$$$"), "restartPolicy: Never,", "workingDir: /tmp, env: [{name: GREETING, value: hi}],") +
		shellPod("hog", "exec dd if=/dev/zero of=/dev/null bs=200M count=1", "restartPolicy: Never,", "resources: {limits: {memory: 32Mi}},"))
	c.eventually("Succeeded", c.field("pod look", ".status.phase"))
	lines := strings.Split(c.kubectl("logs look"), "\n")
	same(t, lines[0], "1 look hi /tmp")
	contains(t, lines[1], c.field("pod look", ".status.podIP")()+"/")
	same(t, len(lines[2]), 1)
	c.eventually("OOMKilled", c.containerField("hog", "state.terminated.reason"))
}

func TestRestartPolicies(t *testing.T) {
	c := startCluster(t)
	c.apply(shellPod("always", "echo done", "", "") + shellPod("retried", "echo boom; exit 7", "restartPolicy: OnFailure,", "") +
		shellPod("succeeded", "true", "restartPolicy: OnFailure,", "") + shellPod("failed", "exit 3", "restartPolicy: Never,", ""))
	for pod, code := range map[string]string{"always": "0", "retried": "7"} {
		c.eventually("CrashLoopBackOff", c.containerField(pod, "state.waiting.reason"))
		same(t, c.containerField(pod, "lastState.terminated.exitCode")(), code)
		same(t, c.field("pod "+pod, ".status.phase")(), "Running")
	}
	same(t, c.kubectl("logs retried --previous"), "boom")
	c.eventually("Failed Succeeded", c.field("pod failed succeeded", ".items[*].status.phase"))
	same(t, c.field("pod failed succeeded", ".items[*].status.containerStatuses[0].restartCount")(), "0 0")
	same(t, c.containerField("failed", "state.terminated.exitCode")(), "3")
}

func TestTheStopSignalComesFirstAndTheKillAfterTheGracePeriod(t *testing.T) {
	c := startCluster(t)
	loop := "; echo up; while :; do sleep 0.1; done"
	c.apply(shellPod("polite", "trap 'echo bye; exit 0' TERM"+loop, "terminationGracePeriodSeconds: 3600,", "") +
		shellPod("stubborn", "trap 'echo no' TERM"+loop, "terminationGracePeriodSeconds: 2,", ""))
	for pod, want := range map[string]string{"polite": "0", "stubborn": "137"} {
		c.eventuallyShows("up", "logs "+pod)
		c.kubectl("patch pod "+pod+" -p", `{"metadata":{"finalizers":["example.com/inspect"]}}`)
		c.kubectl("delete pod --wait=false " + pod)
		c.eventually(want, c.containerField(pod, "state.terminated.exitCode"))
	}
}

func TestADeletedPodLeavesNothing(t *testing.T) {
	c := startCluster(t)
	c.apply(shellPod("p", "sleep 600 & exec sleep 600", "terminationGracePeriodSeconds: 1, volumes: [{name: v, emptyDir: {medium: Memory}}],",
		"volumeMounts: [{name: v, mountPath: /v}],"))
	c.kubectl("wait pod/p --for=condition=Ready")
	uid := c.field("pod p", ".metadata.uid")()
	traces := func() string {
		var found []string
		note := func(what string, present bool) {
			if present {
				found = append(found, what)
			}
		}
		mounts, _ := os.ReadFile("/proc/self/mountinfo")
		links, _ := c.Command(t.Context(), "ip", "-o", "link").Output()
		note("mounts", strings.Contains(string(mounts), uid))
		note("link", strings.Contains(string(links), "vethm"))
		for _, root := range []string{"/sys/fs/cgroup", "/run/mini", c.DataDir} {
			note(root, holdsName(root, uid))
		}
		return strings.Join(found, " ")
	}
	same(t, traces(), fmt.Sprint("mounts link /sys/fs/cgroup /run/mini ", c.DataDir))
	c.kubectl("delete pod p")
	c.eventually("", traces)
}

func holdsName(root, part string) (found bool) {
	_ = filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if found = err == nil && strings.Contains(entry.Name(), part); found {
			return filepath.SkipAll
		}
		return nil
	})
	return found
}
