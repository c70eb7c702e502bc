package site

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"mini/internal/testenv/sandbox"
)

// Mini is one mini process on a host, with its files. Its node is named after the host.
type Mini struct {
	*Host
	Binary, DataDir, Kubeconfig string
	// Args may be changed between runs.
	Args []string

	logPath string
	process *exec.Cmd
	exited  chan struct{}
}

// NewServer prepares `mini server` on a new host, and does not start it.
func (s *Site) NewServer(binary string, flags ...string) (*Mini, error) {
	m, err := s.newMini(binary, "server", flags)
	if err != nil {
		return nil, err
	}
	m.Kubeconfig = filepath.Join(filepath.Dir(m.DataDir), "kubeconfig")
	m.Args = append(m.Args, "--write-kubeconfig", m.Kubeconfig)
	return m, nil
}

// NewAgent prepares `mini agent` for a server that has been started, with its node token.
func (s *Site) NewAgent(server *Mini, flags ...string) (*Mini, error) {
	token, err := os.ReadFile(filepath.Join(server.DataDir, "server", "node-token"))
	if err != nil {
		return nil, err
	}
	// A flag that is given twice has the later value.
	return s.newMini(server.Binary, "agent", append([]string{"--server", "https://" + server.Address + ":6443", "--token", string(token)}, flags...))
}

func (s *Site) newMini(binary, mode string, flags []string) (*Mini, error) {
	host, err := s.AddHost()
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(sandbox.Scratch(), host.Name)
	m := &Mini{Host: host, Binary: binary, DataDir: filepath.Join(dir, "data"), logPath: filepath.Join(dir, "log")}
	m.Args = append([]string{mode, "--data-dir", m.DataDir, "--node-name", host.Name}, flags...)
	return m, os.MkdirAll(m.ImageDir(), 0o755)
}

// ImageDir is the folder from which the node imports archives.
func (m *Mini) ImageDir() string { return filepath.Join(m.DataDir, "agent", "images") }

// Start starts the process.
func (m *Mini) Start() error {
	log, err := os.OpenFile(m.logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	process, exited := m.Command(context.Background(), m.Binary, m.Args...), make(chan struct{})
	process.Stdout, process.Stderr = log, log
	if err := process.Start(); err != nil {
		return err
	}
	m.process, m.exited = process, exited
	go func() {
		_ = process.Wait()
		close(exited)
	}()
	return nil
}

// PID is that of the last Start.
func (m *Mini) PID() int { return m.process.Process.Pid }

// Exited closes when the process has ended.
func (m *Mini) Exited() <-chan struct{} { return m.exited }

// Signal sends a signal, waits for the process to end, and gives its exit code.
func (m *Mini) Signal(signal syscall.Signal) int {
	_ = m.process.Process.Signal(signal)
	<-m.exited
	return m.process.ProcessState.ExitCode()
}

// Log gives all that the process has printed.
func (m *Mini) Log() string {
	log, _ := os.ReadFile(m.logPath)
	return string(log)
}

// Connect waits until a server answers, and gives the administrator's client.
func (m *Mini) Connect(ctx context.Context) (*kubernetes.Clientset, error) {
	for {
		config, err := m.ClientConfig()
		var client *kubernetes.Clientset
		if err == nil {
			client, err = kubernetes.NewForConfig(config)
		}
		if err == nil {
			err = client.RESTClient().Get().AbsPath("/livez").Do(ctx).Error()
		}
		if err == nil {
			return client, nil
		}
		select {
		case <-m.exited:
			return nil, fmt.Errorf("the server has exited: %s", m.Log())
		case <-ctx.Done():
			return nil, fmt.Errorf("the server does not answer: %w", err)
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// ClientConfig reads a server's kubeconfig, for a client on its host and without a rate limit.
func (m *Mini) ClientConfig() (*rest.Config, error) {
	config, err := clientcmd.BuildConfigFromFlags("", m.Kubeconfig)
	if err != nil {
		return nil, err
	}
	config.Dial, config.QPS = m.Dial, -1
	return config, nil
}

// Processes gives mini's own: the one that was started and its keeper, but no container's.
func (m *Mini) Processes() []int {
	pids := []int{m.PID()}
	links, _ := filepath.Glob("/proc/[0-9]*/exe")
	for _, link := range links {
		if program, _ := os.Readlink(link); filepath.Dir(program) == filepath.Join(m.DataDir, "bin") {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(link)))
			pids = append(pids, pid)
		}
	}
	return pids
}
