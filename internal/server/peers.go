package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"mini/internal/client"
	"mini/internal/join"
	"mini/internal/reconcile"
	"mini/internal/store"
	"mini/internal/version"
)

// peer is what a server announces in the datastore. Releases meet here, so fields may be added but never changed.
type peer struct {
	Name string `json:"name"`
	// Process differs for each start.
	Process string     `json:"process"`
	IP      netip.Addr `json:"ip"`
	Port    uint16     `json:"port"`
	Version string     `json:"version"`
	// Settings is a digest of those that must be the same on all.
	Settings string `json:"settings"`
}

func readPeer(note []byte) (p peer) {
	_ = json.Unmarshal(note, &p)
	return p
}

// address is empty for one that no other machine could reach.
func (p peer) address() string {
	if !p.IP.IsValid() {
		return ""
	}
	return netip.AddrPortFrom(p.IP, p.Port).String()
}

// unlike gives a warning, or "". It is no more than that, because settings change one server at a time.
func (p peer) unlike(other peer) string {
	if p.Settings == other.Settings || p.Version != other.Version {
		return ""
	}
	return fmt.Sprintf("the server %s has other settings: give all the same --cluster-cidr, --service-cidr, --cluster-dns, --overlay, "+
		"--dns-forward, --disable, --failover-after, --secrets-encryption, --scheduler-config and --https-listen-port", other.Name)
}

// peers gives the live servers, this one among them.
func (s *shared) peers() (peers []peer, changed <-chan struct{}) {
	notes, changed := s.Notes()
	for _, note := range notes {
		peers = append(peers, readPeer(note))
	}
	return peers, changed
}

// followPeers calls tell now and after each change.
func (s *shared) followPeers(ctx context.Context, tell func([]peer)) error {
	for {
		peers, changed := s.peers()
		tell(peers)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-changed:
		}
	}
}

// peerAddresses leaves out servers on another port, since a Service's endpoints have one.
func (s *server) peerAddresses() (addresses []netip.Addr) {
	if s.shared == nil {
		return nil
	}
	peers, _ := s.shared.peers()
	for _, p := range peers {
		if p.Port == s.Port {
			addresses = append(addresses, p.IP)
		}
	}
	return addresses
}

// joinPeers comes before the node, of which two servers must not both think that it is theirs.
func (s *server) joinPeers(ctx context.Context) (err error) {
	settings, _ := json.Marshal([]any{s.Cluster, fmt.Sprint(s.Failover), s.EncryptSecrets, s.Port, s.Scheduler.Text})
	s.shared.own = peer{Name: s.Node.Name, Process: rand.Text(), Port: s.Port, Version: version.Mini(), Settings: fmt.Sprintf("%.8x", sha256.Sum256(settings))}
	if s.shared.definitions, err = s.definitions.Follow(ctx); err != nil {
		return err
	}
	s.gate.Servers = s.shared.addresses
	if err := cmp.Or(s.checkNodeName(ctx), s.dialPeers()); err != nil {
		return err
	}
	if err = s.awaitEtcd(ctx, func() error { return s.announce(ctx) }); errors.Is(err, store.ErrExists) {
		return fmt.Errorf("another server runs the node %s: choose another name with --node-name", s.Node.Name)
	}
	return err
}

// checkNodeName keeps a server from running the pods of an agent, unless it was that agent or has run them before.
func (s *server) checkNodeName(ctx context.Context) error {
	if s.DisableAgent {
		return nil
	}
	node, err := client.Nodes(s.api).Get(ctx, "", s.Node.Name)
	if err != nil || node.Labels[controlPlaneLabel] != "" || !join.JoinedElsewhere(node, s.dir.Join("agent", "tls")) {
		return client.IgnoreNotFound(err)
	}
	return fmt.Errorf("an agent has the name %s: choose another with --node-name, or run 'kubectl delete node %[1]s' if this machine replaces it", node.Name)
}

// addresses gives those of the live servers, for agents. It has this one's even while its lease has run
// out, because an agent takes an empty list to mean that there is no datastore, and forgets all others.
func (s *shared) addresses() []string {
	peers, _ := s.peers()
	if own := s.announced.Load(); own != nil {
		peers = append(peers, *own)
	}
	var addresses []string
	for _, p := range peers {
		if p.IP.IsValid() && !slices.Contains(addresses, p.address()) {
			addresses = append(addresses, p.address())
		}
	}
	return addresses
}

func (s *server) announce(ctx context.Context) error {
	own, name := s.shared.own, "node/"+s.Node.Name
	if s.DisableAgent {
		// Several on one machine have the same name, and do no harm by it.
		name = "process/" + own.Process
	}
	if address := s.apiService(ctx).Address(); address.IsGlobalUnicast() {
		own.IP = address.Unmap()
	}
	note, err := json.Marshal(own)
	if err != nil {
		return err
	}
	s.shared.announced.Store(&own)
	return s.shared.Announce(ctx, name, note)
}

// dialPeers lets logs and commands reach the nodes that are connected to other servers.
func (s *server) dialPeers() error {
	dial, err := join.PeerDialer(s.keys.serverCA)
	s.nodes.tunnels.Peers = func() (dials []func(context.Context) (net.Conn, error)) {
		peers, _ := s.shared.peers()
		for _, p := range peers {
			if p.Process != s.shared.own.Process && p.IP.IsValid() {
				dials = append(dials, func(ctx context.Context) (net.Conn, error) { return dial(ctx, p.address()) })
			}
		}
		return dials
	}
	return err
}

// peerLoop keeps this server's note true, and has its agents learn of the others.
func (s *server) peerLoop(ctx context.Context) func(client.Interface) reconcile.Runner {
	return func(client.Interface) reconcile.Runner {
		var told []string
		warned := map[string]bool{}
		return &reconcile.Loop[struct{}]{
			Sources: []reconcile.Source[struct{}]{s.apiService(ctx).Changed},
			Reconcile: func(ctx context.Context, _ struct{}) (time.Duration, error) {
				if servers := s.gate.Servers(); !slices.Equal(servers, told) {
					told = servers
					s.nodes.tunnels.Regreet()
				}
				peers, _ := s.shared.peers()
				for _, p := range peers {
					if warning := s.shared.own.unlike(p); warning != "" && !warned[warning] {
						warned[warning] = true
						s.log.Warn(warning)
					}
				}
				return 0, s.announce(ctx)
			},
		}
	}
}
