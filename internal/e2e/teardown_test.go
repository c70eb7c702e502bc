package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"mini/internal/datadir"
	"mini/internal/testenv/site"
)

// script runs shell lines on a host, with $MINI, $DATA and $RUN set, and gives what they print.
func (c *cluster) script(m *site.Mini, lines string) string {
	c.t.Helper()
	cmd := m.Command(c.t.Context(), "unshare", "--mount", "--propagation=slave", "sh", "-ec", lines)
	cmd.Env = append(os.Environ(), "MINI="+binary, "DATA="+m.DataDir, "RUN="+datadir.RunDir(m.DataDir))
	output, err := cmd.CombinedOutput()
	if err != nil {
		c.t.Fatalf("%s: %v: %s", lines, err, output)
	}
	return strings.TrimSpace(string(output))
}

// hostState is all that a node may change on its host.
func (c *cluster) hostState(m *site.Mini) string {
	c.t.Helper()
	return c.script(m, `ip -br link | cut -d' ' -f1; ip -4 -o address; ip -4 route show table all; nft list ruleset
		grep . /proc/sys/net/ipv4/conf/*/forwarding /proc/sys/net/ipv4/conf/all/accept_redirects
		name=mini-${RUN##*/}
		grep -e "$DATA" -e "$RUN" /proc/self/mountinfo || true
		find /sys/fs/cgroup "${RUN%/*}" -type d \( -name "$name" -o -path "$RUN" \) 2>/dev/null || true
		grep -las -e "$name" /proc/[0-9]*/cgroup || true
		grep -las -e "$RUN" /proc/[0-9]*/cmdline || true`)
}

// killall runs on one host, in the mount namespace of the nodes, against the node of another.
func (c *cluster) killall(on, of *site.Mini) {
	c.t.Helper()
	c.run(on, fmt.Sprintf("%q killall --data-dir %q", binary, of.DataDir))
}

const foreignSettings = `echo 0 >/proc/sys/net/ipv4/ip_forward; ip route add 203.0.113.0/24 dev eth0; nft add table inet other`

func TestKillallLeavesTheHostAsItWasAndThePodsComeBack(t *testing.T) {
	c := newCluster(t)
	c.run(c.Mini, foreignSettings)
	before := c.hostState(c.Mini)
	c.start()
	agent := c.newAgent()
	c.run(agent, foreignSettings)
	agentBefore := c.hostState(agent)
	launch(t, agent)
	const polite = "trap 'echo bye; exit 0' TERM; echo up; sleep 600 & wait"
	c.apply(shellPod("job", polite, on(c.Mini)+"restartPolicy: OnFailure, volumes: [{name: v, emptyDir: {medium: Memory}}],", "volumeMounts: [{name: v, mountPath: /v, subPath: s}],") +
		shellPod("far", polite, on(agent), ""))
	c.eventuallyShows("up", "logs job")
	c.eventuallyShows("up", "logs far")
	running := c.hostState(c.Mini)
	contains(t, running, "vethm", "table inet mini", "/cgroup", "/cmdline", "all/forwarding:1")

	// After a crash, and from the host of another node, which must keep all that is its own.
	agent.Signal(syscall.SIGKILL)
	c.killall(c.Mini, agent)
	same(t, c.hostState(agent), agentBefore)
	contains(t, c.hostState(c.Mini), "vethm", "table inet mini", "all/forwarding:1")
	same(t, c.shell("job", "echo alive")(), "alive")

	for range 2 {
		c.killall(c.Mini, c.Mini)
		same(t, c.hostState(c.Mini), before)
	}
	same(t, c.Signal(0), 0)
	c.start()
	launch(t, agent)
	for _, pod := range []string{"job", "far"} {
		c.eventually("alive", c.shell(pod, "echo alive"))
		c.eventually("NodeShutdown", c.containerField(pod, "lastState.terminated.reason"))
		contains(t, c.kubectl("logs --previous "+pod), "up bye")
	}
}

// installed mounts over all that uninstall touches, and lays out a copy as the installer does.
const installed = `
	mkdir -p "$DATA/../etc/systemd/system" "$DATA/../bin"; cd "$DATA/.."
	mount --bind etc /etc
	[ ! -d /lib/systemd/system ] || mount -t tmpfs none /lib/systemd/system
	units=/etc/systemd/system
	mkdir -p /etc/mini $units/mini.service.d $units/multi-user.target.wants
	cp "$MINI" bin/mini
	printf '[Service]\nExecStart=%s server \\\n  "--data-dir" "%s"\n' "$PWD/bin/mini" "$DATA" >$units/mini.service
	touch /etc/mini/mini.yaml $units/mini.service.env $units/mini.service.d/a.conf $units/other.service
	ln -sf ../mini.service $units/multi-user.target.wants/
	left() { echo left: $(find bin etc ! -type d | sort); }
`

func TestUninstallRemovesWhatIsMinisAndKeepsDataUnlessPurged(t *testing.T) {
	c := newCluster(t)
	c.run(c.Mini, foreignSettings)
	before := c.hostState(c.Mini)
	c.start()
	c.eventually("True", c.nodeReady(c.Mini))

	contains(t, c.script(c.Mini, installed+`
		mkdir -p home/server; touch home/server/precious
		bin/mini uninstall --purge --data-dir home && exit 1
		ls home/server
		bin/mini uninstall --purge --data-dir mistyped && exit 1
		bin/mini uninstall --data-dir elsewhere; ls bin/mini $units/mini.service`),
		"mini has never run in", "precious", "mistyped does not exist", "mini.service uses them")
	same(t, c.nodeReady(c.Mini)(), "True")

	output := c.script(c.Mini, installed+`ln -s mini bin/kubectl; MINI_PURGE=true bin/mini uninstall; left`)
	contains(t, output+".", "left: etc/mini/mini.yaml etc/systemd/system/other.service.")
	same(t, c.hostState(c.Mini), before)
	_, err := os.Stat(filepath.Join(c.DataDir, "server", "db", "state.db"))
	must(t, err)

	output = c.script(c.Mini, installed+`
		ln -s /bin/true bin/kubectl
		mkdir -p disk "$DATA/storage/a disk" "$DATA/storage/volume"; touch disk/photo "$DATA/notes" "$DATA/storage/volume/file"
		ln -s "$PWD/disk" "$DATA/storage/link"; mount --bind disk "$DATA/storage/a disk"
		bin/mini uninstall --purge; left; find data disk | sort`)
	contains(t, output, "Deleted /etc/mini.", "left: bin/kubectl etc/systemd/system/other.service data data/notes data/storage data/storage/a disk data/storage/a disk/photo disk disk/photo")
}
