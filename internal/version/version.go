// Package version says which mini this is, and which Kubernetes it speaks.
package version

// The release of Kubernetes whose types are linked in. A test keeps it in step with go.mod.
const (
	KubernetesMajor = "1"
	KubernetesMinor = "37"
	Kubernetes      = "v" + KubernetesMajor + "." + KubernetesMinor + ".2+mini"
)

// release is set by the linker.
var release = "devel"

// Mini is the version of this build.
func Mini() string { return release }
