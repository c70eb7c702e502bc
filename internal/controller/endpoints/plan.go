package endpoints

import (
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// sliceSize bounds what every node is sent when one endpoint changes.
const sliceSize = 100

// wantedSlices is what a Service's slices should hold between them. Its zero value wants none.
type wantedSlices struct {
	// source is the Service or Endpoints that owns the slices.
	source  metav1.Object
	owner   metav1.OwnerReference
	manager string
	labels  map[string]string
	// annotations are left alone if nil.
	annotations map[string]string
	// placeholder asks for an empty slice rather than none, which tells "no pods" from "not yet seen".
	placeholder bool

	groups  []*group
	byShape map[shape]*group
}

// shape is what all the endpoints of a slice have in common.
type shape struct {
	family discoveryv1.AddressType
	ports  string
}

// group is the endpoints of one shape. Those in unplaced have yet to be given a slice.
type group struct {
	family   discoveryv1.AddressType
	ports    []discoveryv1.EndpointPort
	order    []identity
	unplaced map[identity]discoveryv1.Endpoint
	drafts   []*draft
}

// identity needs the pod, because the hostNetwork pods of a node share an address.
type identity struct {
	address, hostname string
	target            types.UID
}

func identityOf(e discoveryv1.Endpoint) identity {
	id := identity{address: e.Addresses[0], hostname: ptr.Deref(e.Hostname, "")}
	if e.TargetRef != nil {
		id.target = e.TargetRef.UID
	}
	return id
}

func portsKey(ports []corev1.EndpointPort) string {
	var key []byte
	for _, port := range ports {
		key = strconv.AppendInt(key, int64(port.Port), 10)
		key = append(key, " "+port.Name+" "+string(port.Protocol)+" "+ptr.Deref(port.AppProtocol, "")+","...)
	}
	return string(key)
}

func shapeOf(slice *discoveryv1.EndpointSlice) shape {
	var ports []corev1.EndpointPort
	for _, port := range slice.Ports {
		ports = append(ports, corev1.EndpointPort{Name: *port.Name, Port: ptr.Deref(port.Port, 0), Protocol: *port.Protocol, AppProtocol: port.AppProtocol})
	}
	return shape{slice.AddressType, portsKey(ports)}
}

// add keeps the first of two endpoints that are the same.
func (w *wantedSlices) add(family discoveryv1.AddressType, ports []corev1.EndpointPort, endpoint discoveryv1.Endpoint) {
	key := shape{family, portsKey(ports)}
	g := w.byShape[key]
	if g == nil {
		g = &group{family: family, unplaced: map[identity]discoveryv1.Endpoint{}}
		for _, port := range ports {
			g.ports = append(g.ports, discoveryv1.EndpointPort{Name: &port.Name, Port: &port.Port, Protocol: &port.Protocol, AppProtocol: port.AppProtocol})
		}
		if w.byShape == nil {
			w.byShape = map[shape]*group{}
		}
		w.groups, w.byShape[key] = append(w.groups, g), g
	}
	id := identityOf(endpoint)
	if _, known := g.unplaced[id]; !known {
		g.order, g.unplaced[id] = append(g.order, id), endpoint
	}
}

// draft is the next content of a slice. stored is nil for a new one.
type draft struct {
	stored    *discoveryv1.EndpointSlice
	endpoints []discoveryv1.Endpoint
	changed   bool
}

type slicePlan struct{ write, remove []*discoveryv1.EndpointSlice }

// planSlices makes few writes: an endpoint stays in its slice, so a change to one pod is one write.
// It uses up want.
func planSlices(want wantedSlices, have []*discoveryv1.EndpointSlice) (plan slicePlan) {
	var spare []*discoveryv1.EndpointSlice
	for _, slice := range have {
		if g := want.byShape[shapeOf(slice)]; g == nil || !g.keep(slice) {
			spare = append(spare, slice)
		}
	}
	if len(want.groups) == 0 && want.placeholder {
		want.groups = []*group{{family: discoveryv1.AddressTypeIPv4, drafts: []*draft{{}}}}
	}
	for _, g := range want.groups {
		g.placeRest()
		for _, d := range g.drafts {
			if i := slices.IndexFunc(spare, func(s *discoveryv1.EndpointSlice) bool { return s.AddressType == g.family }); d.stored == nil && i >= 0 {
				d.stored, d.changed = spare[i], true
				spare = slices.Delete(spare, i, i+1)
			}
			if slice := want.render(g, d); slice != nil {
				plan.write = append(plan.write, slice)
			}
		}
	}
	plan.remove = spare
	return plan
}

// keep leaves in a slice the endpoints that are still wanted, and reports whether there are any.
func (g *group) keep(slice *discoveryv1.EndpointSlice) bool {
	d := &draft{stored: slice}
	for _, stored := range slice.Endpoints {
		id := identityOf(stored)
		if endpoint, wanted := g.unplaced[id]; wanted && len(d.endpoints) < sliceSize {
			d.endpoints = append(d.endpoints, endpoint)
			delete(g.unplaced, id)
		}
	}
	if len(d.endpoints) == 0 {
		return false
	}
	d.changed = !equality.Semantic.DeepEqual(d.endpoints, slice.Endpoints)
	g.drafts = append(g.drafts, d)
	return true
}

// placeRest fills the slices that are written anyway, then one that has room for all the rest,
// and then new ones.
func (g *group) placeRest() {
	var rest []discoveryv1.Endpoint
	for _, id := range g.order {
		if endpoint, unplaced := g.unplaced[id]; unplaced {
			rest = append(rest, endpoint)
		}
	}
	fill := func(d *draft) {
		n := min(len(rest), sliceSize-len(d.endpoints))
		d.endpoints, d.changed, rest = append(d.endpoints, rest[:n]...), true, rest[n:]
	}
	for _, d := range g.drafts {
		if d.changed {
			fill(d)
		}
	}
	for len(rest) > 0 {
		i := slices.IndexFunc(g.drafts, func(d *draft) bool { return len(d.endpoints)+len(rest) <= sliceSize })
		if i < 0 {
			i, g.drafts = len(g.drafts), append(g.drafts, &draft{})
		}
		fill(g.drafts[i])
	}
}

// render gives nil if there is nothing to write.
func (w *wantedSlices) render(g *group, d *draft) *discoveryv1.EndpointSlice {
	// The garbage collector is emptying or orphaning a source that is being deleted.
	going := w.source.GetDeletionTimestamp() != nil
	slice := &discoveryv1.EndpointSlice{AddressType: g.family, Ports: g.ports, Endpoints: d.endpoints}
	switch {
	case d.stored != nil:
		slice.ObjectMeta = d.stored.ObjectMeta
	case going:
		return nil
	default:
		slice.Namespace, slice.GenerateName = w.source.GetNamespace(), w.source.GetName()+"-"
	}
	if !going {
		slice.OwnerReferences = []metav1.OwnerReference{w.owner}
	}
	if w.annotations != nil {
		slice.Annotations = w.annotations
	}
	slice.Labels = map[string]string{}
	maps.Copy(slice.Labels, w.labels)
	slice.Labels[discoveryv1.LabelServiceName], slice.Labels[discoveryv1.LabelManagedBy] = w.source.GetName(), w.manager
	if old := d.stored; old != nil && maps.Equal(slice.Labels, old.Labels) && maps.Equal(slice.Annotations, old.Annotations) &&
		equality.Semantic.DeepEqual(slice.OwnerReferences, old.OwnerReferences) && equality.Semantic.DeepEqual(slice.Ports, old.Ports) &&
		(!d.changed || len(slice.Endpoints)+len(old.Endpoints) == 0) {
		return nil
	}
	return slice
}
