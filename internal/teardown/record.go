package teardown

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"mini/internal/datadir"
	"mini/internal/node/keeper"
)

const (
	recordFile   = "host.json"
	ownNamespace = "/proc/thread-self/ns/net"
	linkSettings = "/proc/sys/net/ipv4/conf"
)

// record is how a node found the host at its first start since the boot, or since killall.
type record struct {
	DataDir string `json:"dataDir"`
	// Namespace is the inode of the node's network namespace.
	Namespace uint64 `json:"namespace"`
	// Forwarding is by link, with "all" and "default". Turning it on also changes AcceptRedirects.
	Forwarding      map[string]string `json:"forwarding"`
	AcceptRedirects string            `json:"acceptRedirects"`
}

// Remember notes what KillAll will need. Call it before a node changes the host.
func Remember(dir *datadir.Dir) error {
	now := record{DataDir: dir.Path, Namespace: inode(ownNamespace), Forwarding: forwarding(), AcceptRedirects: linkSetting("all", "accept_redirects")}
	if readRecord(dir.RunDir()).Namespace == now.Namespace {
		return nil
	}
	if err := os.MkdirAll(dir.RunDir(), 0o700); err != nil {
		return err
	}
	return keeper.WriteJSON(filepath.Join(dir.RunDir(), recordFile), now)
}

// readRecord gives the zero value if there is none.
func readRecord(runDir string) (r record) {
	_ = keeper.ReadJSON(filepath.Join(runDir, recordFile), &r)
	return r
}

func inode(path string) uint64 {
	var stat unix.Stat_t
	_ = unix.Stat(path, &stat)
	return stat.Ino
}

func linkSetting(link, name string) string {
	value, _ := os.ReadFile(filepath.Join(linkSettings, link, name))
	return strings.TrimSpace(string(value))
}

func forwarding() map[string]string {
	links, _ := os.ReadDir(linkSettings)
	values := map[string]string{}
	for _, link := range links {
		values[link.Name()] = linkSetting(link.Name(), "forwarding")
	}
	return values
}

// processesOf gives the folders in /proc of a node's mini and keeper, as far as they run.
func processesOf(dataDir, runDir string) (folders []string) {
	if dataDir != "" {
		if pid, _ := datadir.Holder(dataDir); pid != 0 {
			folders = append(folders, fmt.Sprint("/proc/", pid))
		}
	}
	if process, found := keeper.Find(runDir); found {
		folders = append(folders, fmt.Sprint("/proc/", process.PID))
	}
	return folders
}

// dataDirOf is empty unless the process is a mini that runs a node.
func dataDirOf(pid int) string {
	runDirs, _ := filepath.Glob(datadir.RunRoot + "/*")
	for _, runDir := range runDirs {
		if dataDir := readRecord(runDir).DataDir; dataDir != "" && pid != 0 {
			if holder, _ := datadir.Holder(dataDir); holder == pid {
				return dataDir
			}
		}
	}
	return ""
}

// otherProcesses is processesOf for all other nodes of the machine.
func (n *node) otherProcesses() (folders []string) {
	runDirs, _ := filepath.Glob(datadir.RunRoot + "/*")
	for _, runDir := range runDirs {
		if runDir != n.runDir {
			folders = append(folders, processesOf(readRecord(runDir).DataDir, runDir)...)
		}
	}
	return folders
}
