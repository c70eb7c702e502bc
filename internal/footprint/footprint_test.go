package footprint

import (
	"fmt"
	"os"
	"slices"
	"testing"
)

func TestOnlyPagesThatTheFileCanGiveBackAreDropped(t *testing.T) {
	var smaps string
	for i, m := range []struct {
		permissions, file string
		anonymous, swap   int
	}{
		{"r-xp", "/opt/my mini", 0, 0}, {"r--p", "/opt/my mini", 4, 0}, {"r--p", "/opt/my mini", 0, 4},
		{"rw-p", "/opt/my mini", 0, 0}, {"r--s", "/var/state.db", 0, 0}, {"r--p", "", 0, 0}, {"r--p", "/opt/my mini", 0, 0},
	} {
		smaps += fmt.Sprintf("%x000-%x000 %s 00000000 fe:00 7    %s\nRss: 4 kB\nAnonymous: %d kB\nSwap: %d kB\nVmFlags: rd\n", i+10, i+11, m.permissions, m.file, m.anonymous, m.swap)
	}
	if got := cleanRegions(smaps, "/opt/my mini"); !slices.Equal(got, []region{{0xa000, 0xb000}, {0x10000, 0x11000}}) {
		t.Errorf("got %x", got)
	}
}

func TestThisProgramHasSuchPagesAndRunsOnWithoutThem(t *testing.T) {
	Shrink()
	program, _ := os.Executable()
	smaps, err := os.ReadFile("/proc/self/smaps")
	if err != nil || len(cleanRegions(string(smaps), program)) == 0 {
		t.Errorf("none found in %s (%v)", program, err)
	}
}
