package etcd

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"mini/internal/pause"
	"mini/internal/store"
)

// pageKeys bounds the answer that etcd has to hold in memory.
const pageKeys = 250

// replica is what the watch has shown, beside the view. Revisions here are etcd's.
type replica struct {
	// applied is that of the last event, head of the last change of objects, and epoch of that key.
	applied, head, epoch int64
	registered           map[string]bool
	// unregistered has the records of the other collections, by key.
	unregistered map[string]map[string][]byte
	reloading    bool
	reloads      int64
}

var errReplaced = errors.New("etcd no longer holds the cluster that this server was reading: it was emptied, or restored from a backup")

// follow keeps the view current for as long as the store lives.
func (s *Store) follow() {
	for {
		err := s.watch(s.member())
		if errors.Is(err, rpctypes.ErrCompacted) {
			err = s.reload(s.life)
		}
		if errors.Is(err, errReplaced) || errors.Is(err, store.ErrDamaged) {
			s.end(err)
		}
		if s.hasten(); !pause.For(s.life, retryPause) {
			return
		}
	}
}

func (s *Store) watch(m *member) error {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(s.life))
	defer cancel()
	s.mu.Lock()
	// Not from the next revision: if that is the one compacted to, etcd before 3.4.34 silently leaves out its deletion.
	from := s.applied
	s.mu.Unlock()
	for answer := range m.Watch(ctx, s.prefix, clientv3.WithPrefix(), clientv3.WithRev(from)) {
		if err := answer.Err(); err != nil {
			return err
		}
		if err := s.applyEvents(answer.Events); err != nil {
			return err
		}
	}
	return nil
}

// applyEvents gets all the events of a revision in one call, and the head's first.
func (s *Store) applyEvents(events []*clientv3.Event) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.wake()
	var own *pendingWrite
	known := s.applied
	for _, event := range events {
		kv, deleted := event.Kv, event.Type == mvccpb.DELETE
		if kv.ModRevision <= known {
			continue
		}
		path := strings.TrimPrefix(string(kv.Key), s.prefix)
		switch collection, key, isObject := splitObjectKey(path); {
		case path == clusterKey:
			return errReplaced
		case path == headKey:
			s.head, own = kv.ModRevision, s.pending[string(kv.Value)]
		case !isObject:
			s.noteKey(path, kv, deleted)
		case own != nil && own.Change != nil && s.head == kv.ModRevision && s.registered[collection]:
			own.land(s.floor + kv.ModRevision)
			s.Apply(own.Change)
		default:
			// Objects that somebody changes with etcdctl come without a head.
			s.head, own = kv.ModRevision, nil
			change, err := s.receive(s.unregistered, collection, key, kv, deleted)
			if err != nil {
				return err
			} else if change != nil {
				s.Apply(change)
			}
		}
		s.applied = kv.ModRevision
	}
	s.Advance(s.floor + s.head)
	return nil
}

// receive gives the change to a registered collection, and files that of another.
func (s *Store) receive(files map[string]map[string][]byte, collection, key string, kv *mvccpb.KeyValue, deleted bool) (change *store.Change, err error) {
	var record []byte
	revision := s.floor + kv.ModRevision
	if !deleted {
		record = kv.Value
		err = store.Restamp(key, record, revision)
	}
	switch {
	case err != nil:
	case s.registered[collection]:
		change, err = s.Received(collection, key, revision, record)
	case deleted:
		if delete(files[collection], key); len(files[collection]) == 0 {
			delete(files, collection)
		}
	case files[collection] == nil:
		files[collection] = map[string][]byte{key: record}
	default:
		files[collection][key] = record
	}
	if err != nil {
		return nil, fmt.Errorf("the key %q in etcd is %w (%w): delete it, or restore a snapshot", kv.Key, store.ErrDamaged, err)
	}
	return change, nil
}

// readAll gives every key at one revision.
func (s *Store) readAll(ctx context.Context) (kvs []*mvccpb.KeyValue, revision int64, err error) {
	for from, more := s.prefix, true; more; {
		var page *clientv3.GetResponse
		soon, cancel := context.WithTimeout(ctx, 2*slowCall)
		err := s.persist(soon, slowCall, func(ctx context.Context, m *member) (err error) {
			page, err = m.Get(ctx, from, clientv3.WithRange(clientv3.GetPrefixRangeEnd(s.prefix)), clientv3.WithLimit(pageKeys), clientv3.WithRev(revision))
			return err
		})
		if cancel(); err != nil {
			return nil, 0, s.unavailable(err)
		}
		if revision == 0 {
			revision = page.Header.Revision
		}
		if kvs, more = append(kvs, page.Kvs...), page.More; more {
			from = string(kvs[len(kvs)-1].Key) + "\x00"
		}
	}
	return kvs, revision, nil
}

