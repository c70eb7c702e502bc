// Package bolt keeps a store in one bbolt file.
package bolt

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"

	"go.etcd.io/bbolt"

	"mini/internal/store"
)

// Options tune a Store. The zero value is right for a server.
type Options struct {
	HistoryBytes int
	// BeforeSync, if set, runs inside each commit, and its error fails it. It stands in for a
	// slow or broken disk.
	BeforeSync func() error
}

// Store implements store.Store.
type Store struct {
	*store.View
	db         *bbolt.DB
	beforeSync func() error

	mu sync.Mutex
	// last is the highest revision handed out. Volatile writes may take those up to limit.
	last, limit int64
	// ceiling is the revision from which the store would go on after a crash.
	ceiling int64
	queue   []*pendingWrite
	// pending and claimed give the uncommitted write of a key, and of a claim.
	pending, claimed map[address]*pendingWrite
	// unsaved has the keys that differ from the file, and whether the file has them at all.
	unsaved map[address]bool
	commits int64
	closed  bool

	wake    chan struct{}
	stopped chan struct{}
}

type address struct{ collection, key string }

// Open opens or creates the file at path.
func Open(path string, options Options) (*Store, error) {
	db, revision, err := openFile(path)
	if err != nil {
		return nil, fmt.Errorf("open the store %s: %w", path, withRemedy(err))
	}
	if options.HistoryBytes == 0 {
		options.HistoryBytes = store.DefaultHistoryBytes
	}
	s := &Store{
		db: db, beforeSync: options.BeforeSync,
		// Until the first commit reserves some, there are no revisions for volatile writes. So
		// opening writes nothing, and a file that turns out to be damaged stays as it was found.
		last: revision, limit: revision, ceiling: revision,
		pending: map[address]*pendingWrite{}, claimed: map[address]*pendingWrite{}, unsaved: map[address]bool{},
		wake: make(chan struct{}, 1), stopped: make(chan struct{}),
	}
	s.View = store.NewView(revision, options.HistoryBytes, s.read)
	go s.commitLoop()
	return s, nil
}

// Register implements store.Store.
func (s *Store) Register(_ context.Context, c store.Collection) error {
	err := s.Load(c, func(add func(string, []byte) error) error {
		return s.inBucket(c.Name, func(bucket *bbolt.Bucket) error {
			return bucket.ForEach(func(key, record []byte) error { return add(string(key), record) })
		})
	})
	if err != nil {
		return fmt.Errorf("read the store %s: %w", s.db.Path(), withRemedy(err))
	}
	return nil
}

func (s *Store) read(collection, key string) (record []byte, err error) {
	err = s.inBucket(collection, func(bucket *bbolt.Bucket) error {
		record = bytes.Clone(bucket.Get([]byte(key)))
		return nil
	})
	return record, err
}

// inBucket reads a collection, unless nothing was ever stored in it.
func (s *Store) inBucket(collection string, read func(*bbolt.Bucket) error) error {
	return guarded(func() error {
		return s.db.View(func(tx *bbolt.Tx) error {
			if bucket := tx.Bucket([]byte(objectsPrefix + collection)); bucket != nil {
				return read(bucket)
			}
			return nil
		})
	})
}

// Commits counts the transactions since Open.
func (s *Store) Commits() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.commits
}

// Close finishes the writes under way, saves the volatile ones and releases the file.
func (s *Store) Close() error {
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return nil
	}
	s.closed = true
	close(s.wake)
	s.mu.Unlock()
	<-s.stopped

	var err error
	if s.commits > 0 {
		err = s.update(s.last, s.saveVolatile)
	}
	s.View.Close()
	return errors.Join(err, s.db.Close())
}

func (s *Store) saveVolatile(tx *bbolt.Tx) error {
	for key := range s.unsaved {
		var record []byte
		item, err := s.Get(context.Background(), key.collection, key.key)
		if err == nil {
			record, err = item.Record()
		}
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
		if err := putRecord(tx, key, record); err != nil {
			return err
		}
	}
	return nil
}
