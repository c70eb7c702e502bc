package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"mini/internal/datadir"
	"mini/internal/datastore"
	"mini/internal/join"
	"mini/internal/store"
)

var errOccupied = errors.New("the datastore already holds a cluster: use an empty one, or stop all its servers and delete it with 'etcdctl del --prefix /mini/'")

// RestoreShared is Restore into an empty datastore. The servers' token is the snapshot's, unless one is given.
func RestoreShared(ctx context.Context, dataDir string, in io.Reader, config datastore.Config, token *join.Token) (header Header, kept string, err error) {
	target, err := config.Dial()
	if err != nil {
		return header, "", err
	}
	defer target.Close()
	if _, err := target.Charter(ctx); err == nil {
		return header, "", errOccupied
	} else if !errors.Is(err, store.ErrNotFound) && !errors.Is(err, store.ErrRestoring) {
		return header, "", err
	}
	return restore(dataDir, in, func(j job) error {
		// A server will hold them all in memory anyway, and nothing may be sent before the end is verified.
		var records []store.Record
		err := j.rest(j.addKey, func(collection, key string, record []byte) error {
			records = append(records, store.Record{Collection: collection, Key: key, Data: record})
			return nil
		})
		if err != nil {
			return err
		}
		charter, err := j.stageShared(config, token)
		if err != nil {
			return err
		}
		if err = target.Found(ctx, charter, j.nextRevision(), records); errors.Is(err, store.ErrExists) {
			return errOccupied
		}
		return err
	})
}

// stageShared completes the files of a server that uses a datastore, and gives its charter.
func (j job) stageShared(config datastore.Config, token *join.Token) ([]byte, error) {
	if token == nil {
		text, _ := os.ReadFile(j.Path(datadir.TokenFile))
		saved, err := join.ParseToken(string(text))
		if token = &saved; err != nil {
			return nil, errors.New("it holds no usable token: give --token")
		}
	}
	keys, err := datastore.CompleteKeys(j.Path(""))
	if err == nil {
		err = j.addKey(member{datadir.TokenFile, []byte(token.Text() + "\n")})
	}
	if err == nil {
		err = j.addKey(member{datadir.DatastoreFile, datastore.Note{Config: config, Cluster: keys.Cluster()}.Content()})
	}
	if err != nil {
		return nil, err
	}
	return keys.Seal(token.Secret)
}

// takeShared reads the datastore of a server that is not running.
func takeShared(ctx context.Context, dataDir string, note *datastore.Note, out io.Writer) error {
	if !note.Used() {
		return fmt.Errorf("%s is damaged: start the server to have it written again", datadir.DatastoreFile)
	}
	source, err := note.Dial()
	if err != nil {
		return err
	}
	defer source.Close()
	// The snapshot gets this machine's keys, which must be those of the objects.
	text, _ := os.ReadFile(filepath.Join(dataDir, datadir.TokenFile))
	token, _ := join.ParseToken(string(text))
	if err := note.Verify(ctx, source, token.Secret); err != nil {
		return err
	}
	db, err := source.Open(ctx, store.SharedOptions{})
	if err != nil {
		return err
	}
	defer db.Close()
	return Source{DataDir: dataDir, Store: db}.Write(cancellable{ctx, out}, false)
}
