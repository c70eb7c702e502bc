package registry

type fieldManagers struct{}
func (*fieldManagers) track(k any, obj, old Object, o WriteOptions) error { return nil }
func keepManagerTimes(obj, old Object) {}
