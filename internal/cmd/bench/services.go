package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/testenv/site"
)

const (
	serviceCount    = 1000
	endpointChanges = 21
	// The two backends answer with their port.
	firstPort, secondPort = 8001, 8002
)

// measureEndpointChanges times a change to one EndpointSlice, from before it is sent until a new
// connection from each node reaches the new backend.
func (c *cluster) measureEndpointChanges(ctx context.Context, lan *site.Site, nodes []*site.Mini) (figure, error) {
	result := figure{name: fmt.Sprintf("Endpoint change to %d nodes, %d Services", len(nodes), serviceCount), unit: "ms"}
	backend, err := startBackends(lan)
	if err != nil {
		return result, err
	}
	var creating errgroup.Group
	creating.SetLimit(16)
	for i := range serviceCount - 1 {
		creating.Go(func() error {
			_, _, err := c.createService(ctx, fmt.Sprint("s", i), backend)
			return err
		})
	}
	if err := creating.Wait(); err != nil {
		return result, err
	}
	service, slice, err := c.createService(ctx, "changing", backend)
	if err == nil {
		err = awaitPage(ctx, nodes, service, firstPort)
	}
	for i := 0; i < endpointChanges && err == nil; i++ {
		time.Sleep(100 * time.Millisecond)
		port, began := firstPort+secondPort-*slice.Ports[0].Port, time.Now()
		slice.Ports[0].Port = &port
		if slice, err = c.DiscoveryV1().EndpointSlices(slice.Namespace).Update(ctx, slice, metav1.UpdateOptions{}); err == nil {
			err = awaitPage(ctx, nodes, service, port)
		}
		result.samples = append(result.samples, milliseconds(time.Since(began)))
	}
	return result, err
}

func startBackends(lan *site.Site) (address string, err error) {
	host, err := lan.AddHost()
	if err != nil {
		return "", err
	}
	return host.Address, host.Do(func() error {
		for _, port := range []int{firstPort, secondPort} {
			listener, err := net.Listen("tcp4", fmt.Sprint(":", port))
			if err != nil {
				return err
			}
			go func() {
				_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, port) }))
			}()
		}
		return nil
	})
}

func (c *cluster) createService(ctx context.Context, name, backend string) (*corev1.Service, *discoveryv1.EndpointSlice, error) {
	service, err := c.CoreV1().Services(metav1.NamespaceDefault).Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}},
	}, metav1.CreateOptions{})
	if err != nil {
		return nil, nil, err
	}
	slice, err := c.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Create(ctx, &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: name}},
		AddressType: discoveryv1.AddressTypeIPv4, Ports: []discoveryv1.EndpointPort{{Port: new(int32(firstPort))}},
		Endpoints: []discoveryv1.Endpoint{{Addresses: []string{backend}}},
	}, metav1.CreateOptions{})
	return service, slice, err
}

func awaitPage(ctx context.Context, nodes []*site.Mini, service *corev1.Service, port int32) error {
	for _, node := range nodes {
		for {
			page, err := node.Get("http://" + service.Spec.ClusterIP)
			if page == fmt.Sprint(port) {
				break
			}
			if ctx.Err() != nil {
				return fmt.Errorf("%s still gets %q (%w)", node.Name, page, err)
			}
			time.Sleep(time.Millisecond)
		}
	}
	return nil
}
