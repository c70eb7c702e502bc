package server

import (
	"net/http"
	"path/filepath"

	"mini/internal/datadir"
	"mini/internal/downloads"
	"mini/internal/pki"
)

func (s *server) withDownloads(next http.Handler) http.Handler {
	var ticket downloads.Ticket
	key, err := s.keys.serving.KeepKey(s.dir.Join(datadir.ServingKeyFile))
	if err == nil {
		ticket, err = downloads.NewTicket(key)
	}
	if err != nil {
		// As on a full disk, which must not keep the API down.
		s.log.Warnf("agents cannot download mini from this server until it is restarted: %v", err)
		return next
	}
	// That link leads to the running program even after an upgrade has replaced its file.
	return downloads.Site{Ticket: ticket, Own: "/proc/self/exe", Folder: s.dir.Join("server", "downloads")}.Before(next)
}

// DownloadTicket gives what a machine needs to install mini from the server.
func (a *Admin) DownloadTicket() (downloads.Ticket, error) {
	key, err := pki.ReadServingKey(filepath.Join(a.dataDir, datadir.ServingKeyFile))
	if err != nil {
		return downloads.Ticket{}, err
	}
	return downloads.NewTicket(key)
}
