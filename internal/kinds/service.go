package kinds

func serviceKinds() []*Kind { return nil }
