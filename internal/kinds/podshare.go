package kinds

import (
	"bytes"
	"crypto/sha256"
	"runtime"
	"sync"
	"sync/atomic"
	"weak"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The pods of one template differ in a few fields. The rest, three quarters of a decoded pod, is
// decoded once and shared by all of them, and by all their versions.

// Numbers of fields in Kubernetes' protobuf.
const (
	podMetadata, podSpec, podStatus    = 1, 2, 3
	statusConditions, statusContainers = 2, 8

	metaGenerateName, metaNamespace, metaLabels, metaAnnotations, metaOwners = 2, 3, 11, 12, 13
	specNodeName, specHostname                                               = 10, 16
	containerState, containerLastState, containerID                          = 2, 3, 8
)

// podDecoder gives what Pod.Unmarshal would.
type podDecoder struct {
	metadata   likeness[metav1.ObjectMeta, *metav1.ObjectMeta]
	specs      likeness[corev1.PodSpec, *corev1.PodSpec]
	containers likeness[corev1.ContainerStatus, *corev1.ContainerStatus]
	conditions recentConditions
}

// sharingPod keeps alive the parts that a pod was copied from, so that the next finds them.
type sharingPod struct {
	corev1.Pod
	parts [3]any
}

func (d *podDecoder) unmarshal(message []byte) (Object, error) {
	pod := &sharingPod{}
	var containers []any
	err := eachField(message, func(number protowire.Number, _, content []byte) (err error) {
		switch number {
		case podMetadata:
			pod.parts[0], err = d.metadata.unmarshal(content, &pod.ObjectMeta, func(n protowire.Number) bool {
				return n == metaGenerateName || n == metaNamespace || n == metaLabels || n == metaAnnotations || n == metaOwners
			})
		case podSpec:
			pod.parts[1], err = d.specs.unmarshal(content, &pod.Spec, func(n protowire.Number) bool { return n != specNodeName && n != specHostname })
		case podStatus:
			containers, err = d.unmarshalStatus(content, &pod.Status)
		}
		return err
	})
	if containers != nil {
		pod.parts[2] = containers
	}
	return &pod.Pod, err
}

func (d *podDecoder) unmarshalStatus(message []byte, status *corev1.PodStatus) (parts []any, err error) {
	if status.Conditions, err = d.conditions.unmarshal(message); err != nil {
		return nil, err
	}
	err = eachField(message, func(number protowire.Number, field, content []byte) error {
		if number == statusConditions {
			return nil
		}
		if number != statusContainers {
			return status.Unmarshal(field)
		}
		status.ContainerStatuses = append(status.ContainerStatuses, corev1.ContainerStatus{})
		part, err := d.containers.unmarshal(content, &status.ContainerStatuses[len(status.ContainerStatuses)-1], func(n protowire.Number) bool {
			return n != containerState && n != containerLastState && n != containerID
		})
		parts = append(parts, part)
		return err
	})
	return parts, err
}

// recentConditions lets pods share their conditions if those changed in the same seconds, as in a
// rollout. Most lists are never seen again, so unlike a likeness it remembers only a few.
type recentConditions [64]atomic.Pointer[knownConditions]

type knownConditions struct {
	fields string
	list   []corev1.PodCondition
}

// unmarshal gives the conditions in a PodStatus.
func (r *recentConditions) unmarshal(message []byte) ([]corev1.PodCondition, error) {
	var room [1024]byte
	fields, count := room[:0], 0
	if err := eachField(message, func(number protowire.Number, field, _ []byte) error {
		if number == statusConditions {
			fields, count = append(fields, field...), count+1
		}
		return nil
	}); err != nil || count == 0 {
		return nil, err
	}
	slot := &r[int(sha256.Sum256(fields)[0])%len(r)]
	if known := slot.Load(); known != nil && known.fields == string(fields) {
		return known.list, nil
	}
	status := corev1.PodStatus{Conditions: make([]corev1.PodCondition, 0, count)}
	if err := status.Unmarshal(fields); err != nil {
		return nil, err
	}
	if len(fields) <= len(room) {
		slot.Store(&knownConditions{string(fields), status.Conditions})
	}
	return status.Conditions, nil
}

// eachField gives each field whole, and its content if it has a length.
func eachField(message []byte, use func(number protowire.Number, field, content []byte) error) error {
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return protowire.ParseError(size)
		}
		var content []byte
		if kind == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(message)
			content, _ = protowire.ConsumeBytes(message[tagSize:])
		}
		if err := use(number, message[:size], content); err != nil {
			return err
		}
		message = message[size:]
	}
	return nil
}

// likeness has the decoded form of each common part that is in use, by the hash of its bytes.
type likeness[T any, P interface {
	*T
	Unmarshal([]byte) error
	Size() int
}] struct {
	mu    sync.Mutex
	known map[[sha256.Size]byte]weak.Pointer[T]
}

// unmarshal decodes into a blank value, and gives the part that it has copied the common fields from.
func (l *likeness[T, P]) unmarshal(message []byte, into P, isCommon func(protowire.Number) bool) (*T, error) {
	var room [2048]byte
	common := room[:0]
	if err := eachField(message, func(number protowire.Number, field, _ []byte) error {
		if isCommon(number) {
			common = append(common, field...)
		}
		return nil
	}); err != nil {
		return nil, err
	}
	part, err := l.find(common)
	if err != nil {
		return nil, err
	}
	*into = *part
	return part, eachField(message, func(number protowire.Number, field, _ []byte) error {
		if isCommon(number) {
			return nil
		}
		return into.Unmarshal(field)
	})
}

func (l *likeness[T, P]) find(common []byte) (*T, error) {
	sum := sha256.Sum256(common)
	l.mu.Lock()
	defer l.mu.Unlock()
	if part := l.known[sum].Value(); part != nil {
		return part, nil
	}
	part := new(T)
	if err := P(part).Unmarshal(bytes.Clone(common)); err != nil {
		return nil, err
	}
	// Quantities note their text when they are first measured, which must be before they are shared.
	P(part).Size()
	if l.known == nil {
		l.known = map[[sha256.Size]byte]weak.Pointer[T]{}
	}
	l.known[sum] = weak.Make(part)
	runtime.AddCleanup(part, l.forget, sum)
	return part, nil
}

func (l *likeness[T, P]) forget(sum [sha256.Size]byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.known[sum].Value() == nil {
		delete(l.known, sum)
	}
}
