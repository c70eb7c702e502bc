package bolt

import (
	"cmp"
	"context"
	"fmt"

	"go.etcd.io/bbolt"

	"mini/internal/store"
)

const (
	// reserve is how many revisions each commit sets aside for volatile writes. At one renewal
	// in ten seconds from each of a hundred nodes it lasts thirteen years.
	reserve = 1 << 32
	// headroom is the gap left below a commit's revisions. Volatile writes that arrive during
	// its fsync take theirs from the gap, and so are published first and still in order.
	headroom = 10_000
	// maxCommitBytes bounds the memory of one transaction.
	maxCommitBytes = 4 << 20
)

type pendingWrite struct {
	*store.Change
	done chan struct{}
	err  error
}

func addressOf(c *store.Change) address { return address{c.Collection, c.Key} }

// Write implements store.Store.
func (s *Store) Write(ctx context.Context, w store.Write) (*store.Item, error) {
	change, err := s.Prepare(ctx, w)
	if err != nil {
		return nil, err
	}
	if change.Redundant() {
		return change.Previous, nil
	}
	for {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		awaited, err := s.submit(ctx, change)
		if err != nil {
			return nil, err
		}
		if awaited == nil {
			return change.Item, nil
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-awaited.done:
		}
		if awaited.Change == change {
			if awaited.err != nil {
				return nil, awaited.err
			}
			return change.Item, nil
		}
	}
}

// submit applies or queues a change. It gives the write to wait for, if any: the change's own,
// or an earlier one whose outcome decides whether the change's conditions hold.
func (s *Store) submit(ctx context.Context, change *store.Change) (*pendingWrite, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, store.ErrClosed
	}
	key := addressOf(change)
	earlier := s.pending[key]
	if earlier == nil && change.Guard != nil {
		earlier = s.pending[address{change.Guard.Collection(), change.Guard.Key}]
	}
	for _, claim := range change.Claims {
		earlier = cmp.Or(earlier, s.claimed[address{change.Collection, claim}])
	}
	if earlier != nil {
		return earlier, nil
	}
	if err := s.Check(ctx, change); err != nil {
		return nil, err
	}
	if change.Volatile && s.last < s.limit {
		s.applyVolatile(change)
		return nil, nil
	}
	write := &pendingWrite{Change: change, done: make(chan struct{})}
	s.queue, s.pending[key] = append(s.queue, write), write
	for _, claim := range change.Claims {
		s.claimed[address{change.Collection, claim}] = write
	}
	select {
	case s.wake <- struct{}{}:
	default:
	}
	return write, nil
}

func (s *Store) applyVolatile(change *store.Change) {
	key := addressOf(change)
	inFile, known := s.unsaved[key]
	if !known {
		inFile = change.Previous != nil
	}
	if change.Deletes() && !inFile {
		delete(s.unsaved, key)
	} else {
		s.unsaved[key] = inFile
	}
	s.last++
	change.Stamp(s.last)
	change.KeepInMemory()
	s.Apply(change)
}

// commitLoop gives one commit to all the writes that arrived during the one before.
func (s *Store) commitLoop() {
	defer close(s.stopped)
	for range s.wake {
		for batch := s.nextBatch(); len(batch) > 0; batch = s.nextBatch() {
			s.commit(batch)
		}
	}
}

func (s *Store) nextBatch() []*pendingWrite {
	s.mu.Lock()
	defer s.mu.Unlock()
	count := 0
	for size := 0; count < len(s.queue) && size < maxCommitBytes; count++ {
		size += s.queue[count].Size()
		s.queue[count].Stamp(s.last + headroom + 1 + int64(count))
	}
	if count == 0 {
		s.queue = nil
		return nil
	}
	s.limit = min(s.ceiling, s.last+headroom)
	batch := s.queue[:count]
	s.queue = s.queue[count:]
	return batch
}

func (s *Store) commit(batch []*pendingWrite) {
	last := batch[len(batch)-1].Item.Revision
	changes := make([]*store.Change, len(batch))
	for i, write := range batch {
		changes[i] = write.Change
	}
	err := s.update(last+reserve, func(tx *bbolt.Tx) error {
		for _, change := range changes {
			var record []byte
			if !change.Deletes() {
				record = change.Record()
			}
			if err := putRecord(tx, addressOf(change), record); err != nil {
				return err
			}
		}
		return nil
	})

	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.commits++
		s.ceiling = last + reserve
		s.Apply(changes...)
	}
	// A failed commit may have reached the disk all the same, so its revisions are spent too.
	s.last, s.limit = last, s.ceiling
	for _, write := range batch {
		key := addressOf(write.Change)
		if err == nil {
			delete(s.unsaved, key)
		}
		delete(s.pending, key)
		for _, claim := range write.Claims {
			delete(s.claimed, address{write.Collection, claim})
		}
		write.err = err
		close(write.done)
	}
}

// update runs one transaction, which also records the revision to go on from after a restart.
func (s *Store) update(revision int64, change func(*bbolt.Tx) error) error {
	err := guarded(func() error {
		return s.db.Update(func(tx *bbolt.Tx) error {
			if err := change(tx); err != nil {
				return err
			}
			if s.beforeSync != nil {
				if err := s.beforeSync(); err != nil {
					return err
				}
			}
			return putRevision(tx, revision)
		})
	})
	if err != nil {
		return fmt.Errorf("%w: %w", store.ErrUnavailable, err)
	}
	return nil
}
