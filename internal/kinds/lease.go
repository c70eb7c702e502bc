package kinds

import (
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
)

// Lease describes coordination.k8s.io/v1 Lease.
func Lease() *Kind {
	return &Kind{
		GVK:                  coordinationv1.SchemeGroupVersion.WithKind("Lease"),
		Resource:             "leases",
		Singular:             "lease",
		Namespaced:           true,
		New:                  func() Object { return &coordinationv1.Lease{} },
		Resident:             true,
		Volatile:             comparing(onlyRenewed),
		CreateOnUpdate:       true,
		NeedsResourceVersion: true,
		ValidateName:         apivalidation.NameIsDNSSubdomain,
	}
}

func onlyRenewed(lease, old *coordinationv1.Lease) bool {
	if lease == nil || old == nil {
		return false
	}
	spec := lease.Spec
	spec.RenewTime = old.Spec.RenewTime
	return sameMetadata(lease.ObjectMeta, old.ObjectMeta) && equality.Semantic.DeepEqual(&spec, &old.Spec)
}
