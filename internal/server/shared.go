package server

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"mini/internal/controller/definition"
	"mini/internal/datadir"
	"mini/internal/datastore"
	"mini/internal/join"
	"mini/internal/metrics"
	"mini/internal/reconcile"
	"mini/internal/status"
	"mini/internal/store"
	"mini/internal/tunnel"
)

// shared is a store in a datastore, with what a server needs to work beside others.
type shared struct {
	store.Shared
	datastore store.Datastore
	quota     int64
	// own is this server's note without its address, and announced the last one with it.
	own         peer
	announced   atomic.Pointer[peer]
	definitions *definition.Follower
}

func (s *shared) Close() error {
	defer s.datastore.Close()
	return s.Shared.Close()
}

// failure is nil unless the store has ended by itself.
func (s *shared) failure() error {
	if cause := context.Cause(s.Life()); !errors.Is(cause, store.ErrClosed) {
		return cause
	}
	return nil
}

// openShared waits for etcd, which may well start later than mini.
func (s *server) openShared(ctx context.Context) error {
	if !missing(s.dir.Join(datadir.StoreFile)) {
		return fmt.Errorf("%s holds a cluster of its own: move that to the datastore with 'mini snapshot save' and "+
			"'mini snapshot restore --latest --datastore-endpoint URL', or use an empty --data-dir", s.dir.Path)
	}
	place, err := s.Datastore.Dial()
	if err != nil {
		return err
	}
	err = s.awaitEtcd(ctx, func() error {
		db, err := s.enter(ctx, place)
		if err == nil {
			s.shared = &shared{Shared: db, datastore: place, quota: s.StoreQuota}
			s.db = s.shared
		}
		return err
	})
	if s.db == nil {
		place.Close()
	}
	return s.dir.Explain(err)
}

// awaitEtcd repeats a step for as long as etcd cannot answer it. The end of ctx is no error.
func (s *server) awaitEtcd(ctx context.Context, step func() error) error {
	for faults := reconcile.NewHealth("datastore", s.log); ; {
		err := step()
		if ctx.Err() != nil {
			return nil
		}
		if !errors.Is(err, store.ErrUnavailable) && !errors.Is(err, store.ErrRestoring) {
			return err
		}
		s.Manager.Waiting("waiting for etcd")
		faults.Fault(fmt.Errorf("%w; mini keeps trying", err))
		if !tunnel.Pause(ctx, time.Second) {
			return nil
		}
	}
}

func (s *server) enter(ctx context.Context, place store.Datastore) (store.Shared, error) {
	token, err := knownToken(s.dir, s.Token)
	if err != nil {
		return nil, err
	}
	err = datastore.Enter(ctx, s.dir.Path, s.Datastore, place, datastore.Token{Secret: token.Secret, Make: func() (string, error) {
		secret := join.NewSecret()
		return secret, writePrivate(s.dir.Join(datadir.TokenFile), secret+"\n")
	}})
	if err != nil {
		return nil, err
	}
	return place.Open(ctx, store.SharedOptions{QuotaBytes: s.StoreQuota, Reachable: func(fault error) {
		if fault == nil {
			s.log.Info("etcd can be reached again")
			return
		}
		s.log.Warnf("%v; pods go on running, and mini keeps trying", fault)
		// The greeting fails, which sends them to another server.
		s.nodes.tunnels.Regreet()
	}})
}

func (s *shared) report(report *status.Report) {
	health := s.Health()
	report.Datastore = &status.Datastore{Endpoint: health.Endpoint, Connected: health.Fault == nil, UsedBytes: health.UsedBytes}
	if warning := store.QuotaWarning(health.UsedBytes, s.quota); warning != "" {
		report.Warnings = append(report.Warnings, warning)
	}
	if health.Fault != nil {
		report.Problem("%v", health.Fault)
		return
	}
	peers, _ := s.peers()
	for _, p := range peers {
		report.Servers = append(report.Servers, status.Peer{Name: p.Name, Address: p.address(), Version: p.Version, Leader: p == readPeer(health.Leader)})
		if warning := s.own.unlike(p); warning != "" {
			report.Warnings = append(report.Warnings, warning)
		}
	}
}

func (s *shared) metrics(page *metrics.Page) {
	health := s.Health()
	peers, _ := s.peers()
	truth := map[bool]float64{true: 1}
	storeMetrics(page, health.Commits, health.Failures, health.Refusals, health.UsedBytes, s.quota)
	page.Gauge("mini_datastore_connected", "Whether etcd answers.")(truth[health.Fault == nil])
	page.Counter("mini_datastore_reloads_total", "Times that all was read again, for want of etcd's history.")(float64(health.Reloads))
	page.Gauge("mini_leader", "Whether this server runs the controllers.")(truth[health.Leading])
	page.Gauge("mini_servers", "Live servers.")(float64(len(peers)))
}
