package image

import (
	"context"
	"io"
)

type progressKey struct{}

// WithProgress has a Pull report the bytes of the layers that it downloads. One that joins
// another's pull reports nothing. A report may come after Pull has returned.
func WithProgress(ctx context.Context, report func(done, total int64)) context.Context {
	return context.WithValue(ctx, progressKey{}, report)
}

// Counting reports each read, in bytes.
type Counting struct {
	io.ReadCloser
	Report func(bytes int64)
}

func (c Counting) Read(buffer []byte) (int, error) {
	n, err := c.ReadCloser.Read(buffer)
	c.Report(int64(n))
	return n, err
}

func (s *Store) countDownloads(ctx context.Context, image *plan) {
	report, wanted := ctx.Value(progressKey{}).(func(done, total int64))
	if !wanted {
		return
	}
	var done, total int64
	for i, layer := range image.blobs {
		if exists(s.path(layersDir, image.record.Layers[i])) {
			continue
		}
		total += layer.size
		image.blobs[i].open = func() (io.ReadCloser, error) {
			stream, err := layer.open()
			return Counting{stream, func(bytes int64) { done += bytes; report(done, total) }}, err
		}
	}
}
