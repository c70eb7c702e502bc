package server

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"mini/internal/atomicfile"
	"mini/internal/auth"
	"mini/internal/datadir"
	"mini/internal/pki"
)

// keys are the cluster's authorities, and the certificates that the server itself needs.
type keys struct {
	serverCA, clientCA *pki.Authority
	serving            *pki.Serving

	// mu guards admin and its files.
	mu    sync.Mutex
	admin pki.Pair
}

func loadKeys(dir *datadir.Dir, config Config) (k *keys, err error) {
	folder := dir.Join(datadir.TLSFolder)
	k = &keys{}
	if k.serverCA, err = pki.LoadAuthority(folder, "server-ca"); err != nil {
		return nil, err
	}
	if k.clientCA, err = pki.LoadAuthority(folder, "client-ca"); err != nil {
		return nil, err
	}
	if k.admin, err = k.loadAdmin(dir); err != nil {
		return nil, err
	}
	hosts := append([]string{
		"localhost", "127.0.0.1", "::1", config.Node.Name,
		"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local",
	}, config.TLSNames...)
	for _, address := range []netip.Addr{config.Cluster.ServiceCIDR.Addr().Next(), config.Node.IP, config.Node.ExternalIP, config.AdvertiseAddress} {
		if address.IsValid() {
			hosts = append(hosts, address.String())
		}
	}
	if name, err := os.Hostname(); err == nil && len(validation.IsDNS1123Subdomain(strings.ToLower(name))) == 0 {
		hosts = append(hosts, name)
	}
	k.serving = k.serverCA.NewServing(hosts)
	return k, nil
}

const adminName, adminUser = "client-admin", "system:admin"

func (k *keys) loadAdmin(dir *datadir.Dir) (pki.Pair, error) {
	return k.clientCA.LoadClient(dir.Join(datadir.TLSFolder), adminName, adminUser, auth.GroupMasters)
}

// AdminKubeconfig reads the administrator's kubeconfig from a server's data directory.
func AdminKubeconfig(dataDir string) ([]byte, error) {
	content, err := os.ReadFile(filepath.Join(dataDir, adminKubeconfig))
	switch {
	case errors.Is(err, os.ErrPermission):
		return nil, fmt.Errorf("%w: use sudo", err)
	case errors.Is(err, os.ErrNotExist):
		return nil, fmt.Errorf("no server has run on %s: run this on the server, with the same --data-dir", dataDir)
	}
	return content, err
}

// DropAdmin makes the next start give the administrator a new key and certificate.
func DropAdmin(dir *datadir.Dir) error { return pki.DropClient(dir.Join(datadir.TLSFolder), adminName) }

// renewAdmin replaces the administrator's certificate if it is due, or with its key if forced.
// Until the kubeconfigs are written it stays due.
func (k *keys) renewAdmin(dir *datadir.Dir, config Config, force bool) (renewed bool, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	old := k.admin
	switch {
	case force:
		k.admin, err = k.clientCA.ReplaceClient(dir.Join(datadir.TLSFolder), adminName, adminUser, auth.GroupMasters)
	case time.Now().Before(pki.RenewalDue(old)):
		return false, nil
	default:
		k.admin, err = k.loadAdmin(dir)
	}
	if err == nil {
		err = k.writeKubeconfigs(dir, config)
	}
	if err != nil {
		k.admin = old
		return false, fmt.Errorf("renew the administrator's certificate: %w", err)
	}
	return true, nil
}

func (k *keys) writeKubeconfigs(dir *datadir.Dir, config Config) error {
	host := "127.0.0.1"
	if config.BindAddress.IsValid() && !config.BindAddress.IsUnspecified() {
		host = config.BindAddress.String()
	}
	content, err := pki.Kubeconfig("https://"+net.JoinHostPort(host, strconv.Itoa(int(config.Port))), k.serverCA.Certificate, k.admin)
	if err != nil {
		return err
	}
	if err := writePrivate(dir.Join(adminKubeconfig), string(content)); err != nil {
		return dir.Explain(err)
	}
	// The file is replaced by a rename, which must hit neither a link nor a device.
	path := config.Kubeconfig
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if info, missing := os.Stat(path); missing == nil && !info.Mode().IsRegular() {
		err = errors.New("it is not a regular file")
	} else if err = atomicfile.MkdirAll(filepath.Dir(path), 0o755); err == nil {
		err = atomicfile.Write(path, content, config.KubeconfigMode)
	}
	if err != nil {
		return fmt.Errorf("cannot write the kubeconfig %s (%w): choose another place with --write-kubeconfig", config.Kubeconfig, err)
	}
	return nil
}
