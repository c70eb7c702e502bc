package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"mini/internal/datadir"
	"mini/internal/datastore"
	"mini/internal/metrics"
	"mini/internal/status"
	"mini/internal/store"
	"mini/internal/store/bolt"
)

// DefaultStoreQuota is in bytes.
const DefaultStoreQuota = bolt.DefaultQuotaBytes

// backend is a store that can say how it is doing.
type backend interface {
	store.Store
	store.Dumper
	report(*status.Report)
	metrics(*metrics.Page)
}

// openStore leaves s.db nil if ctx ends first.
func (s *server) openStore(ctx context.Context) error {
	if s.Datastore.Used() {
		return s.openShared(ctx)
	}
	if note, _ := datastore.ReadNote(s.dir.Path); note != nil {
		return fmt.Errorf("the cluster of %s is in etcd: give --datastore-endpoint, or bring it to this machine with 'mini snapshot restore'", s.dir.Path)
	}
	path := s.dir.Join(datadir.StoreFile)
	// An empty cluster would end every pod and turn every agent away. Removing the whole folder asks for one.
	if missing(path) && !missing(filepath.Dir(path)) && !missing(s.dir.Join(adminKubeconfig)) {
		return fmt.Errorf("%s has gone, although a server has run here: mount its disk, or go back to the last good snapshot with "+
			"'mini snapshot restore --latest', or remove %s to begin an empty cluster", path, filepath.Dir(path))
	}
	db, err := bolt.Open(path, bolt.Options{QuotaBytes: s.StoreQuota, ReserveBytes: bolt.DefaultReserveBytes})
	if err != nil {
		return s.dir.Explain(err)
	}
	for _, warning := range db.Health().Warnings {
		s.log.Warn(warning)
	}
	s.db = ownStore{db, s.dir.Path}
	return nil
}

func missing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

type ownStore struct {
	*bolt.Store
	dataDir string
}

func (o ownStore) report(report *status.Report) {
	health := o.Health()
	if report.Store != nil {
		report.Store.UsedBytes, report.Store.QuotaBytes = health.UsedBytes, health.QuotaBytes
	}
	if report.Warnings = append(report.Warnings, health.Warnings...); health.Fault != nil {
		report.Problem("%v", health.Fault)
	}
}

func (o ownStore) metrics(page *metrics.Page) {
	health := o.Health()
	storeMetrics(page, o.Commits(), health.Failures, health.Refusals, health.UsedBytes, health.QuotaBytes)
	page.Counter("mini_store_compactions_total", "Times that the store's file was made smaller.")(float64(health.Compactions))
	if store := status.ReadStore(o.dataDir); store != nil {
		page.Gauge("mini_store_size_bytes", "Size of the store's file.")(float64(store.Bytes))
	}
}

func storeMetrics(page *metrics.Page, commits, failures, refusals, usedBytes, quotaBytes int64) {
	page.Counter("mini_store_commits_total", "Transactions written to the disk.")(float64(commits))
	page.Counter("mini_store_failed_commits_total", "Transactions that the disk did not take.")(float64(failures))
	page.Counter("mini_store_refused_writes_total", "Writes refused for the quota or a full disk.")(float64(refusals))
	page.Gauge("mini_store_used_bytes", "Encoded size of all objects.")(float64(usedBytes))
	page.Gauge("mini_store_quota_bytes", "Limit of that size; 0 if there is none.")(float64(quotaBytes))
}
