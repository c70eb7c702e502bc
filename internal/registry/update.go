package registry

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"mini/internal/kinds"
	"mini/internal/store"
)

// stored is the current version of an object.
type stored struct {
	Object
	item *store.Item
}

func (r *Registry) load(ctx context.Context, k *kinds.Kind, namespace, name string) (*stored, error) {
	item, err := r.Item(ctx, k, namespace, name)
	if err != nil {
		return nil, err
	}
	obj, err := item.Object()
	if err == nil {
		obj, err = k.Stored().FromRecord(ctx, obj)
	}
	return &stored{obj, item}, err
}

// edit is an update on its way.
type edit struct {
	kind            *kinds.Kind
	namespace, name string
	options         WriteOptions
	// mayCreate lets produce be called with nil when there is no such object.
	mayCreate bool
	// produce gives a new, defaulted object. It runs again when another write gets in first.
	produce func(old Object) (Object, error)
	// rules, if set, take the place of those of the kind or its subresource.
	rules *kinds.Part
}

// Update replaces an object, or the part of it that a subresource covers. obj is left as it is.
func (r *Registry) Update(ctx context.Context, k *kinds.Kind, obj Object, options WriteOptions) (updated Object, created bool, err error) {
	return r.update(ctx, edit{
		kind: k, namespace: obj.GetNamespace(), name: obj.GetName(), options: options,
		mayCreate: k.CreateOnUpdate && options.Subresource == "",
		produce: func(old Object) (Object, error) {
			obj := copyOf(obj)
			if old != nil && obj.GetUID() != "" {
				if err := checkPreconditions(k, old, &metav1.Preconditions{UID: new(obj.GetUID())}); err != nil {
					return nil, err
				}
			}
			switch {
			case old == nil && obj.GetUID() != "":
				// The writer means one object, and must not bring it back after its deletion.
				return nil, apierrors.NewConflict(k.GroupResource(), obj.GetName(), fmt.Errorf("the update names UID %s, but there is no such object", obj.GetUID()))
			case old == nil:
				obj.SetResourceVersion("")
			case k.NeedsResourceVersion && (obj.GetResourceVersion() == "" || obj.GetResourceVersion() == "0"):
				return nil, apierrors.NewInvalid(k.GVK.GroupKind(), obj.GetName(), field.ErrorList{
					field.Invalid(field.NewPath("metadata", "resourceVersion"), 0, "must be specified for an update")})
			}
			return obj, r.receive(ctx, k, obj, old, options)
		},
	})
}

func (r *Registry) update(ctx context.Context, e edit) (updated Object, created bool, err error) {
	if e.kind != e.kind.Stored() {
		return r.updateThrough(ctx, e)
	}
	for {
		old, err := r.load(ctx, e.kind, e.namespace, e.name)
		if apierrors.IsNotFound(err) && e.mayCreate {
			if e.options.BeforeCreate != nil {
				if err := e.options.BeforeCreate(); err != nil {
					return nil, false, err
				}
			}
			obj, err := e.next(nil)
			if err == nil {
				obj, err = r.create(ctx, e.kind, copiesOf(obj), e.options)
			}
			// Not by the reason alone, which a webhook can give too.
			if apierrors.IsAlreadyExists(err) && err.Error() == asStatus(e.kind, e.name, store.ErrExists).Error() {
				continue
			}
			return obj, err == nil, err
		}
		if err != nil {
			return nil, false, err
		}
		if updated, err = r.tryUpdate(ctx, e, old); !raced(err) {
			return updated, false, asStatus(e.kind, e.name, err)
		}
	}
}

// next produces the new object and checks that it is the one that was addressed.
func (e edit) next(old Object) (Object, error) {
	obj, err := e.produce(old)
	if err != nil {
		return nil, err
	}
	return obj, Address(e.kind, obj, e.namespace, e.name)
}

