package kinds

import "slices"

// Builtin gives every kind that is compiled in. The descriptions are fresh, so a caller may
// adjust them.
func Builtin() []*Kind {
	return slices.Concat([]*Kind{
		Namespace(),
		Node(),
		Pod(),
		ConfigMap(),
		Secret(),
		ServiceAccount(),
		Event(),
		Lease(),
		Deployment(),
		ReplicaSet(),
		APIService(),
	}, serviceKinds(), accessKinds(), setKinds(), batchKinds(), storageKinds(), schedulingKinds(),
		definitionKinds(), hookKinds(), policyKinds(), trafficKinds(), csiKinds())
}

// OwnGroups gives the groups of the built-in kinds, their views and the reviews.
func OwnGroups() map[string]bool {
	groups := map[string]bool{}
	for _, k := range slices.Concat(Builtin(), Reviews()) {
		for _, served := range k.Versions() {
			groups[served.GVK.Group] = true
		}
	}
	return groups
}
