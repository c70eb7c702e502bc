package etcd

import (
	"cmp"
	"context"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"mini/internal/pause"
)

// compactEvery is also the least that etcd keeps of its history, for servers that were cut off.
const compactEvery = 5 * time.Minute

// leader is the state of leaderKey, or the zero value if nobody leads.
type leader struct {
	lease    clientv3.LeaseID
	revision int64
}

// term travels in a context under termKey, and so reaches every write of the loops that it runs.
type term struct {
	revision int64
	cancel   context.CancelFunc
}

type termKey struct{}

// Campaign implements store.Shared. It needs an announcement, and the last term to be over.
func (s *Store) Campaign(ctx context.Context) (context.Context, error) {
	for {
		var lease clientv3.LeaseID
		var seen leader
		err := s.await(ctx, func() bool {
			lease, seen = s.lease, s.leader
			// A lease can outlast its holder's doubts, as when etcd had no quorum to end it.
			return s.announced() && time.Since(s.heard) < s.leaseTime && (seen == leader{} || seen.lease == lease)
		})
		if err != nil {
			return nil, err
		}
		var answer *clientv3.TxnResponse
		err = s.try(ctx, s.patience, func(ctx context.Context, m *member) (err error) {
			answer, err = m.Txn(ctx).If(s.unchanged(clusterKey, s.founded), s.unchanged(leaderKey, seen.revision)).
				Then(clientv3.OpPut(s.prefix+leaderKey, "", clientv3.WithLease(lease))).Commit()
			return err
		})
		if err == nil && answer.Succeeded {
			if err := s.reach(ctx, answer.Header.Revision); err != nil {
				return nil, err
			}
			if term := s.begin(ctx, answer.Header.Revision); term != nil {
				return term, nil
			}
		}
		if !pause.For(ctx, retryPause) || s.life.Err() != nil {
			return nil, cmp.Or(ctx.Err(), context.Cause(s.life))
		}
	}
}

// begin gives nil if the term is over already.
func (s *Store) begin(ctx context.Context, revision int64) context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.leader.revision != revision || s.life.Err() != nil {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	s.term = &term{revision, cancel}
	return context.WithValue(ctx, termKey{}, s.term)
}

// noteLeader needs mu.
func (s *Store) noteLeader(l leader) {
	if s.leader = l; s.term != nil && s.term.revision != l.revision {
		s.resign()
	}
}

// resign needs mu.
func (s *Store) resign() {
	if s.term != nil {
		s.term.cancel()
		s.term = nil
	}
}

func (s *Store) depose(t *term) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.term == t {
		s.resign()
	}
}

// compact has the leader drop etcd's history, which would otherwise fill it.
func (s *Store) compact() {
	for earlier := int64(0); pause.For(s.life, compactEvery); {
		s.mu.Lock()
		leading, now := s.term != nil, s.applied
		s.mu.Unlock()
		if leading && earlier > 0 {
			_ = s.compactTo(earlier) // The next time will do, and so will somebody else's compaction.
		}
		earlier = now
	}
}

func (s *Store) compactTo(revision int64) error {
	ctx, cancel := context.WithTimeout(s.life, slowCall)
	defer cancel()
	if _, err := s.member().Compact(ctx, revision); err != nil {
		return err
	}
	// Each process that ever ran has left its turns.
	_, err := s.member().Txn(ctx).If(s.unchanged(clusterKey, s.founded)).
		Then(append(s.newEpoch(), clientv3.OpDelete(s.prefix+turnsPrefix, clientv3.WithPrefix()))...).Commit()
	return err
}
