package service

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"mini/internal/client"
	"mini/internal/registry"
	"mini/internal/testenv/cluster"
	"mini/internal/testenv/fixture"
)

func start(t *testing.T, config Config) (*cluster.Cluster, client.Resource[*corev1.Service]) {
	c := cluster.New(t)
	allocator, err := New(c.Registry, config)
	fixture.Must(t, err)
	c.Registry.AddMutator(allocator)
	return c, client.Services(c)
}

func nodePortService(name string) *corev1.Service {
	return &corev1.Service{ObjectMeta: fixture.Meta(name), Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeNodePort, Ports: []corev1.ServicePort{{Port: 80}}}}
}

func convert(t *testing.T, from, into any) {
	text, err := json.Marshal(from)
	fixture.Must(t, err)
	fixture.Must(t, json.Unmarshal(text, into))
}

func lookup(t *testing.T, service *corev1.Service, path string) (node any) {
	convert(t, service.Spec, &node)
	for step := range strings.SplitSeq(path, "/") {
		if i, err := strconv.Atoi(step); err == nil {
			node = node.([]any)[i]
		} else {
			node = node.(map[string]any)[step]
		}
	}
	return node
}

func TestCases(t *testing.T) {
	var cases []struct {
		Create      corev1.ServiceSpec
		Put         *corev1.ServiceSpec
		Patch, Want map[string]any
		Faults      []string
	}
	text, err := os.ReadFile("testdata/cases.yaml")
	fixture.Must(t, err)
	fixture.Must(t, yaml.UnmarshalStrict(text, &cases))
	_, services := start(t, Config{ServiceCIDR: netip.MustParsePrefix("10.96.0.0/16")})
	for i, c := range cases {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			meta := fixture.Meta(fmt.Sprint("s", i))
			first, err := services.Create(t.Context(), &corev1.Service{ObjectMeta: meta, Spec: c.Create})
			last := first
			if c.Patch != nil {
				fixture.Must(t, err)
				c.Put = first.Spec.DeepCopy()
				convert(t, c.Patch, c.Put)
			}
			if c.Put != nil {
				fixture.Must(t, err)
				last, err = services.Update(t.Context(), &corev1.Service{ObjectMeta: meta, Spec: *c.Put})
			}
			for _, fault := range c.Faults {
				if !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), fault) {
					t.Errorf("no %q in %v", fault, err)
				}
			}
			for path, want := range c.Want {
				fixture.Must(t, err)
				got := lookup(t, last, path)
				switch {
				case got != nil && want == "given":
					continue
				case got != nil && want == "kept":
					want = lookup(t, first, path)
				}
				fixture.Same(t, path, got, want)
			}
		})
	}
}

func TestConcurrentCreationsFillARangeExactly(t *testing.T) {
	for name, c := range map[string]struct {
		config  Config
		room    int
		refusal string
	}{
		"addresses": {Config{ServiceCIDR: netip.MustParsePrefix("10.43.0.9/26"), ClusterDNS: netip.MustParseAddr("10.43.0.10")}, 60, "failed to allocate a serviceIP: range is full"},
		"ports":     {Config{ServiceCIDR: netip.MustParsePrefix("10.43.0.0/16"), FirstNodePort: 30000, LastNodePort: 30039}, 40, "failed to allocate a nodePort: range is full"},
	} {
		t.Run(name, func(t *testing.T) {
			_, services := start(t, c.config)
			var creating sync.WaitGroup
			for i := range 100 {
				creating.Go(func() {
					if _, err := services.Create(t.Context(), nodePortService(fmt.Sprint("s", i))); err != nil && !strings.Contains(err.Error(), c.refusal) {
						t.Error(err)
					}
				})
			}
			creating.Wait()
			all, addresses, ports := fixture.All(t, services), sets.New[string](), sets.New[int32]()
			for _, service := range all {
				addresses.Insert(service.Spec.ClusterIP)
				ports.Insert(service.Spec.Ports[0].NodePort)
			}
			fixture.Same(t, "Services, addresses and ports", []int{len(all), len(addresses), len(ports)}, []int{c.room, c.room, c.room})
			fixture.Same(t, "kept addresses given out", addresses.HasAny("10.43.0.0", "10.43.0.1", "10.43.0.10", "10.43.0.63"), false)

			fixture.Must(t, services.Delete(t.Context(), "default", all[7].Name, metav1.DeleteOptions{}))
			next := fixture.Create(t, services, nodePortService("next")).Spec
			fixture.Same(t, "the last free one is found", next.ClusterIP == all[7].Spec.ClusterIP || next.Ports[0].NodePort == all[7].Spec.Ports[0].NodePort, true)
		})
	}
}

