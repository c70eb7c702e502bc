// Package catalog is a node's memory of the cluster's Services and their endpoints. It holds the
// objects that subscriptions deliver, which are shared and never changed.
package catalog

import (
	"cmp"
	"iter"
	"maps"
	"net/netip"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Key names a Service.
type Key = types.NamespacedName

// Entry is a Service, or nil, and the IPv4 slices that name it, in the order of their names.
type Entry struct {
	Service *corev1.Service
	Slices  []*discoveryv1.EndpointSlice
}

// ClusterIP is the zero value for a Service that has none.
func (e Entry) ClusterIP() netip.Addr {
	if e.Service == nil || e.Service.Spec.Type == corev1.ServiceTypeExternalName {
		return netip.Addr{}
	}
	return IPv4(e.Service.Spec.ClusterIP)
}

// IPv4 gives the zero value for any other text.
func IPv4(text string) netip.Addr {
	if address, _ := netip.ParseAddr(text); address.Is4() {
		return address
	}
	return netip.Addr{}
}

// Address gives an endpoint's address. Only the first of its list has a meaning.
func Address(endpoint *discoveryv1.Endpoint) netip.Addr {
	if len(endpoint.Addresses) == 0 {
		return netip.Addr{}
	}
	return IPv4(endpoint.Addresses[0])
}

// Catalog is safe for concurrent use.
type Catalog struct {
	mutex   sync.RWMutex
	entries map[Key]Entry
	// namespaces counts the Services of each.
	namespaces map[string]int
}

// New gives an empty Catalog.
func New() *Catalog { return &Catalog{entries: map[Key]Entry{}, namespaces: map[string]int{}} }

// SetService records a Service, or with nil that it is gone.
func (c *Catalog) SetService(key Key, service *corev1.Service) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	entry := c.entries[key]
	if entry.Service != nil {
		c.namespaces[key.Namespace]--
	}
	if entry.Service = service; service != nil {
		c.namespaces[key.Namespace]++
	}
	if c.namespaces[key.Namespace] == 0 {
		delete(c.namespaces, key.Namespace)
	}
	c.put(key, entry)
}

// SetSlice records a change as a subscription reports it, and gives the Services concerned.
func (c *Catalog) SetSlice(old, slice *discoveryv1.EndpointSlice) (changed []Key) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for i, version := range []*discoveryv1.EndpointSlice{old, slice} {
		if version == nil || version.AddressType != discoveryv1.AddressTypeIPv4 || version.Labels[discoveryv1.LabelServiceName] == "" {
			continue
		}
		key := Key{Namespace: version.Namespace, Name: version.Labels[discoveryv1.LabelServiceName]}
		entry := c.entries[key]
		// A copy, because readers keep the old list.
		entry.Slices = slices.DeleteFunc(slices.Clone(entry.Slices), func(s *discoveryv1.EndpointSlice) bool { return s.Name == version.Name })
		if i == 1 {
			entry.Slices = append(entry.Slices, version)
			slices.SortFunc(entry.Slices, func(a, b *discoveryv1.EndpointSlice) int { return cmp.Compare(a.Name, b.Name) })
		}
		c.put(key, entry)
		changed = append(changed, key)
	}
	return changed
}

func (c *Catalog) put(key Key, entry Entry) {
	if c.entries[key] = entry; entry.Service == nil && len(entry.Slices) == 0 {
		delete(c.entries, key)
	}
}

// Get gives the zero Entry for an unknown Service.
func (c *Catalog) Get(key Key) Entry {
	c.mutex.RLock()
	defer c.mutex.RUnlock()
	return c.entries[key]
}

// HasNamespace says whether a namespace has a Service.
func (c *Catalog) HasNamespace(name string) bool {
	c.mutex.RLock()
	defer c.mutex.RUnlock()
	return c.namespaces[name] > 0
}

// All gives the entries in no order. The loop's body must not call the Catalog.
func (c *Catalog) All() iter.Seq2[Key, Entry] {
	return func(yield func(Key, Entry) bool) {
		c.mutex.RLock()
		defer c.mutex.RUnlock()
		maps.All(c.entries)(yield)
	}
}
