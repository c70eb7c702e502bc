package store

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
)

// What follows is for a View of objects that other processes write too. It has no ReadFunc, and so
// keeps the content of every item.

// Restamp checks a record and gives it another revision, in place.
func Restamp(key string, record []byte, revision int64) error {
	if _, err := CheckRecord(key, record); err != nil {
		return err
	}
	binary.BigEndian.PutUint64(record[2:], uint64(revision))
	binary.BigEndian.PutUint32(record[checksumOffset:], checksum(key, record))
	return nil
}

// Revision is that of the last change.
func (v *View) Revision() int64 {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.revision
}

// Received makes another process's write ready for Apply. A nil record deletes, and gives nil if
// there is nothing to delete.
func (v *View) Received(collection, key string, revision int64, record []byte) (*Change, error) {
	v.mu.RLock()
	t, err := v.table(collection, 0)
	v.mu.RUnlock()
	if err != nil {
		return nil, err
	}
	change := &Change{Write: Write{Collection: collection, Key: key}}
	if change.Previous, _ = v.Get(context.Background(), collection, key); record == nil {
		if change.Previous == nil {
			return nil, nil
		}
		change.Item = change.Previous.lastState()
		change.Stamp(revision)
		return change, nil
	}
	if change.payload, _, err = t.unwrap(key, record); err == nil {
		change.Item, _, err = t.newItem(key, revision, change.payload, sha256.Sum256(change.payload.data))
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the record of %s %q: %w", collection, key, err)
	}
	change.Object = change.Item.Meta
	change.KeepInMemory()
	return change, nil
}

// Advance notes that there has been no other change to the view's collections up to a revision.
func (v *View) Advance(revision int64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.revision = max(v.revision, revision)
}

// Interrupt ends the watches of clients, which can begin again where they are.
func (v *View) Interrupt(err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.interrupt(err)
}

func (v *View) interrupt(err error) {
	for _, t := range v.tables {
		for _, watchers := range t.watchers {
			for w := range watchers {
				if !w.lossless {
					w.abandon(err)
				}
			}
		}
	}
}

// abandon drops the waiting events too, or Drain would give them with a revision past those that never come.
func (w *Watcher) abandon(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queue, w.err = nil, err
	w.signal()
}

// Jump goes to a revision by changes that sum up events which are lost. Only lossless watchers get
// those: clients were promised every event, so theirs end, and no history reaches back past the jump.
func (v *View) Jump(revision int64, changes []*Change) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.interrupt(ErrExpired)
	for _, change := range changes {
		// A name that was used again is another object, also to a loop.
		if old := change.Previous; old != nil && !change.Deletes() && old.Meta.GetUID() != change.Item.Meta.GetUID() {
			removal := &Change{Previous: old, Item: old.lastState()}
			removal.Stamp(change.Item.Revision)
			v.apply(removal)
			change.Previous = nil
		}
		v.apply(change)
	}
	v.revision, v.history, v.historyBytes = revision, nil, 0
	for _, t := range v.tables {
		t.floor, t.deletionFloor, t.history = revision, revision, nil
	}
}
