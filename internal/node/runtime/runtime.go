// Package runtime runs pods' sandboxes and containers. It knows nothing of the Kubernetes API.
//
// What lasts only until a reboot is in the run directory:
//
//	pods/UID/            net, ipc, uts, pid-ID (pinned namespaces), shm/, sandbox.json
//	containers/ID/       rootfs/, the keeper's files, a copy of container.json
//
// and the rest in the data directory, under agent/pods/UID/:
//
//	containers/NAME/N/   container.json, exit.json, termination-log, interrupted, upper/, work/
//	logs/NAME/N.log      where N counts a container's restarts; logs may be a link into LogsDir
//
// Nothing is synced on the way to a running container. After a power cut a record may be
// missing, and the pod's status in the API fills the gap.
//
// Calls that change one pod must come from one goroutine at a time.
package runtime

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"mini/internal/embedded"
	"mini/internal/node/keeper"
	"mini/internal/pause"
)

// Config says where a node keeps its containers.
type Config struct {
	DataDir string
	RunDir  string // on a tmpfs
	// LogsDir, if set, holds the logs under the names that log shippers know.
	LogsDir string
	Log     logrus.FieldLogger
	// OnExit is called, and must not block, when a container of the pod has ended.
	OnExit func(podUID string)
	// Program, if set, plays the keeper's roles instead of the embedded one.
	Program string
}

// Runtime is one node's containers.
type Runtime struct {
	config  Config
	program string
	cgroups *cgroupTree
	// appArmor loads the default profile, the first time that it is needed.
	appArmor func() error
	stop     context.CancelFunc
	stopped  chan struct{}

	warnOfLogs sync.Once
	// Apart, so that the first of many pods need not wait for the last one's sandbox.
	sandboxTurns, launchTurns turns

	mu         sync.Mutex
	conn       *keeper.Conn
	containers map[string]*container
}

// Open connects to the node's keeper, starting it if need be, and adopts what is there.
func Open(config Config) (*Runtime, error) {
	var err error
	for _, dir := range []*string{&config.DataDir, &config.RunDir} {
		// Mount tables hold resolved paths, and so does libcontainer's idea of a root.
		if *dir, err = resolveDir(*dir); err != nil {
			return nil, err
		}
	}
	r := &Runtime{config: config, containers: map[string]*container{}, stopped: make(chan struct{})}
	cpus := goruntime.GOMAXPROCS(0)
	r.sandboxTurns, r.launchTurns = make(turns, (cpus+1)/2), make(turns, cpus+1)
	r.appArmor = sync.OnceValue(r.loadAppArmor)
	if r.program, err = findProgram(config); err != nil {
		return nil, err
	}
	if r.cgroups, err = locateCgroups(config.DataDir, config.RunDir); err != nil {
		return nil, fmt.Errorf("set up cgroups: %w", err)
	}
	r.loadRecords()
	conn, err := r.reachKeeper()
	if err != nil {
		return nil, err
	}
	r.cgroups.detectControllers()
	r.warnOfControllers()
	r.catchUp(conn)
	// The parser takes seconds on a small board, which the first container need not wait for.
	go func() { _ = r.appArmor() }()
	var ctx context.Context
	ctx, r.stop = context.WithCancel(context.Background())
	go r.listen(ctx, conn)
	return r, nil
}

func (r *Runtime) warnOfControllers() {
	if !r.cgroups.memory {
		r.config.Log.Warn("Memory limits are not enforced, because the memory cgroup is off. On Raspberry Pi OS, add " +
			"`cgroup_enable=memory cgroup_memory=1` to the one line of /boot/firmware/cmdline.txt and reboot")
	}
}

// Unpack does the slowest part of a first Open, for a caller that has other work meanwhile. Open reports any fault.
func Unpack(dataDir string) { _, _ = findProgram(Config{DataDir: dataDir}) }

func findProgram(config Config) (string, error) {
	if config.Program != "" {
		return config.Program, nil
	}
	program, err := embedded.Unpack("keeper", filepath.Join(config.DataDir, "bin"))
	if errors.Is(err, embedded.ErrNotEmbedded) {
		return os.Executable()
	}
	return program, err
}

func resolveDir(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}

