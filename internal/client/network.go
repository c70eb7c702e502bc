package client

import (
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
)

//nolint:staticcheck // deprecated, but manifests and tools still use them
type (
	// LegacyEndpoints is what EndpointSlices replace.
	LegacyEndpoints = corev1.Endpoints
	// LegacySubset is a part of LegacyEndpoints.
	LegacySubset = corev1.EndpointSubset
)

// Services gives the Services.
func Services(c Interface) Resource[*corev1.Service] {
	return For[*corev1.Service](c, corev1.Resource("services"))
}

// Endpoints gives the legacy Endpoints objects.
func Endpoints(c Interface) Resource[*LegacyEndpoints] {
	return For[*LegacyEndpoints](c, corev1.Resource("endpoints"))
}

// EndpointSlices gives the EndpointSlices.
func EndpointSlices(c Interface) Resource[*discoveryv1.EndpointSlice] {
	return For[*discoveryv1.EndpointSlice](c, discoveryv1.Resource("endpointslices"))
}
