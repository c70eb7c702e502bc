package pki

import (
	"crypto/x509"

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