// Address checks an object against the namespace and name (if any) of its request, and fills
// in a missing namespace.
func Address(k *kinds.Kind, obj metav1.Object, namespace, name string) error {
	switch {
	case name != "" && obj.GetName() != name:
		return apierrors.NewBadRequest(fmt.Sprintf("the name of the object (%s) does not match the name on the URL (%s)", obj.GetName(), name))
	case !k.Namespaced:
		obj.SetNamespace("")
	case obj.GetNamespace() == "":
		obj.SetNamespace(namespace)
	case obj.GetNamespace() != namespace:
		return apierrors.NewBadRequest("the namespace of the provided object does not match the namespace sent on the request")
	}
	return nil
}

func (r *Registry) tryUpdate(ctx context.Context, e edit, old *stored) (_ Object, err error) {
	k := e.kind
	obj, err := e.next(old.Object)
	if err != nil {
		return nil, err
	}
	if version := obj.GetResourceVersion(); version != "" && version != old.GetResourceVersion() {
		return nil, conflict(k, e.name)
	}
	restoreServerMetadata(obj, old.Object)

	request := Admission{Kind: k, Subresource: e.options.Subresource, Object: obj, Old: old.Object, DryRun: e.options.DryRun, after: &afterwards{}, warn: e.options.Warn}
	defer func() { request.finish(err) }()
	rules, partial := k.Parts[e.options.Subresource]
	if e.rules != nil {
		rules, partial = *e.rules, true
	}
	if !partial {
		rules = kinds.Part{Prepare: k.Prepare, Validate: k.Validate, OfSpec: true}
	}
	request.review = r.reviewOf(ctx, request, e.options)
	if obj, err = r.mutateUpdate(ctx, request, partial); err != nil {
		return nil, err
	}
	request.Object = obj
	dropRepeatedOwners(obj, e.options)
	if rules.Prepare != nil {
		rules.Prepare(obj, old.Object)
	}
	if rules.OfSpec && k.SpecChanged != nil && k.SpecChanged(obj, old.Object) {
		obj.SetGeneration(old.GetGeneration() + 1)
	}
	if rules.OfSpec && (k.SpecChanged == nil || obj.GetGeneration() != old.GetGeneration()) {
		warn(k, obj, e.options)
	}
	if err := validate(k, rules.Validate, obj, old.Object, e.options.view); err != nil {
		return nil, err
	}
	if err := validateView(ctx, obj, old.Object, e.options); err != nil {
		return nil, err
	}
	if err := admit(ctx, r.checkers, request); err != nil {
		return nil, err
	}
	if e.options.FieldManager != "" {
		keepManagerTimes(obj, old.Object)
	}
	switch {
	case e.options.DryRun:
		return obj, nil
	case old.GetDeletionTimestamp() != nil && mayGo(k, obj):
		_, err := r.commit(ctx, k, nil, old, nil, 0)
		return obj, err
	}
	return r.commit(request.awaited(ctx), k, obj, old, nil, request.after.judged)
}

// mutateUpdate leaves a part, such as the status, to the Reviewer alone.
func (r *Registry) mutateUpdate(ctx context.Context, a Admission, partial bool) (_ Object, err error) {
	if partial {
		return r.reviewChanges(ctx, a, false)
	}
	if err := r.mutate(ctx, a); err != nil {
		return nil, err
	}
	if a.Object, err = r.reviewChanges(ctx, a, true); err != nil {
		return nil, err
	}
	return a.Object, admit(ctx, r.allocators, a)
}

func restoreServerMetadata(obj, old Object) {
	if obj.GetUID() == "" {
		obj.SetUID(old.GetUID())
	}
	obj.SetResourceVersion(old.GetResourceVersion())
	obj.SetCreationTimestamp(old.GetCreationTimestamp())
	obj.SetGeneration(old.GetGeneration())
	obj.SetSelfLink("")
	if old.GetDeletionTimestamp() != nil {
		obj.SetDeletionTimestamp(old.GetDeletionTimestamp())
	}
	if obj.GetDeletionGracePeriodSeconds() == nil {
		obj.SetDeletionGracePeriodSeconds(old.GetDeletionGracePeriodSeconds())
	}
}
