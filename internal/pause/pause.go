// Package pause waits in a way that a context can end.
package pause

import (
	"context"
	"time"
)

// For waits for a time, and reports whether ctx has outlasted it.
func For(ctx context.Context, d time.Duration) (lasted bool) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
