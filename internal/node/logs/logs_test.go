package logs

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func read(t *testing.T, path string, options Options) string {
	t.Helper()
	var out strings.Builder
	if err := Copy(t.Context(), &out, path, options); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func create(t *testing.T, maxSize int64) (string, *Stream) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "0.log")
	file, err := Create(path, maxSize)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = file.Close() })
	return path, file.Stream("stdout")
}

func TestOptions(t *testing.T) {
	path := filepath.Join(t.TempDir(), "0.log")
	_ = os.WriteFile(path+".1", []byte("2026-01-01T00:00:01Z stdout F one\n2026-01-01T00:00:02Z stderr P tw\n"), 0o600)
	_ = os.WriteFile(path, []byte("2026-01-01T00:00:03Z stderr F o\n"+strings.Repeat("\x00", 3*readSize)+
		"\n2026-01-01T00:00:04Z stdout F \n2026-01-01T00:00:05Z stdout P end\n2026-01-01T00:00:06Z stdout F tor"), 0o600)
	for name, test := range map[string]struct {
		options Options
		want    string
	}{
		"all":           {Options{}, "one\ntwo\n\nend"},
		"tail 0":        {Options{Tail: new(int64(0))}, ""},
		"tail 1":        {Options{Tail: new(int64(1))}, "end"},
		"tail 3":        {Options{Tail: new(int64(3))}, "two\n\nend"},
		"tail too long": {Options{Tail: new(int64(9))}, "one\ntwo\n\nend"},
		"since":         {Options{Since: time.Date(2026, 1, 1, 0, 0, 4, 0, time.UTC)}, "\nend"},
		"limit":         {Options{LimitBytes: 5}, "one\nt"},
		"timestamps":    {Options{Timestamps: true, LimitBytes: 50}, "2026-01-01T00:00:01Z one\n2026-01-01T00:00:02Z two\n"},
	} {
		if got := read(t, path, test.options); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
	if got := read(t, path+"-absent", Options{Tail: new(int64(1))}); got != "" {
		t.Errorf("a missing log reads %q", got)
	}
}

func TestAnyOutputReadsBackHoweverItWasCut(t *testing.T) {
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		var lines []string
		for i := range 1 + random.IntN(30) {
			length := []int{0, 7, maxRecordText - 1, maxRecordText, maxRecordText + 1, 50000}[random.IntN(6)]
			lines = append(lines, strings.Repeat(string(" PF\r\x00x"[i%6]), length)+"\n")
		}
		if seed%2 == 0 {
			lines = append(lines, "unfinished")
		}
		all := strings.Join(lines, "")
		path, stream := create(t, int64(len(all))*3/4+2*batchSize)
		for rest := all; rest != ""; {
			n := 1 + random.IntN(min(len(rest), 40000))
			_, _ = stream.Write([]byte(rest[:n]))
			rest = rest[n:]
		}
		stream.Flush()
		tail := random.IntN(len(lines) + 1)
		if read(t, path, Options{}) != all || read(t, path, Options{Tail: new(int64(tail))}) != strings.Join(lines[len(lines)-tail:], "") {
			t.Fatalf("seed %d: the log or its last %d lines differ from what was written", seed, tail)
		}
	}
}

func TestFollowsAcrossRotationsWhichBoundTheSize(t *testing.T) {
	path, stream := create(t, 200)
	exited := make(chan struct{})
	from, to := io.Pipe()
	go func() { to.CloseWithError(Copy(t.Context(), to, path, Options{FollowUntil: exited})) }()
	lines := bufio.NewReader(from)
	for i := 0; i < 300; i += 3 {
		for j := range 3 {
			fmt.Fprintln(stream, i+j)
		}
		for j := range 3 {
			if got, err := lines.ReadString('\n'); got != fmt.Sprintln(i+j) {
				t.Fatalf("line %d: got %q, %v", i+j, got, err)
			}
		}
	}
	fmt.Fprintln(stream, "last")
	close(exited)
	if rest, err := io.ReadAll(lines); string(rest) != "last\n" || err != nil {
		t.Errorf("after the exit: %q, %v", rest, err)
	}
	entries, _ := os.ReadDir(filepath.Dir(path))
	for _, entry := range entries {
		if info, _ := entry.Info(); info.Size() > 200 || len(entries) != 2 {
			t.Errorf("%s has %d bytes, among %d files", entry.Name(), info.Size(), len(entries))
		}
	}
}

func TestFollowEndsWithItsContext(t *testing.T) {
	path, _ := create(t, 200)
	ctx, cancel := context.WithCancel(t.Context())
	go cancel()
	if err := Copy(ctx, io.Discard, path, Options{FollowUntil: make(chan struct{})}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
