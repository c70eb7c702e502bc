package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/client"
	"mini/internal/client/remote"
	"mini/internal/datadir"
	"mini/internal/join"
	"mini/internal/pki"
)

// adminKubeconfig, in the data directory, lets commands find the server wherever --write-kubeconfig points.
const adminKubeconfig = datadir.CredentialsFolder + "/admin.kubeconfig"

// Admin is the administrator's way to the server that runs on a data directory.
type Admin struct {
	client.Interface
	// AuthorityHash is what a token has to carry.
	AuthorityHash string

	dataDir string
}

// ConnectAdmin reads the credentials, and makes no request yet.
func ConnectAdmin(dataDir string) (*Admin, error) {
	content, err := os.ReadFile(filepath.Join(dataDir, adminKubeconfig))
	switch {
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%w: use sudo", err)
	case err != nil:
		return nil, fmt.Errorf("no server has run on %s: run this on the server, with the same --data-dir", dataDir)
	}
	access, err := pki.ReadKubeconfig(content)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w: restart the server to have it written again", adminKubeconfig, err)
	}
	return &Admin{remote.New(access.Host, &http.Transport{TLSClientConfig: access.TLS}), join.HashAuthority(access.Authority), dataDir}, nil
}

// URL gives the address at which the server tells the cluster to find it.
func (a *Admin) URL(ctx context.Context) (string, error) {
	endpoints, err := client.Endpoints(a).Get(ctx, metav1.NamespaceDefault, "kubernetes")
	if err != nil {
		return "", err
	}
	for _, subset := range endpoints.Subsets {
		if len(subset.Addresses) > 0 && len(subset.Ports) > 0 {
			return "https://" + net.JoinHostPort(subset.Addresses[0].IP, strconv.Itoa(int(subset.Ports[0].Port))), nil
		}
	}
	return "", errors.New("the server has no address that another machine could reach")
}
