// Package site runs the real binary on make-believe machines: network namespaces on a LAN that
// has no way out. It needs a sandbox around it.
package site

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"mini/internal/testenv/sandbox"
)

// Site is a LAN.
type Site struct{ hosts atomic.Int32 }

// New builds the LAN. There can be one in each sandbox.
func New() (*Site, error) {
	if sandbox.Scratch() == "" {
		return nil, errors.New("a site must be built inside a sandbox")
	}
	return &Site{}, ip("link add lan type bridge mcast_snooping 0", "link set lan addrgenmode none", "link set lan up")
}

// Host is a machine on the LAN.
type Host struct{ Name, Address string }

// AddHost plugs in a new machine.
func (s *Site) AddHost() (*Host, error) {
	number := s.hosts.Add(1)
	h := &Host{Name: fmt.Sprint("host", number), Address: fmt.Sprint("198.51.100.", number)}
	return h, ip(
		"netns add "+h.Name,
		fmt.Sprintf("link add name %s master lan type veth peer name eth0 netns %[1]s", h.Name),
		// Without IPv6 addresses the LAN is silent, so a host's traffic is its own.
		fmt.Sprintf("link set %s addrgenmode none", h.Name),
		fmt.Sprintf("-n %s link set eth0 addrgenmode none", h.Name),
		fmt.Sprintf("link set %s up", h.Name),
		fmt.Sprintf("-n %s address add %s/24 dev eth0", h.Name, h.Address),
		fmt.Sprintf("-n %s link set eth0 up", h.Name),
		fmt.Sprintf("-n %s link set lo up", h.Name),
	)
}

// Plug connects the host's cable, or pulls it.
func (h *Host) Plug(in bool) error {
	if in {
		return ip("link set " + h.Name + " master lan")
	}
	// The link stays up, as when a switch further on fails: nobody is told.
	return ip("link set " + h.Name + " nomaster")
}

// Traffic gives the bytes that the host has sent and received, headers included.
func (h *Host) Traffic() (uint64, error) {
	link, err := netlink.LinkByName(h.Name)
	if err != nil {
		return 0, err
	}
	return link.Attrs().Statistics.RxBytes + link.Attrs().Statistics.TxBytes, nil
}

func ip(commands ...string) error {
	for _, command := range commands {
		if output, err := exec.Command("ip", strings.Fields(command)...).CombinedOutput(); err != nil {
			return fmt.Errorf("ip %s: %w: %s", command, err, output)
		}
	}
	return nil
}

// Command prepares a program to run on the host. `ip netns exec` would hide the cgroup mounts.
func (h *Host) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, "nsenter", append([]string{"--net=/run/netns/" + h.Name, program}, args...)...)
}

// Do calls f on a thread that is on the host. Sockets that f opens stay there.
func (h *Host) Do(f func() error) error {
	done := make(chan error)
	go func() {
		// Never unlocked, so that the thread ends with the goroutine.
		runtime.LockOSThread()
		handle, err := netns.GetFromName(h.Name)
		if err == nil {
			err = errors.Join(netns.Set(handle), handle.Close())
		}
		if err == nil {
			err = f()
		}
		done <- err
	}()
	return <-done
}

// Dial connects from the host to an IP address and port.
func (h *Host) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = h.Do(func() error {
		conn, err = (&net.Dialer{}).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Get fetches a page from the host, over a connection of its own.
func (h *Host) Get(url string) (string, error) {
	client := http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{DialContext: h.Dial, DisableKeepAlives: true}}
	response, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", url, response.Status)
	}
	return strings.TrimSpace(string(page)), err
}
