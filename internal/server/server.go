// Package server assembles `mini server`: it starts the parts in order and stops them in reverse.
package server

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"sync"

	"github.com/sirupsen/logrus"

	"mini/internal/admission/quota"
	"mini/internal/agent"
	"mini/internal/aggregator"
	"mini/internal/apiserver"
	"mini/internal/atomicfile"
	"mini/internal/auth"
	"mini/internal/autodeploy"
	"mini/internal/callout"
	"mini/internal/client"
	"mini/internal/control"
	"mini/internal/controller/definition"
	"mini/internal/controller/namespace"
	"mini/internal/datadir"
	"mini/internal/datastore"
	"mini/internal/footprint"
	"mini/internal/inflight"
	"mini/internal/join"
	"mini/internal/node/runtime"
	"mini/internal/pki"
	"mini/internal/podstate"
	"mini/internal/reconcile"
	"mini/internal/registry"
	"mini/internal/scheduler"
	"mini/internal/sdnotify"
	"mini/internal/status"
	"mini/internal/store"
	"mini/internal/tunnel"
	"mini/internal/usage"
	"mini/internal/version"
)

// Config is all that a server can be told.
type Config struct {
	DataDir        string
	Kubeconfig     string
	KubeconfigMode fs.FileMode
	// BindAddress is the zero value for all addresses, and AdvertiseAddress for the node's.
	BindAddress, AdvertiseAddress netip.Addr
	Port                          uint16
	TLSNames                      []string
	// Token is nil to keep the one that there is, or to make one.
	Token          *join.Token
	EncryptSecrets bool
	Cluster        join.Settings
	Failover       podstate.Failover
	Snapshots      Snapshots
	StoreQuota     int64
	Datastore      datastore.Config
	Scheduler      scheduler.Config
	DisableAgent   bool
	Node           agent.NodeConfig
	Manager        *sdnotify.Manager
}

// server is the parts, as far as they have been made.
type server struct {
	Config
	log  logrus.FieldLogger
	dir  *datadir.Dir
	disk status.Disk
	db   backend
	// shared is nil unless the store is in a datastore.
	shared     *shared
	objects    *registry.Registry
	api        client.Interface
	keys       *keys
	access     *access
	gate       *join.Gate
	quotas     *quota.Ledger
	nodes      nodeRouter
	usage      *usage.Gatherer
	webhooks   *callout.Caller
	aggregator *aggregator.Aggregator
	nodesTurn  inflight.Turnstile

	definitions *definition.Server
	manifests   *autodeploy.Folder
}

// Run serves until ctx ends. Containers go on running after that.
func Run(ctx context.Context, config Config, log logrus.FieldLogger) (err error) {
	config.Cluster.Level = join.Level
	s := &server{Config: config, log: log, nodes: nodeRouter{name: config.Node.Name, tunnels: &tunnel.Hub{}}}
	if s.dir, err = datadir.Open(config.DataDir); err != nil {
		return err
	}
	defer s.dir.Close()
	listener, err := listen(config)
	if err != nil {
		return err
	}
	defer listener.Close()
	if err := config.Node.CheckNetwork(config.Cluster); err != nil {
		return err
	}

	if !config.DisableAgent {
		var unpacking sync.WaitGroup
		unpacking.Go(func() { runtime.Unpack(s.dir.Path) })
		defer unpacking.Wait()
	}
	if err := s.openStore(ctx); err != nil || s.db == nil {
		return err
	}
	defer func() { err = errors.Join(err, s.db.Close()) }()
	if err := s.prepare(ctx, s.db); err != nil {
		return s.dir.Explain(err)
	}
	if s.shared != nil {
		var stop context.CancelFunc
		ctx, stop = context.WithCancel(ctx)
		defer stop()
		defer context.AfterFunc(s.shared.Life(), stop)()
		if err := s.joinPeers(ctx); err != nil || ctx.Err() != nil {
			return cmp.Or(s.shared.failure(), err)
		}
		defer func() { err = cmp.Or(err, s.shared.failure()) }()
	}
	if !config.DisableAgent {
		cluster := agent.Cluster{Settings: config.Cluster, API: s.api, Tokens: s.access.tokens.Issue}
		if s.nodes.own, err = agent.NewNode(s.dir, s.ownNode(), cluster, log); err != nil {
			return err
		}
		defer s.nodes.own.Close()
	}
	s.usage = usage.New(s.api, s.nodes.Pages)
	if err := s.keys.writeKubeconfigs(s.dir, config); err != nil {
		// A full disk must not keep the API down, if there is an earlier kubeconfig to reach it with.
		if _, missing := AdminKubeconfig(s.dir.Path); missing != nil || !atomicfile.NoSpace(err) {
			return err
		}
		log.Warnf("the kubeconfig stays as it was: %v", err)
	}
	return s.run(ctx, listener)
}

