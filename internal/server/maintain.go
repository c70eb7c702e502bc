package server

import (
	"context"
	"net/http"

	"mini/internal/reconcile"
)

// Snapshots says where and when the server saves snapshots by itself.
type Snapshots struct{}

func (s *server) startMaintenance(context.Context, *reconcile.Supervisor, *http.ServeMux) {}
