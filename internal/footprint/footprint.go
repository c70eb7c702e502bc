// Package footprint gives back the memory that a process needed only for its start, or for a burst of work.
package footprint

import (
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// startUp is how long a start is taken to last. On a slower machine the rest is kept, which is harmless.
const startUp = 2 * time.Second

// ShrinkAfterStart calls Shrink once, when the start is over.
func ShrinkAfterStart() { time.AfterFunc(startUp, Shrink) }

// Shrink frees unused heap, and unmaps the program.
func Shrink() {
	debug.FreeOSMemory()
	unmapProgram()
}

// unmapProgram lets go of the pages of the program's code and constants. Most were touched only by
// package initialisers or by a collection; the others come back from the page cache when needed.
func unmapProgram() {
	program, _ := os.Readlink("/proc/self/exe")
	mappings, _ := os.ReadFile("/proc/self/smaps")
	for _, r := range cleanRegions(string(mappings), program) {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, r.start, r.end-r.start, unix.MADV_DONTNEED)
	}
}

type region struct{ start, end uintptr }

// cleanRegions gives the read-only mappings of a file that hold no private page. One that was
// relocated before it was made read-only does, and would lose its content.
func cleanRegions(smaps, file string) (regions []region) {
	var candidate *region
	for line := range strings.Lines(smaps) {
		var r region
		var permissions string
		words := strings.Fields(line)
		if _, err := fmt.Sscanf(line, "%x-%x %s", &r.start, &r.end, &permissions); err == nil {
			if candidate = nil; file != "" && strings.HasPrefix(permissions, "r-") && strings.HasSuffix(line, " "+file+"\n") {
				candidate = &r
			}
		} else if len(words) > 1 && candidate != nil {
			switch {
			case (words[0] == "Anonymous:" || words[0] == "Swap:") && words[1] != "0":
				candidate = nil
			case words[0] == "VmFlags:":
				regions = append(regions, *candidate)
			}
		}
	}
	return regions
}
