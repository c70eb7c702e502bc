// Package agent assembles a node.
package agent

import (
	"net/netip"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"

	"mini/internal/client"
	"mini/internal/datadir"
	"mini/internal/network/hostaddr"
	"mini/internal/node"
	"mini/internal/version"
)

// Node is what a user can say about a node.
type Node struct {
	Name string
	// IP is the zero value to have it found.
	IP      netip.Addr
	Labels  map[string]string
	Taints  []corev1.Taint
	MaxPods int
}

// New prepares the node of a data directory.
func New(dir *datadir.Dir, n Node, pods netip.Prefix, api client.Interface, log logrus.FieldLogger) (*node.Agent, error) {
	if !n.IP.IsValid() {
		var err error
		if n.IP, err = hostaddr.Primary(pods); err != nil {
			return nil, err
		}
	}
	return node.New(node.Config{
		Name: n.Name, IP: n.IP, Labels: n.Labels, Taints: n.Taints, MaxPods: n.MaxPods,
		DataDir: dir.Path, RunDir: dir.RunDir(), ClusterCIDR: pods, KubeletVersion: version.Kubernetes, Client: api, Log: log,
	})
}
