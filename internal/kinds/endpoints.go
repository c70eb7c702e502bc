package kinds

import (
	"cmp"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"mini/internal/kinds/check"
)

type legacyEndpoints = corev1.Endpoints //nolint:staticcheck // deprecated, but manifests and tools still use it

// Endpoints describes core/v1 Endpoints.
func Endpoints() *Kind {
	return &Kind{
		GVK:                 corev1.SchemeGroupVersion.WithKind("Endpoints"),
		Resource:            "endpoints",
		Singular:            "endpoints",
		ShortNames:          []string{"ep"},
		Namespaced:          true,
		New:                 func() Object { return &legacyEndpoints{} },
		Resident:            true,
		CreateOnUpdate:      true,
		QualifiedFinalizers: true,
		ValidateName:        apivalidation.NameIsDNSSubdomain,
		Default:             changing(defaultEndpoints),
		Validate:            validating(validateEndpoints),
		Columns:             columns(nameColumn(), column("Endpoints", "The addresses and ports that are ready."), ageColumn()),
		Row:                 showing(endpointsRow),
	}
}

func defaultEndpoints(endpoints *legacyEndpoints) {
	for _, subset := range endpoints.Subsets {
		for i := range subset.Ports {
			subset.Ports[i].Protocol = cmp.Or(subset.Ports[i].Protocol, corev1.ProtocolTCP)
		}
	}
}

func validateEndpoints(f *check.Faults, endpoints, _ *legacyEndpoints) {
	for i, subset := range endpoints.Subsets {
		path := field.NewPath("subsets").Index(i)
		if len(subset.Addresses)+len(subset.NotReadyAddresses) == 0 {
			f.Missing(path, "must specify `addresses` or `notReadyAddresses`")
		}
		validateEndpointAddresses(f, path.Child("addresses"), subset.Addresses)
		validateEndpointAddresses(f, path.Child("notReadyAddresses"), subset.NotReadyAddresses)
		for j, port := range subset.Ports {
			at := path.Child("ports").Index(j)
			validatePortName(f, at.Child("name"), port.Name, len(subset.Ports), sets.New[string]()) // A name may repeat here.
			validatePortNumber(f, at.Child("port"), port.Port)
			validateProtocols(f, at, &port.Protocol, port.AppProtocol)
		}
	}
}

func validateEndpointAddresses(f *check.Faults, path *field.Path, addresses []corev1.EndpointAddress) {
	for i, address := range addresses {
		at := path.Index(i)
		validateRoutable(f, at.Child("ip"), address.IP)
		f.Optional(at.Child("hostname"), address.Hostname, check.DNSLabel)
		if address.NodeName != nil {
			f.Format(at.Child("nodeName"), *address.NodeName, check.DNSSubdomain)
		}
	}
}

func endpointsRow(endpoints *legacyEndpoints, now time.Time) []any {
	var list abridged
	for _, subset := range endpoints.Subsets {
		for _, port := range subset.Ports {
			shown := subset.Addresses[:min(len(subset.Addresses), abridgedLength)]
			for _, address := range shown {
				list.add(net.JoinHostPort(address.IP, strconv.Itoa(int(port.Port))))
			}
			list.more += len(subset.Addresses) - len(shown)
		}
		if len(subset.Ports) == 0 {
			for _, address := range subset.Addresses {
				list.add(address.IP)
			}
		}
	}
	text := list.String()
	if len(endpoints.Subsets) == 0 {
		text = none
	}
	return []any{endpoints.Name, text, since(endpoints.CreationTimestamp.Time, now)}
}

const abridgedLength = 3

// abridged is a cell that shows the first items of a list and counts the rest.
type abridged struct {
	first []string
	more  int
}

func (a *abridged) add(item string) {
	if len(a.first) < abridgedLength {
		a.first = append(a.first, item)
	} else {
		a.more++
	}
}

func (a *abridged) String() string {
	if a.more > 0 {
		return fmt.Sprintf("%s + %d more...", strings.Join(a.first, ","), a.more)
	}
	return strings.Join(a.first, ",")
}
