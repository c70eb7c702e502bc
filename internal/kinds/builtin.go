package kinds

// Builtin gives every kind that is compiled in. The descriptions are fresh, so a caller may
// adjust them.
func Builtin() []*Kind {
	return []*Kind{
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
	}
}
