package store

import (
	"sync"
	"sync/atomic"
	"weak"
)

// encodings are what readers have made of one item. But for the one that is kept, they last until the next
// garbage collection, which is long enough for watchers to share them, and needs no bound or timer.
type encodings struct {
	mu     sync.Mutex
	latest weak.Pointer[encoding]
	kept   atomic.Pointer[[]byte]
}

type encoding struct {
	form    any
	data    []byte
	earlier *encoding
}

// Encoded gives the item in some form, which must be comparable. It calls encode unless another
// reader has just done so. The result is shared.
func (i *Item) Encoded(form any, encode func() ([]byte, error)) ([]byte, error) {
	e := &i.encodings
	e.mu.Lock()
	defer e.mu.Unlock()
	latest := e.latest.Value()
	for known := latest; known != nil; known = known.earlier {
		if known.form == form {
			return known.data, nil
		}
	}
	data, err := encode()
	if err == nil {
		e.latest = weak.Make(&encoding{form, data, latest})
	}
	return data, err
}

// Kept is Encoded for one small form that readers go on asking for, and which lasts as long as the
// item does. All callers must mean the same form.
func (i *Item) Kept(encode func() ([]byte, error)) ([]byte, error) {
	if data := i.encodings.kept.Load(); data != nil {
		return *data, nil
	}
	data, err := encode()
	if err == nil {
		i.encodings.kept.Store(&data)
	}
	return data, err
}
