package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"mini/internal/status"
	"mini/internal/testenv/site"
)

// supervise stands in for systemd. The function that it gives waits for a message.
func supervise(t *testing.T, m *site.Mini) (expect func(string)) {
	path := filepath.Join(filepath.Dir(m.DataDir), "notify")
	socket, err := net.ListenPacket("unixgram", path)
	must(t, err)
	messages := make(chan string, 10_000)
	t.Cleanup(func() { socket.Close() })
	go func() {
		for buffer := make([]byte, 256); ; {
			n, _, err := socket.ReadFrom(buffer)
			if err != nil {
				return
			}
			messages <- string(buffer[:n])
		}
	}()
	m.Binary, m.Args = "env", append([]string{"NOTIFY_SOCKET=" + path, "WATCHDOG_USEC=600000", m.Binary}, m.Args...)
	return func(want string) {
		t.Helper()
		for timeout := time.After(patience); ; {
			select {
			case message := <-messages:
				if strings.HasPrefix(message, want) {
					return
				}
			case <-timeout:
				t.Fatalf("no %s from %s", want, m.Name)
			}
		}
	}
}

// statusOf gives the report, having checked that the exit code agrees with it.
func statusOf(t *testing.T, m *site.Mini) (report status.Report) {
	t.Helper()
	output, err := m.Command(t.Context(), binary, "status", "-o", "json", "-d", m.DataDir).Output()
	must(t, json.Unmarshal(output, &report))
	same(t, err == nil, report.Healthy)
	return report
}

func (c *cluster) awaitProblem(m *site.Mini, part string) {
	c.t.Helper()
	c.eventually(part, func() string {
		problems := strings.Join(statusOf(c.t, m).Problems, "; ")
		if part != "" && strings.Contains(problems, part) {
			return part
		}
		return problems
	})
}

func TestAServiceManagerAndStatusFollowServerAndAgent(t *testing.T) {
	c := newCluster(t, "--log-format", "json")
	c.awaitProblem(c.Mini, "mini is not running")
	fromServer := supervise(t, c.Mini)
	c.start()
	fromServer("READY=1")
	fromServer("WATCHDOG=1")
	c.awaitProblem(c.Mini, "")
	contains(t, c.mini("status"), "Health: ok", c.Name+" Ready "+c.Address, "scheduler running 0 0", "server/tls/server-ca.crt mini-server-ca never ok")

	agent := c.newAgent()
	agent.Binary = binary
	fromAgent := supervise(t, agent)
	must(t, agent.Plug(false))
	launch(t, agent)
	c.awaitProblem(agent, "not connected to the server")
	must(t, agent.Plug(true))
	fromAgent("READY=1")
	c.awaitProblem(agent, "")
	same(t, len(statusOf(t, c.Mini).Nodes), 2)
	for _, pid := range agent.Processes() {
		if environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)); pid != agent.PID() && strings.Contains(string(environment), "NOTIFY") {
			t.Errorf("the keeper has %q", environment)
		}
	}

	same(t, c.Signal(syscall.SIGTERM), 0)
	fromServer("STOPPING=1")
	for line := range strings.Lines(c.Log()) {
		var entry struct{ Level, Msg, Time string }
		if must(t, json.Unmarshal([]byte(line), &entry)); entry.Level == "" || entry.Msg == "" || entry.Time == "" {
			t.Errorf("the log has %s", line)
		}
	}
	stopped := statusOf(t, c.Mini)
	same(t, fmt.Sprint(stopped.Running, " ", stopped.Role, " ", stopped.Store.Bytes > 0, " ", len(stopped.Certificates)), "false server true 3")

	// An agent starts, and stays alive, without its server.
	same(t, agent.Signal(syscall.SIGTERM), 0)
	fromAgent("STOPPING=1")
	launch(t, agent)
	fromAgent("READY=1")
	fromAgent("WATCHDOG=1")
	c.awaitProblem(agent, "connection refused")
}
