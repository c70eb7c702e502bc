package etcd

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"mini/internal/pause"
	"mini/internal/store"
)

const (
	heartbeat = time.Second
	// defaultLeaseTime is how long a silent server counts as live. If etcd loses its own leader at the same
	// time, its election and a fresh lease come on top: about 2 + 1 + 4 s.
	defaultLeaseTime = 4 * time.Second
)

// session is this server's standing among the others.
type session struct {
	lease clientv3.LeaseID
	// heard is when the last heartbeat that succeeded began.
	heard time.Time
	// name and note are what is to be announced, if anything.
	name string
	note []byte
	// everAnnounced is set once the name has been this server's.
	everAnnounced bool
	term          *term

	servers      map[string]server
	notesChanged chan struct{}
	leader       leader
	// turns has, for each collection, the revision of the last turn of another server.
	turns map[string]int64
}

// server is the value of a key under serversPrefix.
type server struct {
	Process string          `json:"process"`
	Note    json.RawMessage `json:"note"`

	lease    clientv3.LeaseID
	revision int64
}

// noteKey follows a key that is not an object's. It needs mu.
func (s *Store) noteKey(path string, kv *mvccpb.KeyValue, deleted bool) {
	name, isServer := strings.CutPrefix(path, serversPrefix)
	switch turn, isTurn := strings.CutPrefix(path, turnsPrefix); {
	case isServer:
		live := server{lease: clientv3.LeaseID(kv.Lease), revision: kv.ModRevision}
		if delete(s.servers, name); !deleted && json.Unmarshal(kv.Value, &live) == nil {
			s.servers[name] = live
		}
		s.tellOfNotes()
	case isTurn && !deleted:
		escaped, id, _ := strings.Cut(turn, "/")
		if collection, err := url.PathUnescape(escaped); err == nil && id != s.id {
			s.turns[collection] = max(s.turns[collection], kv.ModRevision)
		}
	case path == epochKey:
		s.epoch = kv.ModRevision
	case path == leaderKey && deleted:
		s.noteLeader(leader{})
	case path == leaderKey:
		s.noteLeader(leader{clientv3.LeaseID(kv.Lease), kv.ModRevision})
	}
}

// noteAllKeys is noteKey for a reload.
func (s *Store) noteAllKeys(kvs map[string]*mvccpb.KeyValue) {
	s.servers, s.turns = map[string]server{}, map[string]int64{}
	if s.tellOfNotes(); kvs[leaderKey] == nil {
		s.noteLeader(leader{})
	}
	for path, kv := range kvs {
		s.noteKey(path, kv, false)
	}
}

func (s *Store) tellOfNotes() {
	close(s.notesChanged)
	s.notesChanged = make(chan struct{})
}

// Notes implements store.Shared.
func (s *Store) Notes() (notes [][]byte, changed <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(s.servers)) {
		notes = append(notes, s.servers[name].Note)
	}
	return notes, s.notesChanged
}

// Announce implements store.Shared. The note is compact JSON, and the name is the same in each call.
func (s *Store) Announce(caller context.Context, name string, note []byte) error {
	// A holder that has crashed, such as this server a moment ago, is gone by then.
	ctx, cancel := context.WithTimeout(caller, 3*s.leaseTime)
	defer cancel()
	s.mu.Lock()
	s.name, s.note = name, note
	s.mu.Unlock()
	s.hasten()
	taken := false
	err := s.await(ctx, func() bool {
		holder, held := s.servers[name]
		taken = held && holder.Process != s.id && s.outage() == nil
		return s.announced()
	})
	switch {
	case err == nil || caller.Err() != nil:
		return caller.Err()
	case taken:
		return store.ErrExists
	}
	return s.unavailable(err)
}

// announced needs mu.
func (s *Store) announced() bool {
	own := s.servers[s.name]
	return own.Process == s.id && own.lease == s.lease && bytes.Equal(own.Note, s.note)
}

