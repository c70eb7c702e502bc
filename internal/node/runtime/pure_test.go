package runtime

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestResolveUser(t *testing.T) {
	root := t.TempDir()
	check(t, errors.Join(os.Mkdir(root+"/etc", 0o755),
		// An absolute link, which must be read in the image and not on the host.
		os.Symlink("/../accounts", root+"/etc/passwd"),
		os.WriteFile(root+"/accounts", []byte("root:x:0:0:::\nweb:x:33:34:::\nhuge:x:4294967296:1:::\n"), 0o644),
		os.WriteFile(root+"/etc/group", []byte("media:x:44:web,other\nstaff:x:50:\n"), 0o644)))
	for _, test := range []struct {
		identity Identity
		want     string
	}{
		{Identity{}, "{0 0 [0]}"},
		{Identity{ImageUser: "web"}, "{33 34 [34 44]}"},
		{Identity{ImageUser: "33:staff", Groups: []int64{44, 1}}, "{33 50 [1 44 50]}"},
		{Identity{ImageUser: "web", IgnoreImageGroups: true}, "{33 34 [34]}"},
		{Identity{ImageUser: "web:staff", UID: new(int64(1000))}, "{1000 0 [0]}"},
		{Identity{ImageUser: "web", GID: new(int64(9))}, "{33 9 [9 44]}"},
		{Identity{ImageUser: "ghost"}, `user "ghost" is not`},
		{Identity{ImageUser: "web:ghost"}, `group "ghost" is not`},
		{Identity{ImageUser: "4294967296"}, "out of range"},
		{Identity{ImageUser: "huge"}, "out of range"},
	} {
		if got := fmt.Sprint(resolveUser(root, test.identity)); !strings.Contains(got, test.want) {
			t.Errorf("%+v: got %s, want %s", test.identity, got, test.want)
		}
	}
	check(t, errors.Join(os.Remove(root+"/accounts"), syscall.Mkfifo(root+"/accounts", 0o600)))
	if _, err := resolveUser(root, Identity{}); err == nil {
		t.Error("a FIFO passed for /etc/passwd")
	}
}

// The kernel is played by plain files here: this checks the choice, not cgroup v2.
func TestChooseParentV2(t *testing.T) {
	for _, test := range []struct{ name, own, procs, want, moved string }{
		{"the true root", "/", "", "/", ""},
		{"a login session", "/user/session", "7 8", "/user/session", "7 8"},
		{"a second start there", "/user/session/" + hostLeaf, "", "/user/session", ""},
		{"processes that we cannot see", "/user/session", "0 8", "/user", ""},
		{"the root of a container", "/", "1", "/", "1"},
		{"no way out", "/", "0", "", ""},
	} {
		mountpoint := t.TempDir()
		dir := filepath.Join(mountpoint, strings.TrimSuffix(test.own, hostLeaf))
		check(t, errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(dir+"/cgroup.procs", []byte(test.procs), 0o644)))
		if test.name != "the true root" {
			check(t, os.WriteFile(dir+"/cgroup.type", nil, 0o644))
		}
		var moved []string
		got, err := chooseParentV2(mountpoint, test.own, func(leaf string, pid int) error {
			if leaf == filepath.Join(dir, hostLeaf) {
				moved = append(moved, fmt.Sprint(pid))
			}
			return os.Truncate(dir+"/cgroup.procs", 0)
		})
		if (err != nil) != (test.want == "") || err == nil && got != filepath.Join(mountpoint, test.want) || strings.Join(moved, " ") != test.moved {
			t.Errorf("%s: got %q, %v, and moved %v", test.name, got, err, moved)
		}
	}
}

func TestLimitsLeaveOutWhatTheKernelLacks(t *testing.T) {
	wanted := Resources{CPURequest: 250, CPULimit: 1, MemoryLimit: 1 << 20}
	full := (&cgroupTree{memory: true, swap: true, weight: true, cpuCap: true}).limits(wanted)
	if got := fmt.Sprint(full.CpuShares, full.CpuQuota, full.Memory, full.MemorySwap); got != "256 1000 1048576 1048576" {
		t.Errorf("got %s", got)
	}
	pi := (&cgroupTree{unified: true, weight: true, cpuCap: true}).containerLimits(wanted)
	if *pi.Memory.Limit != 0 || *pi.Memory.Swap != 0 || pi.Unified != nil || *pi.CPU.Shares != 256 {
		t.Errorf("without a memory controller: %+v", pi)
	}
}

func TestSystemdIsFoundByItsInitScope(t *testing.T) {
	for initCgroup, want := range map[string]string{
		"/init.scope":           "/sys/fs/cgroup",
		"/lxc/box/init.scope":   "/sys/fs/cgroup/lxc/box",
		"/../../init.scope":     "", // seen from a cgroup namespace
		"/":                     "",
		"/system.slice/a.scope": "",
		"":                      "",
	} {
		if got := systemdRoot(initCgroup); got != want {
			t.Errorf("%q: got %q, want %q", initCgroup, got, want)
		}
	}
}

func TestOwnUnitIsOneThatTheSystemManagerKnows(t *testing.T) {
	for cgroup, want := range map[string]string{
		"/system.slice/mini.service":                   "mini.service",
		"/user.slice/user-0.slice/session-4.scope":     "session-4.scope",
		"/user.slice/user@0.service/app.slice/a.scope": "user@0.service",
		"/": "",
	} {
		if got := strings.Join(ownUnit(cgroup), " "); got != want {
			t.Errorf("%q: got %q, want %q", cgroup, got, want)
		}
	}
}

func TestImpossibleContainersAreToldWhy(t *testing.T) {
	for _, test := range []struct {
		spec ContainerSpec
		want string
	}{
		{ContainerSpec{Resources: Resources{MemoryLimit: 128}}, "limit of 128 bytes"},
		{ContainerSpec{Resources: Resources{MemoryLimit: 4 << 20}}, "<nil>"},
		{ContainerSpec{Security: Security{AddCapabilities: []string{"CHOWN", "SYS_RESOURCE"}}}, "cannot add CAP_SYS_RESOURCE"},
		{ContainerSpec{Security: Security{AddCapabilities: []string{"ALL", "chown", "UNHEARD_OF"}}}, "<nil>"},
	} {
		if got := fmt.Sprint(checkPossible(test.spec, []string{"CAP_CHOWN"})); !strings.Contains(got, test.want) {
			t.Errorf("%+v: got %s, want %s", test.spec, got, test.want)
		}
	}
}
