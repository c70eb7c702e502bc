package node

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"mini/internal/client"
	"mini/internal/reconcile"
)

// serviceList is the Services by namespace and name, of which containers hear through variables.
type serviceList struct {
	known chan struct{}

	mu     sync.Mutex
	byName map[string]map[string]*corev1.Service
}

func (a *Agent) watchServices(ctx context.Context, health *reconcile.Health) error {
	s := &a.services
	s.mu.Lock()
	s.byName = map[string]map[string]*corev1.Service{}
	s.mu.Unlock()
	return client.Services(a.config.Client).Subscribe(ctx, client.Selector{}, s.set, func() {
		select {
		case <-s.known:
		default:
			close(s.known)
		}
		health.Ready()
	})
}

func (s *serviceList) set(old, service *corev1.Service) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if service == nil {
		if delete(s.byName[old.Namespace], old.Name); len(s.byName[old.Namespace]) == 0 {
			delete(s.byName, old.Namespace)
		}
		return
	}
	if s.byName[service.Namespace] == nil {
		s.byName[service.Namespace] = map[string]*corev1.Service{}
	}
	s.byName[service.Namespace][service.Name] = service
}

func (s *serviceList) in(ctx context.Context, namespace string) ([]*corev1.Service, error) {
	select {
	case <-s.known:
	case <-ctx.Done():
		return nil, errors.New("the Services have not been read yet")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.byName[namespace])), nil
}
