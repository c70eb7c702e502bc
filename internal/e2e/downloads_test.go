package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

func TestTheServerIsADownloadSite(t *testing.T) {
	c := startCluster(t, "--disable-agent")
	first, line, _ := strings.Cut(c.mini("token", "create"), "\n")
	fetch, agent, _ := strings.Cut(line, " | sh -s - ")
	same(t, "sudo mini "+agent, first)

	blank, folder := c.newAgent(), t.TempDir()
	shell := func(line string) (string, bool) {
		cmd := blank.Command(t.Context(), "sh", "-c", line)
		cmd.Env = append(os.Environ(), "INSTALL_MINI_SKIP_SERVICE=true", "INSTALL_MINI_BIN_DIR="+folder)
		output, err := cmd.CombinedOutput()
		return string(output), err == nil
	}
	succeeds := func(line string) string {
		t.Helper()
		output, ok := shell(line)
		if !ok {
			t.Fatalf("%s: %s", line, output)
		}
		return output
	}
	fails := func(line, complaint string) {
		t.Helper()
		output, ok := shell(line)
		same(t, ok, false)
		contains(t, output, complaint)
	}
	succeeds(line + " && cmp " + binary + " " + folder + "/mini")

	// The line outlasts its token, and a restart.
	c.mini("token", "delete", line[strings.LastIndex(line, " ")+1:])
	c.Signal(syscall.SIGTERM)
	c.start()
	must(t, os.WriteFile(filepath.Join(folder, "mini"), []byte("old"), 0o755))
	succeeds(line + " && cmp " + binary + " " + folder + "/mini")

	file := func(name string) string { return strings.TrimSuffix(fetch, "install.sh") + name }
	fails(file("mini-linux-arm"), "404")
	others := filepath.Join(c.DataDir, "server", "downloads")
	must(t, os.Mkdir(others, 0o700))
	must(t, os.WriteFile(filepath.Join(others, "mini-linux-arm"), []byte("for a Pi"), 0o600))
	same(t, succeeds(file("mini-linux-arm")), "for a Pi")
	contains(t, succeeds(file("sha256sums.txt")), succeeds(file("mini-linux-arm") + " | sha256sum")[:64]+" mini-linux-arm")

	fails(file("..%2Fnode-token"), "404")
	fails(regexp.MustCompile(`download/\w+`).ReplaceAllString(fetch, "download/"), "401")
	wrongPin := "sha256//" + strings.Repeat("A", 43) + "="
	fails(regexp.MustCompile(`sha256//\S+`).ReplaceAllString(fetch, wrongPin), "pinned public key")
	fails(fetch+` | sed "s|^STAMPED_PIN=.*|STAMPED_PIN=`+wrongPin+`|" | sh -`, "pinned public key")
}