// reload is for when there are no events to go on from: at the start, and after etcd has compacted those that were missed.
func (s *Store) reload(ctx context.Context) error {
	s.mu.Lock()
	s.reloading = true
	s.mu.Unlock()
	kvs, revision, err := s.readAll(ctx)

	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.wake()
	if s.reloading = false; err != nil {
		return err
	}
	if len(kvs) == 0 || string(kvs[0].Key) != s.prefix+clusterKey || kvs[0].ModRevision != s.founded || revision < s.applied {
		return errReplaced
	}
	type address struct{ collection, key string }
	var changes []*store.Change
	files, present, others := map[string]map[string][]byte{}, map[address]bool{}, map[string]*mvccpb.KeyValue{}
	for _, kv := range kvs {
		path := strings.TrimPrefix(string(kv.Key), s.prefix)
		collection, key, isObject := splitObjectKey(path)
		if isObject || path == headKey {
			s.head = max(s.head, kv.ModRevision)
		}
		if !isObject {
			others[path] = kv
			continue
		}
		if present[address{collection, key}] = true; s.registered[collection] && kv.ModRevision <= s.applied {
			continue
		}
		change, err := s.receive(files, collection, key, kv, false)
		if err != nil {
			return err
		} else if change != nil {
			changes = append(changes, change)
		}
	}
	for collection := range s.registered {
		items, _, _ := s.List(ctx, store.Query{Collection: collection}, 0)
		for _, item := range items {
			if !present[address{collection, item.Key}] {
				removal, err := s.Received(collection, item.Key, s.floor+s.head, nil)
				if changes = append(changes, removal); err != nil {
					return err
				}
			}
		}
	}
	s.Jump(s.floor+s.head, changes)
	s.unregistered, s.applied, s.reloads = files, revision, s.reloads+1
	s.noteAllKeys(others)
	return nil
}

// headRead is one request for the head, which serves all who began to wait before it was sent.
type headRead struct {
	done     chan struct{}
	revision int64
	err      error
}

// Sync implements store.Shared.
func (s *Store) Sync(caller context.Context) error {
	s.mu.Lock()
	if err := s.outage(); err != nil {
		s.mu.Unlock()
		return err
	}
	if s.nextRead == nil {
		s.nextRead = &headRead{done: make(chan struct{})}
	}
	read := s.nextRead
	if !s.reading {
		s.reading = true
		go s.serveReads()
	}
	s.mu.Unlock()

	ctx, cancel := context.WithTimeout(caller, s.patience)
	defer cancel()
	var err error
	select {
	case <-ctx.Done():
		err = ctx.Err()
	case <-read.done:
		if err = read.err; err == nil {
			err = s.reach(ctx, read.revision)
		}
	}
	if err == nil || caller.Err() != nil {
		return caller.Err()
	}
	return s.unavailable(err)
}

func (s *Store) serveReads() {
	for {
		s.mu.Lock()
		read := s.nextRead
		s.nextRead, s.reading = nil, read != nil
		if s.mu.Unlock(); read == nil {
			return
		}
		ctx, cancel := context.WithTimeout(s.life, s.patience)
		read.err = s.persist(ctx, 0, func(ctx context.Context, m *member) (err error) {
			read.revision, err = s.readHead(ctx, m)
			return err
		})
		cancel()
		close(read.done)
	}
}

// readHead gives the revision that the view has to reach. etcd's own would not do: others may use
// it too, and before 3.4.31 its reports of a watch's progress can overtake the events.
func (s *Store) readHead(ctx context.Context, m *member) (int64, error) {
	s.mu.Lock()
	applied := s.applied
	s.mu.Unlock()
	// One old answer is no reason to exit: a member that has just been thawed can give it.
	for range 2 {
		answer, err := m.Get(ctx, s.prefix+headKey, clientv3.WithKeysOnly())
		if err != nil {
			return 0, err
		}
		if len(answer.Kvs) > 0 && answer.Kvs[0].CreateRevision == s.founded && answer.Header.Revision >= applied {
			return answer.Kvs[0].ModRevision, nil
		}
	}
	s.end(errReplaced)
	return 0, errReplaced
}