// Close leaves every container running.
func (r *Runtime) Close() {
	r.stop()
	<-r.stopped
	r.cgroups.removeIfUnused()
}

// PodDir is where a pod's durable files belong. RemovePod deletes it.
func (r *Runtime) PodDir(uid string) string {
	return filepath.Join(r.podsDir(), uid)
}

func (r *Runtime) podsDir() string {
	return filepath.Join(r.config.DataDir, "agent", "pods")
}

func (r *Runtime) sandboxesDir() string {
	return filepath.Join(r.config.RunDir, "pods")
}

func (r *Runtime) taskDir(id string) string {
	return filepath.Join(keeper.TasksDir(r.config.RunDir), id)
}

// Pods lists the UIDs of the pods of which anything is on this node.
func (r *Runtime) Pods() []string {
	uids := append(subdirectories(r.podsDir()), subdirectories(r.sandboxesDir())...)
	slices.Sort(uids)
	return slices.Compact(uids)
}

func subdirectories(dir string) []string {
	entries, _ := os.ReadDir(dir)
	var names []string
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names
}

// reachKeeper connects to a keeper that is in its proper cgroup.
func (r *Runtime) reachKeeper() (*keeper.Conn, error) {
	conn, err := keeper.Connect(keeper.Options{RunDir: r.config.RunDir, Program: r.program})
	if err != nil {
		return nil, err
	}
	if err := r.cgroups.establish(conn.PID); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("set up cgroups: %w", err)
	}
	return conn, nil
}

// catchUp takes in whatever happened while there was no connection.
func (r *Runtime) catchUp(conn *keeper.Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.conn = conn
	tended := map[string]bool{}
	for _, status := range conn.Tasks {
		tended[status.ID] = true
		r.apply(status)
	}
	conn.Tasks = nil
	for id, c := range r.containers {
		if tended[id] || c.Exit != nil {
			continue
		}
		dir := r.taskDir(id)
		exit, recorded := keeper.ReadExit(dir, r.exitPath(c.Record))
		_, statErr := os.Stat(dir)
		switch {
		case recorded:
			r.apply(keeper.Status{ID: id, Exit: &exit})
		case statErr == nil && !keeper.Accepted(dir):
			// Ready to go, but the request died with the last mini or the last keeper.
			conn.Start(r.task(c.Record))
		default:
			exit = keeper.UnknownExit()
			// Best effort, so that its time does not move with each start of mini.
			_ = keeper.WriteJSON(r.exitPath(c.Record), exit)
			r.apply(keeper.Status{ID: id, Exit: &exit})
		}
	}
}

// listen follows the keeper, and replaces it if it dies.
func (r *Runtime) listen(ctx context.Context, conn *keeper.Conn) {
	defer close(r.stopped)
	for {
		connected := time.Now()
		err := r.follow(ctx, conn)
		if ctx.Err() != nil {
			return
		}
		r.config.Log.WithError(err).Warn("Lost the container keeper; containers keep running, and a new one takes over")
		// At once, unless this keeper hardly lived.
		delay := max(0, 100*time.Millisecond-time.Since(connected))
		for reported := false; ; delay = min(2*delay+time.Second, time.Minute) {
			if !pause.For(ctx, delay) {
				return
			}
			if conn, err = r.reachKeeper(); err == nil {
				r.catchUp(conn)
				break
			}
			if !reported {
				r.config.Log.WithError(err).Error("No container can start until the keeper does; still trying")
				reported = true
			}
		}
	}
}

func (r *Runtime) follow(ctx context.Context, conn *keeper.Conn) error {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	for {
		status, err := conn.Next()
		if err != nil {
			return err
		}
		r.mu.Lock()
		r.apply(status)
		r.mu.Unlock()
	}
}

// apply needs the mutex.
func (r *Runtime) apply(status keeper.Status) {
	c := r.containers[status.ID]
	if c == nil || c.Exit != nil || status.Process == nil && status.Exit == nil {
		return
	}
	if c.process == nil {
		close(c.launched)
	}
	c.process = status.Process
	if status.Exit != nil {
		c.Exit = status.Exit
		close(c.ended)
		if r.config.OnExit != nil {
			r.config.OnExit(c.PodUID)
		}
	}
}
