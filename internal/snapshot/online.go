package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"mini/internal/atomicfile"
	"mini/internal/control"
	"mini/internal/datadir"
	"mini/internal/datastore"
	"mini/internal/store/bolt"
)

const (
	streamRoute = "/v1/snapshot"
	folderRoute = "/v1/snapshot/folder"
	// stallTimeout drops a reader that has stopped, because the store's file grows while it lasts.
	stallTimeout = 2 * time.Minute
)

// Serve adds a server's routes to those of the control socket.
func Serve(commands *http.ServeMux, source Source, folder string) {
	commands.HandleFunc("GET "+folderRoute, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, folder) })
	commands.HandleFunc("GET "+streamRoute, func(w http.ResponseWriter, _ *http.Request) {
		_ = source.Write(impatient{w}, false) // The stream carries the error.
	})
}

type impatient struct{ w http.ResponseWriter }

func (i impatient) Write(data []byte) (int, error) {
	_ = http.NewResponseController(i.w).SetWriteDeadline(time.Now().Add(stallTimeout))
	return i.w.Write(data)
}

// folderNote, in the data directory, names the server's folder unless that is the default.
const folderNote = "server/snapshot-dir"

// NoteFolder lets FolderOf answer for a stopped server, whose flags a command cannot see.
func NoteFolder(dataDir, folder string) error {
	path := filepath.Join(dataDir, folderNote)
	if folder != DefaultFolder(dataDir) {
		return atomicfile.Write(path, []byte(folder+"\n"), 0o600)
	}
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return os.Remove(path)
}

// FolderOf gives the folder that the server uses, or used when it last ran.
func FolderOf(ctx context.Context, dataDir string) string {
	if body, err := control.Call(ctx, dataDir, http.MethodGet, folderRoute, nil); err == nil {
		defer body.Close()
		if folder, err := io.ReadAll(body); err == nil {
			return string(folder)
		}
	}
	note, _ := os.ReadFile(filepath.Join(dataDir, folderNote))
	return cmp.Or(strings.TrimSuffix(string(note), "\n"), DefaultFolder(dataDir))
}

// CheckServer fails for a data directory that has no store.
func CheckServer(dataDir string) error {
	_, err := os.Stat(filepath.Join(dataDir, datadir.StoreFile))
	if errors.Is(err, fs.ErrNotExist) {
		_, err = os.Stat(filepath.Join(dataDir, datadir.DatastoreFile))
	}
	switch {
	case datadir.Replacing(dataDir):
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("no server has run in %s: run this on the server, with its --data-dir", dataDir)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("only its owner may use %s: use sudo", dataDir)
	}
	return err
}

// Take streams a snapshot from the server that runs on a data directory, or from the files if none
// does. The caller must verify it.
func Take(ctx context.Context, dataDir string, out io.Writer) error {
	if err := CheckServer(dataDir); err != nil {
		return err
	}
	body, err := control.Call(ctx, dataDir, http.MethodGet, streamRoute, nil)
	if err == nil {
		defer body.Close()
		_, err = io.Copy(out, body)
	}
	if !errors.Is(err, control.ErrNotRunning) {
		return err
	}
	dir, err := datadir.Open(dataDir)
	if errors.Is(err, datadir.ErrInUse) {
		return fmt.Errorf("mini is starting or stopping on %s: try again in a moment", dataDir)
	} else if err != nil {
		return err
	}
	defer dir.Close()
	if note, err := datastore.ReadNote(dir.Path); err != nil {
		return err
	} else if note != nil {
		return takeShared(ctx, dir.Path, note, out)
	}
	db, err := bolt.Open(dir.Join(datadir.StoreFile), bolt.Options{})
	if err != nil {
		return err
	}
	defer db.Close()
	return Source{DataDir: dir.Path, Store: db}.Write(cancellable{ctx, out}, false)
}