// outage is nil while etcd is worth waiting for. It needs mu.
func (s *Store) outage() error {
	if s.life.Err() == nil && time.Since(s.heard) < s.patience+heartbeat {
		return nil
	}
	return s.unavailable(context.DeadlineExceeded)
}

func (s *Store) hasten() {
	select {
	case s.hurry <- struct{}{}:
	default:
	}
}

// beat keeps the lease, and finds out about a member or a watch that has gone silent.
func (s *Store) beat() {
	var lag lag
	for down := false; ; {
		began := time.Now()
		err := s.try(s.life, 0, func(ctx context.Context, m *member) error { return s.pulse(ctx, m, &lag) })
		s.mu.Lock()
		if err == nil || refused(err) {
			s.heard = began
		} else if time.Since(s.heard) > s.leaseTime {
			s.resign()
		}
		fault := s.outage()
		s.wake()
		if s.mu.Unlock(); s.life.Err() != nil {
			return
		}
		if fault != nil {
			// Or they would take silence for calm.
			s.Interrupt(fault)
		}
		if down != (fault != nil) && s.options.Reachable != nil {
			s.options.Reachable(fault)
		}
		if down = fault != nil; err != nil && !refused(err) {
			pause.For(s.life, retryPause)
			continue
		}
		select {
		case <-s.life.Done():
		case <-s.hurry:
		case <-time.After(heartbeat):
		}
	}
}

// lag is where the view was when it was first seen to be behind.
type lag struct {
	applied int64
	since   time.Time
}

func (s *Store) pulse(ctx context.Context, m *member, lag *lag) error {
	head, err := s.readHead(ctx, m)
	if err != nil {
		return err
	}
	s.mu.Lock()
	doubts, settled := s.doubts, s.settled
	if s.applied >= head || s.applied != lag.applied || s.reloading || lag.since.IsZero() {
		lag.applied, lag.since = s.applied, time.Now()
	}
	s.mu.Unlock()
	if time.Since(lag.since) > 2*quickCall {
		lag.since = time.Now()
		return errors.New("its watch has stalled")
	}
	if err := s.keepLease(ctx, m); err != nil || doubts == settled {
		return err
	}
	answer, err := m.Txn(ctx).If(s.unchanged(clusterKey, s.founded)).Then(s.newEpoch()...).Commit()
	if err == nil {
		err = s.reach(ctx, answer.Header.Revision)
	}
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.settled = doubts
	}
	return err
}

// keepLease keeps the announcement too. A store that has made none needs no lease.
func (s *Store) keepLease(ctx context.Context, m *member) error {
	s.mu.Lock()
	name, note, lease := s.name, s.note, s.lease
	s.mu.Unlock()
	if name == "" {
		return nil
	}
	err := rpctypes.ErrLeaseNotFound
	if lease != clientv3.NoLease {
		_, err = m.KeepAliveOnce(ctx, lease)
	}
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		var granted *clientv3.LeaseGrantResponse
		if granted, err = m.Grant(ctx, int64(s.leaseTime/time.Second)); err == nil {
			lease = granted.ID
		}
	}
	if err != nil {
		return err
	}
	s.mu.Lock()
	if lease != s.lease {
		s.resign()
	}
	s.lease = lease
	holder, held := s.servers[name]
	done := s.announced()
	s.everAnnounced = s.everAnnounced || done
	usurped := held && holder.Process != s.id && s.everAnnounced
	s.mu.Unlock()
	if usurped {
		s.end(fmt.Errorf("another server has taken this one's name: %w", store.ErrExists))
	}
	if done || held && holder.Process != s.id {
		return nil
	}
	value, err := json.Marshal(server{Process: s.id, Note: note})
	if err != nil {
		return err
	}
	_, err = m.Txn(ctx).If(s.unchanged(clusterKey, s.founded), s.unchanged(serversPrefix+name, holder.revision)).
		Then(clientv3.OpPut(s.prefix+serversPrefix+name, string(value), clientv3.WithLease(lease))).Commit()
	return err
}
