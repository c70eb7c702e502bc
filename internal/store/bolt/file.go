package bolt

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"mini/internal/atomicfile"
	"mini/internal/store"
)

// FormatVersion is the layout of the file that this build reads and writes:
//
//	bucket "meta"          "format": this number in decimal
//	                       "revision": no revision above it was handed out; 8 bytes, big-endian
//	bucket "objects/NAME"  one for each collection; key to record (see package store)
const FormatVersion = 1

const (
	metaBucket    = "meta"
	formatKey     = "format"
	revisionKey   = "revision"
	objectsPrefix = "objects/"
)

const (
	// mapBytes is address space, not memory: 1 GiB, or 256 MiB on a 32-bit machine. A write that
	// outgrows the map waits for every reader, and a snapshot is a long one.
	mapBytes = 1 << (26 + strconv.IntSize/16)
	// growthBytes replaces the 16 MiB by which bbolt grows the file under so large a map.
	growthBytes = 256 << 10
)

func damaged(how any) error { return fmt.Errorf("the file is %w: %v", store.ErrDamaged, how) }

// withRemedy says what to do about a store that is damaged.
func withRemedy(err error) error {
	if errors.Is(err, store.ErrDamaged) {
		return fmt.Errorf("%w; 'mini snapshot restore --latest' goes back to the last good snapshot, and keeps this file", err)
	}
	return err
}

// ErrInUse means that another process has the file open.
var ErrInUse = errors.New("another process is using it")

// openFile opens the database, creating it if need be, and gives its revision ceiling.
func openFile(path string) (db *bbolt.DB, revision int64, err error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = create(path)
	case err == nil && info.Size() == 0:
		// bbolt would take an empty file for a new database, and hide the loss.
		err = damaged("it is empty")
	}
	if err != nil {
		return nil, 0, err
	}
	err = guarded(func() error {
		if db, err = bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second, FreelistType: bbolt.FreelistMapType, InitialMmapSize: mapBytes}); err != nil {
			return err
		}
		db.AllocSize = growthBytes
		return db.View(func(tx *bbolt.Tx) error {
			revision, err = readMeta(tx)
			return err
		})
	})
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		err = ErrInUse
	case errors.Is(err, bolterrors.ErrInvalid), errors.Is(err, bolterrors.ErrChecksum):
		err = damaged(err)
	case err != nil && strings.HasPrefix(err.Error(), "file size too small"): // bbolt has no value for it.
		err = damaged(err)
	case err != nil && db != nil:
		_ = db.Close()
	}
	return db, revision, err
}

// create builds the file aside, because bbolt cannot open one whose first write was cut short.
func create(path string) error {
	if err := atomicfile.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	aside := path + ".new"
	if err := os.Remove(aside); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	db, err := bbolt.Open(aside, 0o600, nil)
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		meta, err := tx.CreateBucket([]byte(metaBucket))
		if err != nil {
			return err
		}
		return errors.Join(meta.Put([]byte(formatKey), []byte(strconv.Itoa(FormatVersion))), putRevision(tx, 1))
	})
	if err = errors.Join(err, db.Close()); err != nil {
		return err
	}
	return atomicfile.Rename(aside, path)
}

func readMeta(tx *bbolt.Tx) (revision int64, err error) {
	meta := tx.Bucket([]byte(metaBucket))
	if meta == nil {
		return 0, errors.New("the file is not a mini store")
	}
	format, err := strconv.Atoi(string(meta.Get([]byte(formatKey))))
	if format > FormatVersion {
		return 0, fmt.Errorf("a newer mini wrote it (format %d; this one reads up to %d): run that version or a later one", format, FormatVersion)
	}
	ceiling := meta.Get([]byte(revisionKey))
	if err != nil || format < 1 || len(ceiling) != 8 {
		return 0, damaged("its format or revision is unreadable")
	}
	return int64(binary.BigEndian.Uint64(ceiling)), nil
}

func putRevision(tx *bbolt.Tx, revision int64) error {
	return tx.Bucket([]byte(metaBucket)).Put([]byte(revisionKey), binary.BigEndian.AppendUint64(nil, uint64(revision)))
}

// putRecord stores a record, or removes the key if there is none.
func putRecord(tx *bbolt.Tx, key address, record []byte) error {
	bucket, err := tx.CreateBucketIfNotExists([]byte(objectsPrefix + key.collection))
	if err != nil {
		return err
	}
	if record == nil {
		return bucket.Delete([]byte(key.key))
	}
	return bucket.Put([]byte(key.key), record)
}

// guarded turns into an error the panic or memory fault with which bbolt meets a damaged page.
func guarded(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if fault := recover(); fault != nil {
			err = damaged(fault)
		}
	}()
	return use()
}
