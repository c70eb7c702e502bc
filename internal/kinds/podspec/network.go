package podspec

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"mini/internal/kinds/check"
)

// The limits of resolv.conf and of the kernel's host name.
const (
	maxNameservers = 3
	maxSearches    = 32
	maxSearchBytes = 2048
	maxHostname    = 64
)

func (v *validator) network(path *field.Path) {
	check.RequiredOneOf(v.Faults, path.Child("dnsPolicy"), v.spec.DNSPolicy,
		corev1.DNSClusterFirstWithHostNet, corev1.DNSClusterFirst, corev1.DNSDefault, corev1.DNSNone)
	v.dnsConfig(path.Child("dnsConfig"))
	v.Optional(path.Child("hostname"), v.spec.Hostname, check.DNSLabel)
	v.Optional(path.Child("subdomain"), v.spec.Subdomain, check.DNSLabel)
	if name := v.spec.HostnameOverride; name != nil {
		at := path.Child("hostnameOverride")
		for _, rival := range chosen(option{"setHostnameAsFQDN", ptr.Deref(v.spec.SetHostnameAsFQDN, false)}, option{"hostNetwork", v.spec.HostNetwork}) {
			v.Forbid(at, "may not be specified when "+rival+" is true")
		}
		v.MaxBytes(at, *name, maxHostname)
		v.Format(at, *name, check.DNSSubdomain)
	}
	for i, alias := range v.spec.HostAliases {
		at := path.Child("hostAliases").Index(i)
		v.IP(at.Child("ip"), alias.IP)
		for j, name := range alias.Hostnames {
			v.Format(at.Child("hostnames").Index(j), name, check.DNSSubdomain)
		}
	}
	if v.spec.HostNetwork {
		for i, c := range v.spec.Containers {
			for j, port := range c.Ports {
				if port.HostPort != 0 && port.HostPort != port.ContainerPort {
					v.Invalid(path.Child("containers").Index(i).Child("ports").Index(j).Child("hostPort"),
						port.HostPort, "must match `containerPort` when `hostNetwork` is true")
				}
			}
		}
	}
}

func (v *validator) dnsConfig(path *field.Path) {
	config, alone := v.spec.DNSConfig, v.spec.DNSPolicy == corev1.DNSNone
	if config == nil {
		if alone {
			v.Missing(path, "must provide `dnsConfig` when `dnsPolicy` is None")
		}
		return
	}
	servers, searches := path.Child("nameservers"), path.Child("searches")
	if alone && len(config.Nameservers) == 0 {
		v.Missing(servers, "must provide at least one DNS nameserver when `dnsPolicy` is None")
	}
	if len(config.Nameservers) > maxNameservers {
		v.Invalid(servers, config.Nameservers, fmt.Sprintf("must not have more than %d nameservers", maxNameservers))
	}
	for i, server := range config.Nameservers {
		v.IP(servers.Index(i), server)
	}
	if len(config.Searches) > maxSearches {
		v.Invalid(searches, config.Searches, fmt.Sprintf("must not have more than %d search paths", maxSearches))
	}
	if len(strings.Join(config.Searches, " ")) > maxSearchBytes {
		v.Invalid(searches, config.Searches, fmt.Sprintf("must not have more than %d characters (including spaces) in the search list", maxSearchBytes))
	}
	for i, domain := range config.Searches {
		if domain != "." {
			v.Format(searches.Index(i), strings.TrimSuffix(domain, "."), validation.IsDNS1123SubdomainWithUnderscore)
		}
	}
	for i, option := range config.Options {
		if option.Name == "" {
			v.Missing(path.Child("options").Index(i), "must not be empty")
		}
	}
}

// ports adds the container's host ports to taken.
func (v *validator) ports(path *field.Path, ports []corev1.ContainerPort, taken sets.Set[string]) {
	names := sets.New[string]()
	for i, port := range ports {
		at := path.Index(i)
		if port.Name != "" {
			v.Format(at.Child("name"), port.Name, validation.IsValidPortName)
			check.Unique(v.Faults, at.Child("name"), port.Name, names)
		}
		if port.ContainerPort == 0 {
			v.Missing(at.Child("containerPort"), "")
		} else {
			v.portNumber(at.Child("containerPort"), port.ContainerPort)
		}
		if port.HostPort != 0 {
			v.portNumber(at.Child("hostPort"), port.HostPort)
			check.Unique(v.Faults, at.Child("hostPort"), fmt.Sprintf("%s/%s/%d", port.Protocol, port.HostIP, port.HostPort), taken)
		}
		check.RequiredOneOf(v.Faults, at.Child("protocol"), port.Protocol, corev1.ProtocolSCTP, corev1.ProtocolTCP, corev1.ProtocolUDP)
	}
}

func (v *validator) portNumber(path *field.Path, port int32) {
	v.Invalid(path, port, validation.IsValidPortNum(int(port))...)
}
