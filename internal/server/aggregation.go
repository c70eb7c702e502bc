package server

import (
	"context"
	"crypto/tls"
	"net"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"mini/internal/aggregator"
	"mini/internal/callout"
	"mini/internal/client"
	"mini/internal/datadir"
	"mini/internal/kinds"
	"mini/internal/parts"
	"mini/internal/pki"
	"mini/internal/reconcile"
	"mini/internal/usage"
)

// proxyKeys are those with which mini vouches for a user to an aggregated server. They have an
// authority of their own, or any user's certificate would pass for them.
type proxyKeys struct {
	folder string

	mu        sync.Mutex
	authority *pki.Authority
}

func (k *proxyKeys) load() (_ *pki.Authority, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.authority == nil {
		k.authority, err = pki.LoadAuthority(k.folder, "request-header-ca")
	}
	return k.authority, err
}

// certificate is read for each connection, which is also what renews it.
func (k *proxyKeys) certificate() (*tls.Certificate, error) {
	authority, err := k.load()
	if err != nil {
		return nil, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	pair, err := authority.LoadClient(k.folder, "client-auth-proxy", aggregator.ProxyUser)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{pair.Certificate.Raw}, PrivateKey: pair.Key}, nil
}

// dialPod reads s.nodes when it is called, because the server's own node is made late.
func (s *server) dialPod(ctx context.Context, pod *corev1.Pod, port uint16) (net.Conn, error) {
	return s.nodes.DialPod(ctx, pod, port)
}

// aggregationLoops also makes s.aggregator.
func (s *server) aggregationLoops(ctx context.Context) []loop {
	keys := &proxyKeys{folder: s.dir.Join(datadir.TLSFolder)}
	s.aggregator = aggregator.New(s.api, callout.New(s.api, s.dialPod, keys.certificate))
	if err := s.aggregator.Recall(ctx); err != nil {
		s.log.Warnf("read the APIServices: %v", err)
	}
	authorities := func() (users, proxy []byte, err error) {
		authority, err := keys.load()
		if err != nil {
			return nil, nil, err
		}
		return pki.EncodeCertificate(s.keys.clientCA.Certificate), pki.EncodeCertificate(authority.Certificate), nil
	}
	return []loop{
		{"apiservices", s.aggregator.Prober},
		{"localapiservices", func(c client.Interface) reconcile.Runner { return aggregator.Lister(c, s.servedVersions) }},
		{"proxytrust", func(c client.Interface) reconcile.Runner { return aggregator.Truster(c, authorities) }},
	}
}

func (s *server) servedVersions() (all []schema.GroupVersion) {
	stored, _ := s.objects.Kinds()
	local := slices.Concat(stored, kinds.Reviews())
	if s.servedUsage() != nil {
		local = append(local, kinds.Usage()...)
	}
	for _, k := range local {
		for _, served := range k.Versions() {
			all = append(all, served.GVK.GroupVersion())
		}
	}
	return all
}

// servedUsage is nil to leave metrics.k8s.io to another server. Autoscalers measure all the same.
func (s *server) servedUsage() *usage.Gatherer {
	if s.Cluster.Disabled.Has(parts.Metrics) {
		return nil
	}
	return s.usage
}
