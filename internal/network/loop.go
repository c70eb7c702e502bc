package network

import (
	"context"

	"mini/internal/reconcile"
)

// Start runs the node's network until ctx ends.
func Start(ctx context.Context, supervisor *reconcile.Supervisor, config Config) {}
