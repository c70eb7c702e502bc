package snapshot

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"time"

	"mini/internal/atomicfile"
	"mini/internal/datadir"
	"mini/internal/store/bolt"
)

const (
	// jump is 4,096 of the blocks of 2³² revisions that the store skips after a crash.
	jump = 1 << 44
	// revisionTime gives 250 million revisions to each second, a block to every 17 s, and
	// reaches maxRevision after 580 years.
	revisionTime = 4 * time.Nanosecond
	year         = 365 * 24 * time.Hour
)

// revisionAfter is where a restored store goes on. It must be above all that the cluster handed
// out after the snapshot, and after earlier restores of it, although a blank host knows of neither.
// So it rises with the snapshot's age, faster than any cluster uses revisions. If a clock is
// plainly wrong it is random, which makes an overlap very unlikely.
func revisionAfter(header Header, replacedCeiling int64, now time.Time) int64 {
	age := now.Sub(header.Created)
	if age <= 0 || age > 20*year {
		age = rand.N(year)
	}
	return max(header.Ceiling+int64(age/revisionTime), min(replacedCeiling, maxRevision)) + jump
}

// Restore replaces the store and keys of a server that is not running, or of a blank host. It gives
// the folder that keeps the old ones, if there were any. A snapshot with any fault changes nothing.
func Restore(dataDir string, in io.Reader) (header Header, kept string, err error) {
	return restore(dataDir, in, func(j job) error {
		return bolt.Build(j.Path(datadir.StoreFile), func(addRecord func(_, _ string, _ []byte) error) (int64, error) {
			if err := j.rest(j.addKey, addRecord); err != nil {
				return 0, err
			}
			return j.nextRevision(), nil
		})
	})
}

// job is a restore under way.
type job struct {
	*reader
	*datadir.Replacement
	dir *datadir.Dir
}

func (j job) addKey(m member) error {
	path := j.Path(m.name)
	if err := atomicfile.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(path, m.content, 0o600)
}

func (j job) nextRevision() int64 {
	return revisionAfter(j.header, bolt.CeilingOf(j.dir.Join(datadir.StoreFile)), time.Now())
}

func restore(dataDir string, in io.Reader, fill func(job) error) (header Header, kept string, err error) {
	r, err := open(in)
	if err != nil {
		return header, "", err
	}
	dir, err := datadir.Open(dataDir)
	if errors.Is(err, datadir.ErrInUse) {
		return header, "", fmt.Errorf("mini is running on %s: stop it first, with 'sudo systemctl stop mini' if it is a service", dataDir)
	} else if err != nil {
		return header, "", err
	}
	defer dir.Close()
	replacement, err := dir.Replace()
	if err != nil {
		return header, "", dir.Explain(err)
	}
	defer replacement.Abandon()
	if err = fill(job{r, replacement, dir}); err == nil {
		kept, err = replacement.Commit(append(keyParts(), datadir.StoreFile, datadir.DatastoreFile)...)
	}
	return r.header, kept, dir.Explain(err)
}
