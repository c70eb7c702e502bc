package image

import (
	"cmp"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"
)

func hostPlatforms() []string {
	var system unix.Utsname
	_ = unix.Uname(&system) // Without an answer, 32-bit ARM counts as v7.
	return platformsFor(runtime.GOARCH, unix.ByteSliceToString(system.Machine[:]))
}

// platformsFor lists what a machine can run, the best first.
func platformsFor(architecture, machine string) []string {
	arm := []string{"linux/arm/v8", "linux/arm/v7", "linux/arm/v6", "linux/arm/v5"}
	switch {
	case architecture == "amd64":
		return []string{"linux/amd64", "linux/386"}
	case architecture == "arm64":
		return append([]string{"linux/arm64"}, arm...)
	case architecture != "arm":
		return []string{"linux/" + architecture}
	case machine == "aarch64": // 32-bit Raspberry Pi OS boots a 64-bit kernel.
		return append(arm, "linux/arm64")
	case strings.HasPrefix(machine, "armv8"):
		return arm
	case strings.HasPrefix(machine, "armv6"):
		return arm[2:]
	case strings.HasPrefix(machine, "armv5"):
		return arm[3:]
	}
	return arm[1:]
}

// platformName gives each platform one spelling.
func platformName(platform *v1.Platform) string {
	architecture, variant := strings.ToLower(platform.Architecture), strings.TrimPrefix(platform.Variant, "v")
	switch architecture {
	case "x86_64":
		architecture = "amd64"
	case "aarch64":
		architecture = "arm64"
	case "arm":
		variant = cmp.Or(variant, "7")
	}
	name := strings.ToLower(platform.OS) + "/" + architecture
	if variant == "" || architecture == "amd64" && variant == "1" || architecture == "arm64" && (variant == "8" || variant == "8.0") {
		return name
	}
	return name + "/v" + variant
}

// runnable keeps the entries of an index that suit the platforms, the best first. One that
// names no platform comes last.
func runnable(entries []v1.Descriptor, platforms []string) []v1.Descriptor {
	rank := func(entry v1.Descriptor) int {
		switch {
		case entry.Annotations["vnd.docker.reference.type"] != "": // An attestation.
			return -1
		case entry.Platform == nil || entry.Platform.Architecture == "":
			return len(platforms)
		}
		return slices.Index(platforms, platformName(entry.Platform))
	}
	suited := slices.DeleteFunc(slices.Clone(entries), func(entry v1.Descriptor) bool { return rank(entry) < 0 })
	slices.SortStableFunc(suited, func(a, b v1.Descriptor) int { return rank(a) - rank(b) })
	return suited
}
