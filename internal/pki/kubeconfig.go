package pki

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"strings"

	"sigs.k8s.io/yaml"
)

// Kubeconfig gives the file with which kubectl reaches a server as a client.
func Kubeconfig(serverURL string, serverAuthority *x509.Certificate, client Pair) ([]byte, error) {
	key, err := encodeKey(client.Key)
	if err != nil {
		return nil, err
	}
	type object = map[string]any
	const name = "default"
	return yaml.Marshal(object{
		"apiVersion": "v1", "kind": "Config", "current-context": name,
		"contexts": []object{{"name": name, "context": object{"cluster": name, "user": name}}},
		"clusters": []object{{"name": name, "cluster": object{"server": serverURL, "certificate-authority-data": EncodeCertificate(serverAuthority)}}},
		"users":    []object{{"name": name, "user": object{"client-certificate-data": EncodeCertificate(client.Certificate), "client-key-data": key}}},
	})
}

// Access is what it takes to reach a server.
type Access struct {
	// Host has the port too.
	Host      string
	Authority *x509.Certificate
	TLS       *tls.Config
}

// ReadKubeconfig reads what Kubeconfig gave.
func ReadKubeconfig(content []byte) (*Access, error) {
	var file struct {
		Clusters []struct {
			Cluster struct {
				Server    string `json:"server"`
				Authority []byte `json:"certificate-authority-data"`
			} `json:"cluster"`
		} `json:"clusters"`
		Users []struct {
			User struct {
				Certificate []byte `json:"client-certificate-data"`
				Key         []byte `json:"client-key-data"`
			} `json:"user"`
		} `json:"users"`
	}
	if yaml.Unmarshal(content, &file) != nil || len(file.Clusters) != 1 || len(file.Users) != 1 {
		return nil, errors.New("it is not a kubeconfig as mini writes them")
	}
	cluster, user := file.Clusters[0].Cluster, file.Users[0].User
	authority, authorityErr := parsePEM(cluster.Authority, x509.ParseCertificate)
	identity, identityErr := tls.X509KeyPair(user.Certificate, user.Key)
	if err := errors.Join(authorityErr, identityErr); err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AddCert(authority)
	return &Access{
		Host: strings.TrimPrefix(cluster.Server, "https://"), Authority: authority,
		TLS: &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{identity}},
	}, nil
}
