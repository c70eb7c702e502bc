package apiserver

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"mini/internal/registry"
)

// Kubernetes' protobuf is these four bytes and then a runtime.Unknown, which holds the
// apiVersion and kind (field 1) and the object's own message (field 2).
const protobufMagic = "k8s\x00"

type protobufMessage interface {
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
	Size() int
}

func isProtobuf(obj runtime.Object) bool {
	_, ok := obj.(protobufMessage)
	return ok
}

func decodeProtobuf(body []byte, into runtime.Object) error {
	data, marked := bytes.CutPrefix(body, []byte(protobufMagic))
	if !marked {
		return errors.New("the body does not begin as Kubernetes' protobuf does")
	}
	var envelope runtime.Unknown
	if err := envelope.Unmarshal(data); err != nil {
		return err
	}
	into.GetObjectKind().SetGroupVersionKind(envelope.GroupVersionKind())
	unmarshal := func(data []byte, into any) error { return into.(protobufMessage).Unmarshal(data) }
	if err := registry.CheckExponents(envelope.Raw, into, unmarshal); err != nil {
		return err
	}
	return unmarshal(envelope.Raw, into)
}

func encodeProtobuf(obj runtime.Object) ([]byte, error) {
	message, ok := obj.(protobufMessage)
	if !ok {
		return nil, fmt.Errorf("%T has no protobuf form", obj)
	}
	raw, err := message.Marshal()
	if err != nil {
		return nil, err
	}
	return append(envelopeStart(obj.GetObjectKind().GroupVersionKind(), len(raw)), raw...), nil
}

// envelopeStart gives all that comes before a message of some size.
func envelopeStart(gvk schema.GroupVersionKind, size int) []byte {
	typeMeta := appendField(appendField(nil, 1, []byte(gvk.GroupVersion().String())), 2, []byte(gvk.Kind))
	return appendFieldStart(appendField([]byte(protobufMagic), 1, typeMeta), 2, size)
}

func appendField(to []byte, number byte, content []byte) []byte {
	return append(appendFieldStart(to, number, len(content)), content...)
}

func appendFieldStart(to []byte, number byte, size int) []byte {
	const lengthDelimited = 2
	return binary.AppendUvarint(append(to, number<<3|lengthDelimited), uint64(size))
}
