package probe

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// grpcHealth calls grpc.health.v1.Health/Check. Each of its two messages has one field, which
// does not justify megabytes of gRPC in the binary.
func (t Target) grpcHealth(ctx context.Context, action *corev1.GRPCAction) error {
	address, err := t.address("", intstr.FromInt32(action.Port))
	if err != nil {
		return err
	}
	var message []byte
	if service := action.Service; service != nil && *service != "" {
		message = append(binary.AppendUvarint([]byte{0x0a}, uint64(len(*service))), *service...) // field 1, a string
	}
	// A frame is a compression flag, a length and the message.
	frame := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	scheme := "http"
	if action.Mode != nil && *action.Mode == corev1.GRPCProbeModeTLS {
		scheme = "https"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, scheme+"://"+address+"/grpc.health.v1.Health/Check", bytes.NewReader(frame))
	if err != nil {
		return err
	}
	request.Header = http.Header{"Content-Type": {"application/grpc"}, "Te": {"trailers"}, "User-Agent": {t.UserAgent}}
	transport := newTransport(true)
	defer transport.CloseIdleConnections()
	response, err := transport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("gRPC health check of %s: %w", address, err)
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(response.Body, maxOutput))
	if err != nil {
		return fmt.Errorf("gRPC health check of %s: %w", address, err)
	}
	// A call that fails at once has its trailers among the headers.
	field := func(name string) string { return cmp.Or(response.Trailer.Get(name), response.Header.Get(name)) }
	if status := field("Grpc-Status"); status != "0" {
		return fmt.Errorf("gRPC health check failed with status %q: %s", status, cmp.Or(field("Grpc-Message"), response.Status))
	}
	if serving := []byte{0x08, 1}; len(reply) < 5 || !bytes.HasPrefix(reply[5:], serving) { // field 1, SERVING
		return fmt.Errorf("service unhealthy: %s did not answer SERVING", address)
	}
	return nil
}