// prepare makes all that needs no goroutine.
func (s *server) prepare(ctx context.Context, db store.Store) (err error) {
	if s.objects, err = openRegistry(ctx, s.dir, db, s.EncryptSecrets); err != nil {
		return err
	}
	s.api = client.Local(s.objects)
	s.webhooks = callout.New(s.api, s.dialPod, nil)
	if err := s.checkRanges(ctx); err != nil {
		return err
	}
	if s.keys, err = loadKeys(s.dir, s.Config); err != nil {
		return err
	}
	s.access, err = newAccess(s.dir, s.objects, pki.EncodeCertificate(s.keys.serverCA.Certificate), auth.Certificates{Authority: s.keys.clientCA.Certificate}, s.Cluster.Disabled)
	if err != nil {
		return err
	}
	if err := s.addAdmitters(); err != nil {
		return err
	}
	if err := s.serveDefinitions(ctx); err != nil {
		return err
	}
	token, err := loadToken(s.dir, s.Token, s.keys.serverCA.Certificate)
	s.gate = join.NewGate(join.Config{
		API: s.api, ClientCA: s.keys.clientCA, Token: token, Settings: s.Cluster, OwnNode: s.ownNodeName(), Tunnels: s.nodes.tunnels,
	})
	return err
}

func (s *server) run(ctx context.Context, listener net.Listener) error {
	// On a full disk this fails, and the API must come up all the same, for deletions to be made.
	if err := namespace.CreateStandard(ctx, s.api); err != nil {
		s.log.Warnf("create the standard namespaces: %v", err)
	}
	loops := reconcile.NewSupervisor(s.log)
	defer loops.Wait()
	ctx, stopLoops := context.WithCancel(ctx)
	defer stopLoops()
	s.access.start(ctx, loops, s.api, s.log)
	s.startControlPlane(ctx, loops)
	commands := http.NewServeMux()
	s.startStatus(ctx, loops, commands)
	s.startMaintenance(ctx, loops, commands)
	s.shareImages(ctx, loops, commands)
	if s.nodes.own != nil {
		s.nodes.own.Start(s.asOwnNode(ctx), loops, commands)
	}
	stopCommands, err := control.Serve(s.dir.Path, commands)
	if err != nil {
		// As on a full disk, which must not keep the API down.
		s.log.Warnf("commands such as 'mini status' will not work: %v", err)
	} else {
		defer stopCommands()
	}

	footprint.ShrinkAfterStart()
	s.log.WithFields(logrus.Fields{"version": version.Mini(), "address": listener.Addr(), "kubeconfig": s.Kubeconfig}).Info("mini is serving")
	defer s.log.Info("mini is stopping; containers go on running")
	s.Manager.Ready(func() { s.probe(loops) })
	defer s.Manager.Stopping()
	return serve(ctx, listener, s.keys, s.log, s.withDownloads(s.inStep(ctx, s.gate.Before(apiserver.New(apiserver.Config{
		Registry: s.objects, Nodes: s.nodes, Usage: s.servedUsage(), Loops: s.readiness(loops), Metrics: s.metrics(loops), Log: s.log, NodesTurn: &s.nodesTurn,
		Authenticator: s.access.authenticator, Authorizer: s.access.authorizer, Tokens: s.access.tokens, Placement: s.placement, Aggregator: s.aggregator,
	})))))
}
