package snapshot

import (
	"archive/tar"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"

	"mini/internal/store"
)

// maxRevision leaves room above any snapshot for its restores.
const maxRevision = 1 << 62

var (
	errNotASnapshot = errors.New("it is not a mini snapshot")
	errNewer        = errors.New("a newer mini wrote it")
)

type reader struct {
	packed  *gzip.Reader
	archive *tar.Reader
	header  Header
	first   member
}

func damaged(cause error) error {
	if errors.Is(cause, io.ErrUnexpectedEOF) || errors.Is(cause, io.EOF) {
		return errors.New("it is cut off")
	}
	return fmt.Errorf("it is damaged: %w", cause)
}

// open reads as far as the header.
func open(in io.Reader) (r *reader, err error) {
	r = &reader{}
	switch r.packed, err = gzip.NewReader(in); {
	case errors.Is(err, io.EOF):
		return nil, errors.New("it is empty")
	case errors.Is(err, gzip.ErrHeader):
		return nil, errNotASnapshot
	case err != nil:
		return nil, damaged(err)
	}
	r.archive = tar.NewReader(r.packed)
	if r.first, err = r.next(); err != nil {
		return nil, err
	}
	if r.first.name != headerMember {
		return nil, errNotASnapshot
	}
	// Unmarshal fills the fields that it can, so a newer format is seen whatever its shape.
	switch err := json.Unmarshal(r.first.content, &r.header); {
	case r.header.Format > formatVersion:
		return nil, fmt.Errorf("%w (format %d; this one reads up to %d): use that version or a later one", errNewer, r.header.Format, formatVersion)
	case err != nil || r.header.Format < 1 || r.header.Ceiling < 1 || r.header.Ceiling > maxRevision:
		return nil, damaged(errors.New("its header is unreadable"))
	}
	return r, nil
}

func (r *reader) next() (member, error) {
	entry, err := r.archive.Next()
	if err != nil {
		return member{}, damaged(err)
	}
	if entry.Typeflag != tar.TypeReg || entry.Size > maxMemberBytes {
		return member{}, errNotASnapshot
	}
	m := member{entry.Name, make([]byte, entry.Size)}
	if _, err := io.ReadFull(r.archive, m.content); err != nil {
		return m, damaged(err)
	}
	if m.name == failureMember {
		return m, fmt.Errorf("the server could not complete it: %.1000q", m.content)
	}
	return m, nil
}

// rest hands out the keys and records, none of which may be trusted unless it returns nil.
func (r *reader) rest(addKey func(member) error, addRecord func(collection, key string, record []byte) error) error {
	digest := sha256.New()
	addToDigest(digest, r.first)
	for {
		m, err := r.next()
		if err != nil {
			return err
		}
		switch path, isRecord := strings.CutPrefix(m.name, recordPrefix); {
		case m.name == digestMember && string(m.content) == fmt.Sprintf("%x\n", digest.Sum(nil)):
			// gzip's own checksum is at the very end. Only tar's padding comes before it.
			if _, err := io.Copy(io.Discard, io.LimitReader(r.packed, 1<<20)); err != nil {
				return damaged(err)
			}
			return nil
		case m.name == digestMember:
			err = damaged(errors.New("its checksum is wrong"))
		case isKey(m.name):
			err = addKey(m)
		case isRecord:
			err = r.record(path, m.content, addRecord)
		default:
			err = damaged(fmt.Errorf("%.200q does not belong in it", m.name))
		}
		if err != nil {
			return err
		}
		addToDigest(digest, m)
	}
}

func (r *reader) record(path string, record []byte, add func(collection, key string, record []byte) error) error {
	collection, key, _ := strings.Cut(path, "/")
	collection, collectionErr := url.PathUnescape(collection)
	key, keyErr := url.PathUnescape(key)
	if revision, err := store.CheckRecord(key, record); errors.Join(collectionErr, keyErr, err) != nil || revision > r.header.Ceiling {
		return damaged(fmt.Errorf("the record %.200q is unreadable", path))
	}
	return add(collection, key, record)
}

// Verify reads a whole snapshot, and checks all of it.
func Verify(in io.Reader) (Header, error) {
	r, err := open(in)
	if err != nil {
		return Header{}, err
	}
	return r.header, r.rest(func(member) error { return nil }, func(_, _ string, _ []byte) error { return nil })
}
