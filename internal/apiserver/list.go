package apiserver

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"mini/internal/auth"
	"mini/internal/inflight"
	"mini/internal/kinds/wire"
	"mini/internal/registry"
	"mini/internal/store"
)

// listHead is all of a list but its items.
type listHead struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ListMeta                `json:"metadata"`
	Columns         []metav1.TableColumnDefinition `json:"columnDefinitions,omitempty"`
}

// objects can be gone through more than once.
type objects = func(yield func(registry.Object, error) bool)

func (c *call) writeList(page *registry.Page) error {
	metadata := metav1.ListMeta{ResourceVersion: strconv.FormatInt(page.Revision, 10), Continue: page.Continue, RemainingItemCount: page.Remaining}
	if _, isNode := auth.UserOf(c.r.Context()).Node(); isNode && c.out.mediaType == runtime.ContentTypeProtobuf && c.out.as == "" {
		return c.writeThrough(func(w *bufio.Writer) error { return c.encodeSharedList(w, metadata, page.Items) })
	}
	// Not the call's context: on a slow link a long list may take longer than any request.
	return c.writeObjects(metadata, c.objectsOf(c.r.Context(), page))
}

func (c *call) objectsOf(ctx context.Context, page *registry.Page) objects {
	if c.callsOut() {
		return c.convertedObjects(ctx, page.Items)
	}
	return func(yield func(registry.Object, error) bool) {
		for _, item := range page.Items {
			more := true
			err := inflight.Answering(ctx, item.Size(), func() error {
				obj, err := item.Object()
				if err == nil {
					obj, err = c.kind.FromStored(ctx, obj)
				}
				if err == nil {
					more = yield(c.permitted(obj), nil)
				}
				return err
			})
			if err != nil {
				yield(nil, err)
			}
			if err != nil || !more {
				return
			}
		}
	}
}

// writeObjects encodes one item at a time, so that a long list is never whole in memory.
func (c *call) writeObjects(metadata metav1.ListMeta, items objects) error {
	head := listHead{TypeMeta: metav1.TypeMeta{APIVersion: c.kind.GVK.GroupVersion().String(), Kind: c.kind.ListKind()}, Metadata: metadata}
	switch c.out.as {
	case asTable:
		head.TypeMeta, head.Columns = c.viewType(asTable), c.columns()
	case asMetadata, asMetadataList:
		head.TypeMeta = c.viewType(asMetadataList)
	}
	encode := c.encodeJSONList
	switch c.out.mediaType {
	case runtime.ContentTypeProtobuf:
		encode = c.encodeProtobufList
	case runtime.ContentTypeYAML:
		encode = c.encodeYAMLList
	}
	return c.writeThrough(func(w *bufio.Writer) error { return encode(w, head, items) })
}

func (c *call) writeThrough(encode func(*bufio.Writer) error) error {
	c.w.Header().Set("Content-Type", c.out.mediaType)
	client := &noting{Writer: stream{c.w}}
	buffer := c.server.buffers.take(client)
	defer c.server.buffers.give(buffer)
	err := encode(buffer)
	if err == nil {
		err = buffer.Flush()
	}
	if err != nil && client.written {
		return errors.Join(errCutShort, err)
	}
	return err
}

// noting tells whether it is too late to answer with an error.
type noting struct {
	io.Writer
	written bool
}

func (n *noting) Write(data []byte) (int, error) {
	n.written = true
	return n.Writer.Write(data)
}

