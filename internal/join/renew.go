package join

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"mini/internal/atomicfile"
	"mini/internal/tunnel"
)

// renewFile, in a node's folder, holds a wish for a new certificate until the server has granted it.
const renewFile = "renew"

// AskRenewal makes the agent with this folder ask for a new certificate when it next greets its server.
func AskRenewal(dir string) error { return atomicfile.Write(filepath.Join(dir, renewFile), nil, 0o600) }

func (m *Member) wantsRenewal() bool {
	_, err := os.Stat(filepath.Join(m.dir, renewFile))
	return err == nil
}

// Renew gets a new certificate now. The key stays, because the Node is bound to it. Like Greet it
// may give ErrRevoked or ErrNewSettings.
func (m *Member) Renew(ctx context.Context) error {
	if err := AskRenewal(m.dir); err != nil {
		return err
	}
	if err := m.checkIn(ctx); err != nil && !errors.Is(err, tunnel.ErrReconnect) {
		return fmt.Errorf("the certificate will be renewed when the server is next reached: %w", err)
	}
	if m.wantsRenewal() {
		return errors.New("no new certificate was saved: see the agent's log, and upgrade the server if it is older")
	}
	return nil
}

// DialError says why the last attempt to connect to the server failed, or is nil.
func (m *Member) DialError() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.dialErr
}

func (m *Member) noteDial(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.dialErr = err
}
