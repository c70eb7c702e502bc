package datastore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"

	"mini/internal/atomicfile"
	"mini/internal/datadir"
	"mini/internal/store"
)

// Token is what a server knows of the cluster's.
type Token struct {
	// Secret is empty if it was given none and has none. Make then gives a new one, which it has saved.
	Secret string
	Make   func() (string, error)
}

// Enter gives a data directory the keys of the cluster in a datastore, and founds that if there is
// none. If it refuses, it has changed neither.
func Enter(ctx context.Context, dataDir string, config Config, datastore store.Datastore, token Token) error {
	note, noteErr := ReadNote(dataDir)
	own, err := ReadKeys(dataDir)
	if err := errors.Join(noteErr, err); err != nil {
		return err
	}
	sealed, err := datastore.Charter(ctx)
	if errors.Is(err, store.ErrNotFound) && note != nil {
		// An empty cluster would have this node end its pods.
		return fmt.Errorf("the datastore is empty, though this server has been in a cluster: correct --datastore-endpoint, "+
			"or restore a snapshot to it; to begin an empty cluster, remove %s", filepath.Join(dataDir, datadir.DatastoreFile))
	} else if errors.Is(err, store.ErrNotFound) {
		// Whether this server wins or another, all go by what the datastore then holds.
		if err = found(ctx, dataDir, datastore, own, &token); err == nil || errors.Is(err, store.ErrExists) {
			sealed, err = datastore.Charter(ctx)
		}
	}
	if err != nil {
		return err
	}
	if token.Secret == "" {
		return errors.New("the datastore holds a cluster: " + whereTheTokenIs)
	}
	keys, err := unseal(sealed, token.Secret)
	if err != nil {
		return err
	}
	missing := maps.Clone(keys)
	for name, content := range own {
		if bytes.Equal(content, keys[name]) {
			delete(missing, name)
		} else if note == nil || note.Cluster != keys.Cluster() { // Or else it is merely damaged.
			return fmt.Errorf("%s belongs to another cluster than the one in the datastore: correct --datastore-endpoint, or use an empty --data-dir",
				filepath.Join(dataDir, name))
		}
	}
	if err := missing.write(dataDir); err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(dataDir, datadir.DatastoreFile), Note{config, keys.Cluster()}.Content(), 0o600)
}

// found makes its keys aside, because another server may be quicker.
func found(ctx context.Context, dataDir string, datastore store.Datastore, own Keys, token *Token) (err error) {
	if token.Secret == "" {
		if token.Secret, err = token.Make(); err != nil {
			return err
		}
	}
	aside := filepath.Join(dataDir, "server", "keys.tmp")
	defer os.RemoveAll(aside)
	if err := errors.Join(os.RemoveAll(aside), own.write(aside)); err != nil {
		return err
	}
	keys, err := CompleteKeys(aside)
	if err != nil {
		return err
	}
	sealed, err := keys.Seal(token.Secret)
	if err != nil {
		return err
	}
	return datastore.Found(ctx, sealed, 0, nil)
}

// Verify fails unless a datastore holds the note's cluster.
func (n Note) Verify(ctx context.Context, datastore store.Datastore, secret string) error {
	sealed, err := datastore.Charter(ctx)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	if keys, err := unseal(sealed, secret); err != nil || keys.Cluster() != n.Cluster {
		return errors.New("the datastore no longer holds this server's cluster")
	}
	return nil
}
