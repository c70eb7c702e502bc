package volume

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
)

func TestMountsAreOrderedAndHaveTheirMountPoints(t *testing.T) {
	f := newFixture(t, `volumes: [{name: config, configMap: {name: app}}, {name: data, emptyDir: {}}], containers: [{name: main, volumeMounts: [
		{name: data, mountPath: /etc/app/cache/, mountPropagation: HostToContainer},
		{name: config, mountPath: /etc/app/extra.conf, subPath: a},
		{name: config, mountPath: etc/app},
		{name: data, mountPath: /data, readOnly: true}]}]`)
	dir := f.start()["/etc/app"]
	var got []string
	for _, mount := range must(f.mounts()) {
		got = append(got, fmt.Sprint(mount.ContainerPath, " ", mount.ReadOnly, " ", mount.Propagation))
	}
	if want := "/data true None, /etc/app true None, /etc/app/cache false HostToContainer, /etc/app/extra.conf true None"; strings.Join(got, ", ") != want {
		t.Errorf("got %q", got)
	}
	f.objects["app"] = map[string]string{"a": "new"}
	check(t, f.sync())
	if visible(dir) != "a cache extra.conf" || !must(os.Stat(dir+"/cache")).IsDir() || must(os.Stat(dir+"/extra.conf")).IsDir() {
		t.Errorf("the outer volume shows %s", visible(dir))
	}
}

func TestSubPathOfAConfigMapChangesOnlyAtARestart(t *testing.T) {
	f := newFixture(t, "volumes: [{name: v, configMap: {name: app}}], containers: [{name: main, volumeMounts: [{name: v, mountPath: /a, subPath: a}]}]")
	pin := f.start()["/a"]
	f.objects["app"] = map[string]string{"a": "new"}
	check(t, f.sync())
	wantFiles(t, pin, map[string]string{"": "644 0:0 1"})
	wantFiles(t, f.start()["/a"], map[string]string{"": "644 0:0 new"})
	if count := strings.Count(string(must(os.ReadFile("/proc/self/mountinfo"))), pin); count != 1 {
		t.Errorf("%d mounts are stacked on the pin", count)
	}
}

func TestSubPaths(t *testing.T) {
	f := newFixture(t, "securityContext: {fsGroup: 9}, volumes: [{name: v, emptyDir: {}}]")
	dir, outside := f.start()["/v"], t.TempDir()
	check(t, errors.Join(os.MkdirAll(dir+"/real/deep", 0o700), os.WriteFile(dir+"/real/file", []byte("inside"), 0o600), unix.Mkfifo(dir+"/pipe", 0o600)))
	for link, target := range map[string]string{
		"relative": "real/deep/..", "absolute": dir + "/real", "out": outside, "up": "..", "real/far": "../../v", "loop": "loop", "sibling": dir + "2", "dangling": "nothing",
	} {
		check(t, os.Symlink(target, dir+"/"+link))
	}
	resolve := func(expression string) ([]Mount, error) {
		f.pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "v", MountPath: "/v", SubPathExpr: expression}}
		return f.mounts()
	}
	for expression, want := range map[string]string{
		"relative/file": "real/file", "absolute/file": "real/file", "./real//deep/": "real/deep", "logs/$(POD)": "logs/web", "pipe": "pipe", ".": ".",
	} {
		if pin := must(resolve(expression))[0].HostPath; !os.SameFile(must(os.Stat(pin)), must(os.Stat(dir+"/"+want))) {
			t.Errorf("%s is not %s", expression, want)
		}
	}
	wantFiles(t, dir, map[string]string{"logs": "2777 0:9", "logs/web": "2777 0:9"})
	for expression, reason := range map[string]string{
		"out": "leads out", "out/new": "leads out", "up": "leads out", "real/far": "leads out", "sibling": "leads out", "loop": "symbolic links",
		"dangling": "no such file", "real/file/x": "not a directory", "$(UP)/x": "'..'", "/etc": "relative",
		"a/$(EMPTY)": "missing value for EMPTY", "$(UNSET)": "missing value for UNSET",
	} {
		_, err := resolve(expression)
		wantError(t, err, reason)
	}
	if visible(outside) != "" {
		t.Error("something was made outside the volume")
	}
}

func TestSubPathStaysInsideWhileAContainerSwapsInALink(t *testing.T) {
	f := newFixture(t, "volumes: [{name: v, emptyDir: {medium: Memory}}]")
	dir, outside := f.start()["/v"], t.TempDir()
	check(t, errors.Join(os.MkdirAll(dir+"/a/b", 0o700), os.Mkdir(outside+"/b", 0o700), os.Symlink(outside, dir+"/link")))
	inside := must(os.Stat(dir + "/a/b"))
	f.pod.Spec.Containers[0].VolumeMounts[0].SubPath = "a/b"
	var stop atomic.Bool
	var swapper sync.WaitGroup
	defer swapper.Wait()
	defer stop.Store(true)
	swapper.Go(func() {
		for !stop.Load() {
			must(0, unix.Renameat2(unix.AT_FDCWD, dir+"/a", unix.AT_FDCWD, dir+"/link", unix.RENAME_EXCHANGE))
		}
	})
	for pinned := 0; pinned < 200; {
		mounts, err := f.mounts()
		if err != nil {
			wantError(t, err, "leads out")
		} else if pinned++; !os.SameFile(inside, must(os.Stat(mounts[0].HostPath))) {
			t.Fatal("the subPath left the volume")
		}
	}
}

func TestTearDownNeverRemovesThroughAMount(t *testing.T) {
	host := t.TempDir()
	check(t, os.MkdirAll(host+"/sub/disk", 0o700))
	f := newFixture(t, `volumes: [{name: host, hostPath: {path: "`+host+`"}}, {name: data, emptyDir: {}}], containers: [{name: main, volumeMounts: [
		{name: host, mountPath: /host, subPath: sub}, {name: data, mountPath: /data}]}]`)
	data := f.start()["/data"]
	// This mount of the host's also appears beneath the subPath's pin, by propagation.
	check(t, unix.Mount("tmpfs", host+"/sub/disk", "tmpfs", 0, ""))
	defer func() { check(t, unix.Unmount(host+"/sub/disk", 0)) }()
	check(t, errors.Join(
		os.WriteFile(host+"/sub/file", []byte("kept"), 0o600), os.WriteFile(host+"/sub/disk/file", []byte("kept"), 0o600),
		os.MkdirAll(data+"/odd name/bound", 0o700), os.WriteFile(data+"/file", nil, 0o600), os.Symlink(host, data+"/link"),
		// What a container with Bidirectional propagation can leave.
		unix.Mount(host, data+"/odd name/bound", "", unix.MS_BIND|unix.MS_REC, ""),
		unix.Mount(host+"/sub/file", data+"/file", "", unix.MS_BIND, ""),
	))
	for i := range 3000 {
		check(t, os.WriteFile(fmt.Sprint(data, "/", i), nil, 0o600))
	}
	busy := must(os.Open(data + "/odd name/bound"))
	defer busy.Close()
	check(t, f.TearDown(f.pod.UID))
	wantFiles(t, host, map[string]string{"sub/file": "600 0:0 kept", "sub/disk/file": "600 0:0 kept"})
	if left := visible(f.podsDir) + visible(f.runDir); left != "" {
		t.Errorf("%s is left", left)
	}
}
