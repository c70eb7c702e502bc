package kinds

func accessKinds() []*Kind { return nil }
