// Package status describes how a server or agent is doing. Its JSON is a public format.
package status

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"mini/internal/datadir"
	"mini/internal/reconcile"
	"mini/internal/version"
)

// The roles of a machine.
const (
	Server = "server"
	Agent  = "agent"
)

// The routes on the control socket.
const (
	Path       = "/v1/status"
	RotatePath = "/v1/certificates/rotate"
)

// Report is all that `mini status` shows.
type Report struct {
	// Healthy means that there are no Problems.
	Healthy  bool     `json:"healthy"`
	Problems []string `json:"problems"`
	// Warnings do not count against Healthy.
	Warnings []string  `json:"warnings,omitempty"`
	Running  bool      `json:"running"`
	Role     string    `json:"role,omitempty"`
	Version  string    `json:"version,omitempty"`
	Started  time.Time `json:"started,omitzero"`
	DataDir  string    `json:"dataDir"`
	// NodeName is this machine's node, if it has one.
	NodeName     string        `json:"nodeName,omitempty"`
	Server       *Link         `json:"server,omitempty"`
	Store        *Store        `json:"store,omitempty"`
	Datastore    *Datastore    `json:"datastore,omitempty"`
	Servers      []Peer        `json:"servers,omitempty"`
	Network      *Network      `json:"network,omitempty"`
	Nodes        []Node        `json:"nodes"`
	Loops        []Loop        `json:"loops"`
	Certificates []Certificate `json:"certificates"`
	// Manifests do not count against Healthy: the machine works, and an upgrade must not be undone for them.
	Manifests []ManifestFault `json:"manifestFaults,omitempty"`
}

// ManifestFault is what is wrong with a file in server/manifests/.
type ManifestFault struct {
	File    string `json:"file"`
	Line    int    `json:"line,omitempty"`
	Message string `json:"message"`
}

// Link is an agent's connection to its server.
type Link struct {
	URL       string `json:"url"`
	Connected bool   `json:"connected"`
	Error     string `json:"error,omitempty"`
}

// Store is a server's file of objects.
type Store struct {
	Bytes int64 `json:"bytes"`
	// UsedBytes is the size of the objects, which QuotaBytes limits. Only a running server gives them.
	UsedBytes  int64 `json:"usedBytes,omitempty"`
	QuotaBytes int64 `json:"quotaBytes,omitempty"`
}

// ReadStore gives nil for a data directory without a store.
func ReadStore(dataDir string) *Store {
	info, err := os.Stat(filepath.Join(dataDir, datadir.StoreFile))
	if err != nil {
		return nil
	}
	return &Store{Bytes: info.Size()}
}

// Datastore is a running server's connection to etcd.
type Datastore struct {
	// Endpoint is the one in use.
	Endpoint  string `json:"endpoint"`
	Connected bool   `json:"connected"`
	UsedBytes int64  `json:"usedBytes"`
}

// Peer is one of the live servers that share a datastore.
type Peer struct {
	Name    string `json:"name"`
	Address string `json:"address,omitempty"`
	Version string `json:"version"`
	Leader  bool   `json:"leader"`
}

// Network is the settings with which a server runs.
type Network struct {
	ClusterCIDR netip.Prefix `json:"clusterCIDR"`
	ServiceCIDR netip.Prefix `json:"serviceCIDR"`
	Overlay     string       `json:"overlay"`
	APIPort     uint16       `json:"apiPort"`
}

// Node is a Node in short.
type Node struct {
	Name          string `json:"name"`
	Ready         bool   `json:"ready"`
	Unschedulable bool   `json:"unschedulable"`
	Address       string `json:"address,omitempty"`
	// Message says why it is not Ready.
	Message string `json:"message,omitempty"`
}

// Loop is one of mini's internal loops.
type Loop struct {
	Name        string    `json:"name"`
	Running     bool      `json:"running"`
	Restarts    int       `json:"restarts"`
	Faults      int       `json:"faults"`
	LastError   string    `json:"lastError,omitempty"`
	LastErrorAt time.Time `json:"lastErrorAt,omitzero"`
}

func blank(dataDir string) *Report {
	return &Report{DataDir: dataDir, Problems: []string{}, Nodes: []Node{}, Loops: []Loop{}, Certificates: []Certificate{}}
}

// New gives what a data directory alone can tell.
func New(dataDir string) *Report {
	r := blank(dataDir)
	r.Certificates = ReadCertificates(dataDir)
	_, noDatastore := os.Stat(filepath.Join(dataDir, datadir.DatastoreFile))
	if r.Store = ReadStore(dataDir); r.Store != nil || noDatastore == nil {
		r.Role = Server
	} else if _, err := os.Stat(filepath.Join(dataDir, "agent", "tls")); err == nil {
		r.Role = Agent
	}
	return r
}

// Live gives the report of this process, without nodes.
func Live(role string, disk *Disk, nodeName string, started time.Time, loops []reconcile.Status) *Report {
	r := disk.Read()
	r.Running, r.Role, r.Version, r.Started, r.NodeName = true, role, version.Mini(), started.UTC().Truncate(time.Second), nodeName
	for _, loop := range loops {
		r.Loops = append(r.Loops, Loop{loop.Name, loop.Ready, loop.Restarts, loop.Faults, loop.LastError, loop.LastErrorAt.UTC().Truncate(time.Second)})
	}
	return r
}

// AddNode lists a Node.
func (r *Report) AddNode(node *corev1.Node) {
	short := Node{Name: node.Name, Unschedulable: node.Spec.Unschedulable, Message: "it has not reported yet"}
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			short.Ready, short.Message = condition.Status == corev1.ConditionTrue, condition.Message
		}
	}
	if short.Ready {
		short.Message = ""
	}
	if i := slices.IndexFunc(node.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Type == corev1.NodeInternalIP }); i >= 0 {
		short.Address = node.Status.Addresses[i].Address
	}
	r.Nodes = append(r.Nodes, short)
}

// Problem adds a reason why the machine is not healthy.
func (r *Report) Problem(format string, args ...any) {
	r.Healthy, r.Problems = false, append(r.Problems, fmt.Sprintf(format, args...))
}

// judge finds the problems of a running machine. Other machines' nodes are not among them.
func (r *Report) judge() {
	own := slices.IndexFunc(r.Nodes, func(node Node) bool { return node.Name == r.NodeName })
	switch {
	case r.Server != nil && !r.Server.Connected:
		r.Problem("not connected to the server %s: %s", r.Server.URL, r.Server.Error)
	case r.NodeName == "":
	case own < 0:
		r.Problem("the node %s is not registered", r.NodeName)
	case !r.Nodes[own].Ready:
		r.Problem("the node %s is not Ready: %s", r.NodeName, r.Nodes[own].Message)
	}
	for _, loop := range r.Loops {
		switch {
		case loop.Running:
		case loop.LastError != "":
			r.Problem("the loop %s is not running: %s", loop.Name, loop.LastError)
		default:
			r.Problem("the loop %s is still starting", loop.Name)
		}
	}
	r.Healthy = len(r.Problems) == 0
}

// Handler answers with the report that gather makes.
func Handler(gather func(ctx context.Context) *Report) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		report := gather(r.Context())
		report.judge()
		_ = json.NewEncoder(w).Encode(report)
	}
}
