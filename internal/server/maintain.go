package server

import (
	"cmp"
	"context"
	"net/http"
	"path/filepath"
	"time"

	"mini/internal/reconcile"
	"mini/internal/snapshot"
)

// Snapshots says where and when the server saves snapshots by itself.
type Snapshots struct {
	// Folder is empty for the default.
	Folder    string
	Interval  time.Duration
	Retention int
	Disabled  bool
}

func (s *server) startMaintenance(ctx context.Context, loops *reconcile.Supervisor, commands *http.ServeMux) {
	source := snapshot.Source{DataDir: s.dir.Path, Store: s.db}
	folder := cmp.Or(s.Snapshots.Folder, snapshot.DefaultFolder(s.dir.Path))
	// Commands are told it, and have another working directory.
	if absolute, err := filepath.Abs(folder); err == nil {
		folder = absolute
	}
	if err := snapshot.NoteFolder(s.dir.Path, folder); err != nil {
		s.log.Warnf("while this server is stopped, 'mini snapshot' will need --snapshot-dir: %v", err)
	}
	snapshot.Serve(commands, source, folder)
	if !s.Snapshots.Disabled {
		loops.Go(ctx, "snapshots", func() reconcile.Runner {
			return snapshot.Schedule{Source: source, Folder: folder, Interval: s.Snapshots.Interval, Keep: s.Snapshots.Retention}
		})
	}
}
