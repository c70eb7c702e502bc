// Package logs writes and reads container logs in the CRI format, one record a line:
//
//	2026-01-02T15:04:05.000000000Z stdout F text
//
// The tag is F where the text ends a line, and P where more of the line may follow.
package logs

import (
	"bytes"
	"os"
	"sync"
	"time"
)

const (
	// DefaultMaxSize is the size at which a log is rotated. One older file is kept.
	DefaultMaxSize = 10 << 20

	maxRecordText = 16 << 10
	batchSize     = 64 << 10
	rotatedSuffix = ".1"
	timeFormat    = "2006-01-02T15:04:05.000000000Z07:00"
)

// File is one container's log, shared by its streams.
type File struct {
	path    string
	maxSize int64

	mu   sync.Mutex
	file *os.File
	size int64
}

// Create opens a log for appending.
func Create(path string, maxSize int64) (*File, error) {
	f := &File{path: path, maxSize: maxSize}
	return f, f.open()
}

func (f *File) open() error {
	file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		_ = file.Close()
		return err
	}
	f.file, f.size = file, info.Size()
	return nil
}

// Close closes the file. Flush the streams first.
func (f *File) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.file.Close()
}

// append drops the records if the disk refuses them: a full disk must not block the container.
func (f *File) append(records []byte) {
	if len(records) == 0 {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.file != nil && f.size > 0 && f.size+int64(len(records)) > f.maxSize {
		if err := os.Rename(f.path, f.path+rotatedSuffix); err != nil && !os.IsNotExist(err) {
			return
		}
		_ = f.file.Close()
		f.file = nil
	}
	if f.file == nil && f.open() != nil {
		return
	}
	if _, err := f.file.Write(records); err != nil {
		// Half a record would swallow the next one.
		_ = f.file.Truncate(f.size)
		return
	}
	f.size += int64(len(records))
}

// Stream turns the bytes of stdout or stderr into records. It serves one goroutine.
type Stream struct {
	file    *File
	name    string
	pending []byte // the start of a line whose end has not come yet
}

// Stream returns a writer for the named stream.
func (f *File) Stream(name string) *Stream {
	return &Stream{file: f, name: name}
}

// Write never fails.
func (s *Stream) Write(data []byte) (int, error) {
	written := len(data)
	if len(s.pending) > 0 {
		data = append(s.pending, data...)
	}
	prefix := s.prefix()
	var records []byte
	for {
		end := bytes.IndexByte(data[:min(len(data), maxRecordText+1)], '\n')
		if end < 0 && len(data) <= maxRecordText {
			break
		}
		if end >= 0 {
			records, data = appendRecord(records, prefix, 'F', data[:end]), data[end+1:]
		} else {
			records, data = appendRecord(records, prefix, 'P', data[:maxRecordText]), data[maxRecordText:]
		}
		if len(records) >= batchSize {
			s.file.append(records)
			records = records[:0]
		}
	}
	s.file.append(records)
	// A fresh copy, so that a quiet container holds no buffer.
	s.pending = append([]byte(nil), data...)
	return written, nil
}

// Flush writes a last line that has no newline.
func (s *Stream) Flush() {
	if len(s.pending) > 0 {
		s.file.append(appendRecord(nil, s.prefix(), 'P', s.pending))
		s.pending = nil
	}
}

func (s *Stream) prefix() string {
	return time.Now().UTC().Format(timeFormat) + " " + s.name + " "
}

func appendRecord(records []byte, prefix string, tag byte, text []byte) []byte {
	records = append(records, prefix...)
	records = append(records, tag, ' ')
	records = append(records, text...)
	return append(records, '\n')
}

// Remove deletes a log with its rotated part.
func Remove(path string) {
	_ = os.Remove(path + rotatedSuffix)
	_ = os.Remove(path)
}
