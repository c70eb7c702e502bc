package node

import (
	"context"
	"time"
)

// Leave ends every pod, as if each had been deleted with no grace, and returns when they are gone
// or ctx ends. It is for a node that is no longer one: others will run its pods from now on. The
// loops must be running, and the client must have stopped bringing news.
func (a *Agent) Leave(ctx context.Context) {
	for _, uid := range a.uids() {
		a.want(uid, nil)
	}
	for len(a.uids()) > 0 {
		select {
		case <-ctx.Done():
			return
		case <-time.After(50 * time.Millisecond):
		}
	}
}
