// Package snapshot saves a server's store and keys, and restores them. A snapshot is a tar file
// compressed with gzip, with these members in this order:
//
//	snapshot.json          the Header
//	server/...             the keys and the token, by their path in the data directory
//	store/COLLECTION/KEY   a record (see package store); both names are escaped as URL path segments
//	sha256                 the digest of all the above: see addToDigest
//
// It holds records and not the store's file, so it has no deleted data and suits any back end.
package snapshot

import (
	"archive/tar"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"mini/internal/datadir"
	"mini/internal/store"
	"mini/internal/version"
)

const (
	// formatVersion rises with any change that an older mini would misread, in the records too.
	formatVersion = 1
	headerMember  = "snapshot.json"
	recordPrefix  = "store/"
	digestMember  = "sha256"
	// failureMember ends a stream whose writer failed, and holds the reason.
	failureMember  = "failed"
	maxMemberBytes = 16 << 20
)

func keyParts() []string {
	return []string{datadir.TLSFolder, datadir.CredentialsFolder, datadir.TokenFile}
}

// Header describes a snapshot.
type Header struct {
	Format  int       `json:"format"`
	Version string    `json:"version"`
	Created time.Time `json:"created"`
	// Automatic snapshots are the only ones that are ever pruned.
	Automatic bool `json:"automatic"`
	// Cluster is the start of the digest of the server's authority, and Keys the digest of all keys.
	Cluster string `json:"cluster"`
	Keys    string `json:"keys"`
	// Revision is the newest record's, which orders snapshots whatever the clock said. No revision
	// above Ceiling had been handed out.
	Revision int64 `json:"revision,string"`
	Ceiling  int64 `json:"ceiling,string"`
	Objects  int   `json:"objects"`
}

// Source is a server's state.
type Source struct {
	DataDir string
	Store   store.Dumper
}

type member struct {
	name    string
	content []byte
}

func addToDigest(digest hash.Hash, m member) {
	fmt.Fprintf(digest, "%s\x00%d\x00", m.name, len(m.content))
	digest.Write(m.content)
}

// readKeys also gives the parts of a header that depend on them.
func (s Source) readKeys() (keys []member, header Header, err error) {
	names, err := datadir.Files(s.DataDir, keyParts()...)
	if err != nil {
		return nil, header, err
	}
	digest := sha256.New()
	for _, name := range names {
		path := filepath.Join(s.DataDir, name)
		if info, err := os.Stat(path); err == nil && info.Size() > maxMemberBytes {
			return nil, header, fmt.Errorf("%s is larger than 16 MiB, so it is no key: move it elsewhere", path)
		}
		content, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue // The temporary file of a renewal.
		} else if err != nil {
			return nil, header, err
		}
		keys = append(keys, member{name, content})
		addToDigest(digest, member{name, content})
		if name == datadir.AuthorityFile {
			header.Cluster = fmt.Sprintf("%.6x", sha256.Sum256(content))
		}
	}
	if header.Keys = fmt.Sprintf("%x", digest.Sum(nil)); header.Cluster == "" {
		return nil, header, fmt.Errorf("%s is missing", filepath.Join(s.DataDir, datadir.AuthorityFile))
	}
	return keys, header, nil
}

// Write streams a snapshot. If it fails, so does any reader of the stream, and with the same reason.
func (s Source) Write(out io.Writer, automatic bool) error {
	packed, _ := gzip.NewWriterLevel(out, gzip.BestSpeed)
	archive, digest, now := tar.NewWriter(packed), sha256.New(), time.Now().UTC()
	add := func(m member) error {
		addToDigest(digest, m)
		err := archive.WriteHeader(&tar.Header{Name: m.name, Size: int64(len(m.content)), Mode: 0o600, ModTime: now.Truncate(time.Second)})
		if err == nil {
			_, err = archive.Write(m.content)
		}
		return err
	}
	err := s.Store.Dump(func(dump store.Dump) error {
		// After the store's moment, because a key is written before the first record that needs it.
		keys, header, err := s.readKeys()
		if err != nil {
			return err
		}
		header.Format, header.Version, header.Created, header.Automatic, header.Ceiling = formatVersion, version.Mini(), now, automatic, dump.Ceiling
		return writeMembers(dump, header, keys, add)
	})
	last := member{digestMember, fmt.Appendf(nil, "%x\n", digest.Sum(nil))}
	if err != nil {
		last = member{failureMember, []byte(err.Error())}
	}
	closeErr := errors.Join(add(last), archive.Close(), packed.Close())
	if err != nil {
		return err
	}
	return closeErr
}

func writeMembers(dump store.Dump, header Header, keys []member, add func(member) error) error {
	err := dump.Each(func(_, _ string, revision int64, _ []byte) error {
		header.Objects, header.Revision = header.Objects+1, max(header.Revision, revision)
		return nil
	})
	if err != nil {
		return err
	}
	encoded, err := json.Marshal(header)
	if err != nil {
		return err
	}
	for _, m := range append([]member{{headerMember, append(encoded, '\n')}}, keys...) {
		if err := add(m); err != nil {
			return err
		}
	}
	return dump.Each(func(collection, key string, _ int64, record []byte) error {
		return add(member{recordPrefix + url.PathEscape(collection) + "/" + url.PathEscape(key), record})
	})
}

func isKey(name string) bool {
	for _, part := range keyParts() {
		if name == part && part == datadir.TokenFile || strings.HasPrefix(name, part+"/") {
			return fs.ValidPath(name)
		}
	}
	return false
}
