// Package server assembles `mini server`: it starts the parts in order and stops them in reverse.
package server

import (
	"context"
	"errors"
	"io/fs"
	"net/netip"

	"github.com/sirupsen/logrus"

	"mini/internal/agent"
	"mini/internal/apiserver"
	"mini/internal/auth"
	"mini/internal/client"
	"mini/internal/controller/namespace"
	"mini/internal/datadir"
	"mini/internal/pki"
	"mini/internal/reconcile"
	"mini/internal/registry"
	"mini/internal/store/bolt"
	"mini/internal/version"
)

// Config is all that a server can be told.
type Config struct {
	DataDir        string
	Kubeconfig     string
	KubeconfigMode fs.FileMode
	// BindAddress is the zero value for all addresses.
	BindAddress  netip.Addr
	Port         uint16
	TLSNames     []string
	ClusterCIDR  netip.Prefix
	DisableAgent bool
	Node         agent.Node
}

// Run serves until ctx ends. Containers go on running after that.
func Run(ctx context.Context, config Config, log logrus.FieldLogger) (err error) {
	dir, err := datadir.Open(config.DataDir)
	if err != nil {
		return err
	}
	defer dir.Close()
	listener, err := listen(config)
	if err != nil {
		return err
	}
	defer listener.Close()

	db, err := bolt.Open(dir.Join("server", "db", "state.db"), bolt.Options{})
	if err != nil {
		return dir.Explain(err)
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	objects, err := registry.New(ctx, db, registry.Options{})
	if err != nil {
		return err
	}
	keys, err := loadKeys(dir, config)
	if err != nil {
		return dir.Explain(err)
	}
	access, err := newAccess(dir, objects, pki.EncodeCertificate(keys.serverCA.Certificate), auth.Certificates{Authority: keys.clientCA.Certificate})
	if err != nil {
		return err
	}
	api := client.Local(objects)

	nodes := &ownNode{name: config.Node.Name}
	if !config.DisableAgent {
		if nodes.agent, err = agent.New(dir, config.Node, config.ClusterCIDR, api, log); err != nil {
			return err
		}
		defer nodes.agent.Close()
	}
	if err := keys.writeKubeconfig(config); err != nil {
		return err
	}
	// On a full disk this fails, and the API must come up all the same, for deletions to be made.
	if err := namespace.CreateStandard(ctx, api); err != nil {
		log.Warnf("create the standard namespaces: %v", err)
	}

	loops := reconcile.NewSupervisor(log)
	defer loops.Wait()
	ctx, stopLoops := context.WithCancel(ctx)
	defer stopLoops()
	access.start(ctx, loops, api, log)
	startControlPlane(ctx, loops, api, config)
	if nodes.agent != nil {
		nodes.agent.Start(ctx, loops)
	}

	log.WithFields(logrus.Fields{"version": version.Mini(), "address": listener.Addr(), "kubeconfig": config.Kubeconfig}).Info("mini is serving")
	defer log.Info("mini is stopping; containers go on running")
	return serve(ctx, listener, keys, log, apiserver.New(apiserver.Config{
		Registry: objects, Nodes: nodes, Loops: loops.Statuses, Log: log,
		Authenticator: access.authenticator, Authorizer: access.authorizer, Tokens: access.tokens,
	}))
}
