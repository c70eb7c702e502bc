package apiserver

import (
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/watch"

	"mini/internal/auth"
	"mini/internal/registry"
	"mini/internal/store"
	"mini/internal/trafficstate"
)

// outlineView is a parameter of lists and watches, and the subresource as which they are then authorized.
const outlineView = "outline"

func hasOutlines(a *auth.Attributes) bool {
	return a.Group == "" && (a.Resource == "pods" || a.Resource == "namespaces") && (a.Verb == "list" || a.Verb == "watch")
}

// permitted gives as much of an object as the request was authorized for, and wants.
func (c *call) permitted(obj registry.Object) registry.Object {
	switch {
	case c.outline:
		return trafficstate.Outline(obj)
	case c.lean:
		return trafficstate.Lean(obj)
	}
	return obj
}

// leavesOut is true of an object that the request does not want at all.
func (c *call) leavesOut(item *store.Item) bool {
	return c.lean && trafficstate.Placeholder(item.Meta, c.node)
}

// hides reports whether an event changes nothing that the watcher may see. Most of a pod's do not.
func (c *call) hides(event registry.Event) bool {
	if event.Type != watch.Deleted && c.leavesOut(event.Item) {
		return true
	}
	if !c.outline || event.Previous == nil {
		return false
	}
	// Both kinds are resident.
	before, after := trafficstate.Outline(event.Previous.Meta), trafficstate.Outline(event.Item.Meta)
	before.SetResourceVersion(after.GetResourceVersion())
	return equality.Semantic.DeepEqual(before, after)
}
