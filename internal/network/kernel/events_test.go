package kernel_test

import (
	"context"
	"testing"
	"time"

	"mini/internal/network/kernel"
	"mini/internal/network/netlab"
)

func TestMain(m *testing.M) { netlab.Main(m) }

func TestPodsAndNeighboursAreNoHostEvents(t *testing.T) {
	host := netlab.New(t)
	netlab.Shell(t, host, "ip tuntap add tap0 mode tap; ip neighbour add 192.0.2.1 lladdr 02:00:00:00:00:01 dev tap0")
	for script, want := range map[string]int{
		"ip link add vethm1 type veth peer name vethm2; ip link set vethm1 up; ip route add 10.42.0.2 dev vethm1 proto 77; " +
			"ip neighbour add 10.42.0.2 lladdr 02:00:00:00:00:02 dev vethm1; ip link delete vethm1": 0,
		"ip neighbour replace 192.0.2.1 lladdr 02:00:00:00:00:02 dev tap0; ip neighbour delete 192.0.2.1 dev tap0": 0,
		"ip route add unreachable 192.0.2.0/24": 1,
	} {
		events := netlab.Must(kernel.HostEvents(host))
		netlab.Shell(t, host, script)
		// The events are queued by now, so the time only has to cover reading them.
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		got := 0
		_ = events.Run(ctx, func() { got++ })
		if cancel(); got != want {
			t.Errorf("%s: got %d events, want %d", script, got, want)
		}
	}
}