// eachEntry calls use with each item as it appears in the list.
func (c *call) eachEntry(items objects, use func(entry any) error) error {
	// A TableRow would encode its object apart, and leave that as garbage.
	var row struct {
		Cells  []any `json:"cells"`
		Object any   `json:"object"`
	}
	for obj, err := range items {
		switch {
		case err != nil:
		case c.out.as == asTable:
			full := c.row(obj)
			row.Cells, row.Object = full.Cells, full.Object.Object
			err = use(&row)
		default:
			err = use(c.view(obj))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *call) entriesKey() string {
	if c.out.as == asTable {
		return "rows"
	}
	return "items"
}

// The errors of a bufio.Writer last, so the encoders look only at those that follow an item.

func (c *call) encodeJSONList(w *bufio.Writer, head listHead, items objects) error {
	start, err := json.Marshal(head)
	if err != nil {
		return err
	}
	opening, indentation, end := `,"`+c.entriesKey()+`":[`, "", "]}\n"
	if c.out.pretty {
		start = indent(start, "")
		opening, indentation, end = ",\n  \""+c.entriesKey()+`": [`, "\n    ", "\n  ]\n}\n"
	}
	_, _ = w.Write(bytes.TrimSpace(bytes.TrimSuffix(start, []byte("}"))))
	_, _ = w.WriteString(opening)
	// One buffer serves all items: garbage would add as much to the peak as a whole answer.
	var text bytes.Buffer
	encoder, separator, following := json.NewEncoder(&text), indentation, ","+indentation
	err = c.eachEntry(items, func(entry any) error {
		text.Reset()
		if err := encoder.Encode(entry); err != nil {
			return err
		}
		data := bytes.TrimSpace(text.Bytes())
		if c.out.pretty {
			data = indent(data, indentation[1:])
		}
		_, _ = w.WriteString(separator)
		separator = following
		_, err := w.Write(data)
		return err
	})
	if err == nil {
		_, err = w.WriteString(end)
	}
	return err
}

func (c *call) encodeYAMLList(w *bufio.Writer, head listHead, items objects) error {
	start, err := yaml.Marshal(head)
	if err != nil {
		return err
	}
	_, _ = w.Write(append(start, c.entriesKey()+":"...))
	empty := true
	err = c.eachEntry(items, func(entry any) error {
		data, err := json.Marshal(entry)
		if err == nil && tooWide(data) {
			data = append(append([]byte("- "), data...), '\n')
		} else if err == nil {
			data, err = yaml.JSONToYAML(append(append([]byte("["), data...), ']'))
		}
		if err != nil {
			return err
		}
		if empty {
			_ = w.WriteByte('\n')
		}
		empty = false
		_, err = w.Write(data)
		return err
	})
	if err == nil && empty {
		_, err = w.WriteString(" []\n")
	}
	return err
}

// encodeProtobufList goes over the items twice, because the envelope starts with their size.
func (c *call) encodeProtobufList(w *bufio.Writer, head listHead, items objects) error {
	size := wire.FieldSize(wire.ListMetadata, &head.Metadata)
	err := c.eachEntry(items, func(entry any) error {
		size += wire.FieldSize(wire.ListItem, entry.(wire.Message))
		return nil
	})
	if err != nil {
		return err
	}
	data, err := wire.AppendField(wire.Start(head.GroupVersionKind(), size), wire.ListMetadata, &head.Metadata)
	if err != nil {
		return err
	}
	_, _ = w.Write(data)
	return c.eachEntry(items, func(entry any) (err error) {
		if data, err = wire.AppendField(data[:0], wire.ListItem, entry.(wire.Message)); err == nil {
			_, err = w.Write(data)
		}
		return err
	})
}

// encodeSharedList is encodeProtobufList for an agent, whose lists all the others make too.
func (c *call) encodeSharedList(w *bufio.Writer, metadata metav1.ListMeta, items []*store.Item) error {
	each := func(use func(message []byte) error) error {
		for _, item := range items {
			if err := inflight.Answering(c.r.Context(), item.Size(), func() error {
				envelope, err := c.encoded(registry.Event{Revision: item.Revision, Item: item})
				if err != nil {
					return err
				}
				return use(wire.Content(envelope))
			}); err != nil {
				return err
			}
		}
		return nil
	}
	itemsSize := 0
	if err := each(func(message []byte) error {
		itemsSize += len(wire.AppendFieldStart(w.AvailableBuffer(), wire.ListItem, len(message))) + len(message)
		return nil
	}); err != nil {
		return err
	}
	size := wire.FieldSize(wire.ListMetadata, &metadata) + itemsSize
	start, err := wire.AppendField(wire.Start(c.kind.GVK.GroupVersion().WithKind(c.kind.ListKind()), size), wire.ListMetadata, &metadata)
	if err != nil {
		return err
	}
	// So that the agent can make room for it in one step.
	c.w.Header().Set("Content-Length", strconv.Itoa(len(start)+itemsSize))
	_, _ = w.Write(start)
	return each(func(message []byte) error {
		_, _ = w.Write(wire.AppendFieldStart(w.AvailableBuffer(), wire.ListItem, len(message)))
		_, err := w.Write(message)
		return err
	})
}
