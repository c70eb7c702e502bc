package remote

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"mini/internal/client"
	"mini/internal/kinds"
)

const (
	magic = "k8s\x00"
	// maxEventBytes is well above the largest object that a server stores.
	maxEventBytes = 16 << 20
)

type message interface {
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

// encode leaves out apiVersion and kind, which the URL already gives.
func encode(obj runtime.Object) ([]byte, error) {
	raw, err := obj.(message).Marshal()
	return protowire.AppendBytes(protowire.AppendTag([]byte(magic), 2, protowire.BytesType), raw), err
}

func unwrap(data []byte) (*runtime.Unknown, error) {
	data, marked := bytes.CutPrefix(data, []byte(magic))
	if !marked {
		return nil, errors.New("the server's answer is not protobuf")
	}
	envelope := &runtime.Unknown{}
	return envelope, envelope.Unmarshal(data)
}

func decode(data []byte, into runtime.Object) error {
	envelope, err := unwrap(data)
	if err != nil {
		return err
	}
	into.GetObjectKind().SetGroupVersionKind(envelope.GroupVersionKind())
	return into.(message).Unmarshal(envelope.Raw)
}

// decodeList needs no type for the list: each has its metadata in field 1 and its items in field 2.
func decodeList(data []byte, k *kinds.Kind) (objects []client.Object, version string, err error) {
	envelope, err := unwrap(data)
	if err != nil {
		return nil, "", err
	}
	var metadata metav1.ListMeta
	for rest := envelope.Raw; len(rest) > 0 && err == nil; {
		number, _, tagSize := protowire.ConsumeTag(rest)
		content, size := protowire.ConsumeBytes(rest[max(tagSize, 0):])
		if tagSize < 0 || size < 0 {
			return nil, "", errors.New("the server's list is malformed")
		}
		switch rest = rest[tagSize+size:]; number {
		case 1:
			err = metadata.Unmarshal(content)
		case 2:
			obj := k.New()
			obj.GetObjectKind().SetGroupVersionKind(k.GVK)
			objects, err = append(objects, obj), obj.(message).Unmarshal(content)
		}
	}
	return objects, metadata.ResourceVersion, err
}

// readEvent reads one frame of a watch: a length, and that many bytes.
func readEvent(stream io.Reader) (*metav1.WatchEvent, error) {
	var size uint32
	if err := binary.Read(stream, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	if size > maxEventBytes {
		return nil, fmt.Errorf("the server sent an event of %d bytes", size)
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(stream, frame); err != nil {
		return nil, err
	}
	event := &metav1.WatchEvent{}
	return event, event.Unmarshal(frame)
}
