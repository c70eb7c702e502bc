// Package store defines what every back end promises: objects with revisions, compare-and-swap,
// lists from one snapshot, and watches without gaps. View is the in-memory half that the back
// ends share; package storetest holds the contract as tests.
package store

import (
	"context"
	"crypto/cipher"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Object is any API object. Those that a store hands out are shared and must not be changed.
type Object = interface {
	metav1.Object
	runtime.Object
}

// MaxObjectBytes limits one encoded object.
const MaxObjectBytes = 3 << 20

// MaxKeyBytes limits a key. One that a back end refused would fail all the writes in its commit.
const MaxKeyBytes = 1024

var (
	ErrBadKey   = errors.New("the key is empty or longer than 1024 bytes")
	ErrNotFound = errors.New("no such object")
	ErrExists   = errors.New("the object already exists")
	ErrConflict = errors.New("the object has changed")
	ErrGuard    = errors.New("an object that the write depends on has changed")
	ErrClaimed  = errors.New("another object holds what the write claims")
	ErrTooLarge = errors.New("the object is larger than 3 MiB")
	ErrExpired  = errors.New("the revision is older than the history that is kept")
	ErrFuture   = errors.New("the revision has not been reached")
	ErrTooSlow  = errors.New("the watcher fell too far behind")
	ErrWrongKey = errors.New("it was encrypted with another key")
	ErrDropped  = errors.New("there is no such collection")
	ErrClosed   = errors.New("the store is closed")
	ErrQuota    = errors.New("the store is over its quota")
	// ErrUnavailable wraps a fault of the medium. The write may or may not have reached it.
	ErrUnavailable = errors.New("the store cannot be written")
)

// Store is a back end. Revisions rise across all collections, with gaps, and none is ever
// handed out twice. A write is visible to every reader by the time it returns.
type Store interface {
	// Register makes a collection usable, with whatever was stored in it before.
	Register(ctx context.Context, c Collection) error
	// Collections names those for which the back end keeps anything, registered or not.
	Collections(ctx context.Context) ([]string, error)
	// Drop removes a collection, registered or not, with all that it holds. Its watchers get the
	// events up to then, and ErrDropped.
	Drop(ctx context.Context, collection string) error
	Get(ctx context.Context, collection, key string) (*Item, error)
	// List gives the items in key order as of revision at (0 for now), and that revision.
	List(ctx context.Context, q Query, at int64) ([]*Item, int64, error)
	Watch(ctx context.Context, q Query, options WatchOptions) (*Watcher, error)
	// Write gives the new item, the last one of a deleted object, or the current one if the
	// write would change nothing.
	Write(ctx context.Context, w Write) (*Item, error)
	Close() error
}

// Collection holds the objects of one kind.
type Collection struct {
	Name string
	// GVK is empty for objects that are stored as JSON, and say themselves what they are.
	GVK schema.GroupVersionKind
	New func() Object
	// Unmarshal, if set, takes the place of New for an object that is stored as protobuf.
	Unmarshal func(message []byte) (Object, error)
	// Loaded, if set, completes each object that is decoded.
	Loaded func(Object)
	// Resident objects stay decoded in memory. Of the others only the metadata does.
	Resident bool
	// Terms gives the words under which a Query finds an object, in a new slice. It may be nil.
	Terms func(Object) []string
	// Cipher, if set, reads encrypted records, and Encrypt has new ones written so.
	Cipher  cipher.AEAD
	Encrypt bool
}

// Query picks items of one collection. Empty fields do not narrow it.
type Query struct {
	Collection string
	Key        string
	Prefix     string
	// After leaves out this key and those before it.
	After string
	// Terms must all be among the item's.
	Terms []string
}

// Write creates, replaces or deletes one object.
type Write struct {
	Collection string
	Key        string
	// Object is nil to delete. The store keeps no reference to it, but clears its resourceVersion.
	Object Object
	// Revision is that of the item to replace, or 0 to create one.
	Revision int64
	// Guard, if set, must still be the current version of its object when the write takes effect.
	Guard *Item
	// Claims are those of the object's terms that no other object in the collection may have.
	Claims []string
	// Judged, unless it is 0, is the revision as of which the write was found to fit in with the rest of its
	// collection. If another server has since made a write that was judged so, this one gets ErrGuard.
	Judged int64
	// Volatile lets a back end lose the write in a crash, and so spare the disk.
	Volatile bool
	// Needed is for a write that running workloads or a deletion depend on. It may use the room
	// that a back end keeps from others when it is short of space.
	Needed bool
	// Stored, if set, may be given the new item's Object, which spares reading that back. Look at
	// it only after a success.
	Stored *Object
}

// WatchOptions say where a watch begins.
type WatchOptions struct {
	// After is the revision after which events are wanted, or 0 for now.
	After int64
	// Snapshot asks for the current items too, and makes After a lower bound of their revision.
	Snapshot bool
	// Lossless watchers are never dropped. It is for readers in this process, which cannot stall.
	Lossless bool
	// Latest leaves out an event, other than a deletion, if a later one for its object is waiting
	// too. It is for a query without Terms. Such a watch can begin before the history does, unless a
	// deletion since has been forgotten; what changed in between then comes as new.
	Latest bool
	// Notify, if set, is called whenever Ready would receive. It must not block or use the store.
	Notify func()
}

// Event is one change.
type Event struct {
	// Item carries the revision of the change. After a deletion it is the last state.
	Item *Item
	// Previous is nil for a creation.
	Previous *Item
	Deleted  bool
}
