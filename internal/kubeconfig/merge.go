// Package kubeconfig adds a cluster to a user's own kubeconfig.
package kubeconfig

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v3"
)

// Entry is one cluster with its user. The data are in base64, as in the file.
type Entry struct {
	Server string
	// ServerName, if set, is looked for in the server's certificate instead of Server's host.
	ServerName                  string
	Authority, Certificate, Key string
}

// Parse reads the entry of a kubeconfig that has one.
func Parse(content []byte) (Entry, error) {
	var file struct {
		Clusters []struct{ Cluster map[string]string }
		Users    []struct{ User map[string]string }
	}
	if yaml.Unmarshal(content, &file) != nil || len(file.Clusters) != 1 || len(file.Users) != 1 {
		return Entry{}, errors.New("it is not a kubeconfig as mini writes them")
	}
	cluster, user := file.Clusters[0].Cluster, file.Users[0].User
	return Entry{Server: cluster["server"], Authority: cluster["certificate-authority-data"], Certificate: user["client-certificate-data"], Key: user["client-key-data"]}, nil
}

// Merged is a kubeconfig whose current context is the entry's.
type Merged struct {
	Content []byte
	// Context is the entry's name, and Former the context that was current, if that was another.
	Context, Former string
}

// Merge adds an entry to a kubeconfig, which may be empty, or brings it up to date. It edits the
// document's tree, so that comments and unknown fields stay. A name that is taken gets a number.
func Merge(existing []byte, entry Entry, name string) (*Merged, error) {
	document, err := load(existing)
	if err != nil {
		return nil, err
	}
	top := document.Content[0]
	m := &Merged{Context: name}
	for n := 2; !isFreeFor(top, m.Context, entry); n++ {
		m.Context = fmt.Sprintf("%s-%d", name, n)
	}
	if current := text(top, "current-context"); current != m.Context {
		m.Former = current
	}
	set(top, "apiVersion", "v1", "kind", "Config", "current-context", m.Context)
	cluster := ensureNamed(top, "cluster", m.Context)
	if set(cluster, "server", entry.Server, "certificate-authority-data", entry.Authority); entry.ServerName != "" {
		set(cluster, "tls-server-name", entry.ServerName)
	}
	set(ensureNamed(top, "user", m.Context), "client-certificate-data", entry.Certificate, "client-key-data", entry.Key)
	set(ensureNamed(top, "context", m.Context), "cluster", m.Context, "user", m.Context)

	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err = errors.Join(encoder.Encode(document), encoder.Close())
	m.Content = out.Bytes()
	return m, err
}

func load(content []byte) (*yaml.Node, error) {
	document, decoder := &yaml.Node{}, yaml.NewDecoder(bytes.NewReader(content))
	err := decoder.Decode(document)
	if errors.Is(err, io.EOF) {
		// There is nothing but comments.
		return &yaml.Node{Kind: yaml.DocumentNode, HeadComment: string(bytes.TrimSpace(content)), Content: []*yaml.Node{{Kind: yaml.MappingNode}}}, nil
	}
	// The parser's words may quote a secret.
	if err != nil || !errors.Is(decoder.Decode(&yaml.Node{}), io.EOF) || document.Content[0].Kind != yaml.MappingNode {
		return nil, errors.New("it is not one YAML document of keys")
	}
	top := document.Content[0]
	if kind := text(top, "kind"); kind != "" && kind != "Config" {
		return nil, errors.New("it is not a kubeconfig")
	}
	for _, key := range []string{"clusters", "users", "contexts"} {
		if list := child(top, key); list != nil && list.Kind != yaml.SequenceNode && list.Tag != "!!null" {
			return nil, fmt.Errorf("its %s are not a list", key)
		}
	}
	top.Style = 0
	return document, nil
}

// isFreeFor reports whether a name is unused, or was given to this very cluster by an earlier Merge.
func isFreeFor(top *yaml.Node, name string, entry Entry) bool {
	cluster, user, context := named(top, "cluster", name), named(top, "user", name), named(top, "context", name)
	if cluster == nil && user == nil && context == nil {
		return true
	}
	cluster, user, context = child(cluster, "cluster"), child(user, "user"), child(context, "context")
	return text(cluster, "server") == entry.Server && text(cluster, "certificate-authority-data") == entry.Authority &&
		text(context, "cluster") == name && text(context, "user") == name && subject(text(user, "client-certificate-data")) == subject(entry.Certificate)
}

// subject is empty for what is no certificate.
func subject(data string) string {
	content, _ := base64.StdEncoding.DecodeString(data)
	if block, _ := pem.Decode(content); block != nil {
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			return certificate.Subject.String()
		}
	}
	return ""
}

func child(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; mapping != nil && mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return mapping.Content[i+1]
		}
	}
	return nil
}

func text(mapping *yaml.Node, key string) string {
	if node := child(mapping, key); node != nil && node.Tag != "!!null" {
		return node.Value
	}
	return ""
}

func named(top *yaml.Node, what, name string) *yaml.Node {
	if list := child(top, what+"s"); list != nil {
		for _, item := range list.Content {
			if text(item, "name") == name {
				return item
			}
		}
	}
	return nil
}

func ensure(mapping *yaml.Node, key string, kind yaml.Kind) *yaml.Node {
	node := child(mapping, key)
	if node == nil {
		node = &yaml.Node{}
		mapping.Content = append(mapping.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, node)
	}
	if node.Kind != kind {
		*node = yaml.Node{Kind: kind}
	}
	return node
}

func ensureNamed(top *yaml.Node, what, name string) *yaml.Node {
	item := named(top, what, name)
	if item == nil {
		item = &yaml.Node{Kind: yaml.MappingNode}
		set(item, "name", name)
		list := ensure(top, what+"s", yaml.SequenceNode)
		list.Style, list.Content = 0, append(list.Content, item)
	}
	return ensure(item, what, yaml.MappingNode)
}

func set(mapping *yaml.Node, pairs ...string) {
	for i := 0; i < len(pairs); i += 2 {
		ensure(mapping, pairs[i], yaml.ScalarNode).SetString(pairs[i+1])
	}
}