func TestOneOfManyGetsTheSamePort(t *testing.T) {
	_, services := start(t, Config{ServiceCIDR: netip.MustParsePrefix("10.43.0.0/16")})
	var creating sync.WaitGroup
	for i := range 30 {
		creating.Go(func() {
			service := nodePortService(fmt.Sprint("s", i))
			service.Spec.Ports[0].NodePort = 30080
			if _, err := services.Create(t.Context(), service); err != nil && !strings.Contains(err.Error(), portTaken) {
				t.Error(err)
			}
		})
	}
	creating.Wait()
	all := fixture.All(t, services)
	fixture.Same(t, "winners", len(all), 1)
	_, err := services.Create(t.Context(), &corev1.Service{ObjectMeta: fixture.Meta(all[0].Name), Spec: all[0].Spec})
	fixture.Same(t, "a second creation hears that it exists", apierrors.IsAlreadyExists(err), true)
}

func TestKeptAddressesAndDryRuns(t *testing.T) {
	c, services := start(t, Config{ServiceCIDR: netip.MustParsePrefix("10.43.0.0/16"), ClusterDNS: netip.MustParseAddr("10.43.0.10")})
	fixture.Create(t, client.Namespaces(c), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "kube-system"}})
	dns := nodePortService("kube-dns")
	dns.Spec.ClusterIP = "10.43.0.10"
	_, err := services.Create(t.Context(), dns)
	fixture.Same(t, fmt.Sprint(err), strings.Contains(fmt.Sprint(err), "kept for the Service kube-system/kube-dns"), true)
	dns.Namespace = "kube-system"
	fixture.Create(t, services, dns)
	fixture.Same(t, "the API's address", fixture.Create(t, services, nodePortService("kubernetes")).Spec.ClusterIP, "10.43.0.1")

	tried, err := c.Registry.Create(t.Context(), c.Registry.Kind(corev1.Resource("services")), nodePortService("dry"), registry.WriteOptions{DryRun: true})
	fixture.Must(t, err)
	spec := tried.(*corev1.Service).Spec
	fixture.Same(t, "a dry run allocates", spec.ClusterIP != "" && spec.Ports[0].NodePort != 0, true)
	fixture.Create(t, services, &corev1.Service{ObjectMeta: fixture.Meta("real"), Spec: spec})
}

func TestServicesOutliveAChangeOfRange(t *testing.T) {
	c := cluster.New(t)
	service := nodePortService("old")
	service.Spec.ClusterIP, service.Spec.Ports[0].NodePort = "10.99.0.5", 8080
	fixture.Create(t, client.Services(c), service)
	allocator, err := New(c.Registry, Config{ServiceCIDR: netip.MustParsePrefix("10.43.0.0/16")})
	fixture.Must(t, err)
	c.Registry.AddMutator(allocator)
	updated, err := client.Services(c).Update(t.Context(), nodePortService("old"))
	fixture.Must(t, err)
	fixture.Same(t, "address and port", fmt.Sprint(updated.Spec.ClusterIP, " ", updated.Spec.Ports[0].NodePort), "10.99.0.5 8080")
}

func TestCheckRange(t *testing.T) {
	for text, usable := range map[string]bool{"10.43.0.0/16": true, "10.43.0.0/28": true, "10.43.0.0/29": false, "0.0.0.0/0": false, "fd00::/16": false} {
		fixture.Same(t, text, CheckRange(netip.MustParsePrefix(text)) == nil, usable)
	}
}
