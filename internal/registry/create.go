package registry

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"github.com/google/uuid"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"mini/internal/kinds"
	"mini/internal/kinds/check"
	"mini/internal/store"
)

// WriteOptions are common to all writes.
type WriteOptions struct {
	// Subresource names one of the kind's parts, or "scale".
	Subresource string
	DryRun      bool
	// FieldManager is recorded as the owner of the fields that the write sets. Loops and nodes
	// leave it empty, and the record as it was: tracking costs more than the rest of a write.
	FieldManager string
	// BeforeCreate, if set, can refuse an update or an apply that turns out to be a creation.
	BeforeCreate func() error
	// Warn, if set, receives warnings for the user.
	Warn func(message string)

	// view is set for a write that came in another version than the stored one.
	view *kinds.Kind
}

const (
	suffixLength  = 5
	maxNamePrefix = 63 - suffixLength
	// nameAttempts makes a clash of generated names as good as impossible: 27^5 is 14 million.
	nameAttempts = 8
)

// Create stores a new object. obj is left as it is.
func (r *Registry) Create(ctx context.Context, k *kinds.Kind, obj Object, options WriteOptions) (Object, error) {
	produce := func() (Object, error) {
		obj := copyOf(obj)
		return obj, r.receive(ctx, k, obj, nil, options)
	}
	if k == k.Stored() {
		return r.create(ctx, k, produce, options)
	}
	received, err := produce()
	if err != nil {
		return nil, err
	}
	return r.createThrough(ctx, k, received, options)
}

func copyOf(obj Object) Object { return obj.DeepCopyObject().(Object) }

// receive defaults an incoming object and notes who set its fields.
func (r *Registry) receive(ctx context.Context, k *kinds.Kind, obj, old Object, options WriteOptions) error {
	obj.GetObjectKind().SetGroupVersionKind(k.GVK)
	if obj.GetResourceVersion() == "0" {
		// To Kubernetes this is no version at all.
		obj.SetResourceVersion("")
	}
	if k.Default != nil {
		k.Default(obj)
	}
	if options.FieldManager != "" {
		return r.managers.track(ctx, k, obj, old, options)
	}
	if old != nil {
		obj.SetManagedFields(slices.Clone(old.GetManagedFields()))
	}
	return nil
}

func copiesOf(obj Object) func() (Object, error) {
	return func() (Object, error) { return copyOf(obj), nil }
}

// create takes a new, defaulted object from produce for each attempt.
func (r *Registry) create(ctx context.Context, k *kinds.Kind, produce func() (Object, error), options WriteOptions) (Object, error) {
	for attempt := 1; ; attempt++ {
		received, err := produce()
		if err != nil {
			return nil, err
		}
		if received.GetResourceVersion() != "" {
			return nil, apierrors.NewBadRequest("resourceVersion should not be set on objects to be created")
		}
		generated := received.GetName() == "" && received.GetGenerateName() != ""
		request := Admission{Kind: k, Object: received, DryRun: options.DryRun, after: &afterwards{}, warn: options.Warn}
		created, err := r.tryCreate(ctx, &request, options)
		if raced(err) || errors.Is(err, store.ErrExists) && generated && attempt < nameAttempts {
			continue
		}
		return created, asStatus(k, request.Object.GetName(), err)
	}
}

// stampNew sets the metadata that belongs to the server.
func stampNew(k *kinds.Kind, obj Object) {
	if !k.Namespaced {
		obj.SetNamespace("")
	}
	generateName(obj)
	newUID := uuid.NewRandom
	if k.OrderedUIDs {
		newUID = uuid.NewV7
	}
	obj.SetUID(types.UID(uuid.Must(newUID()).String()))
	obj.SetCreationTimestamp(metav1.Now())
	obj.SetDeletionTimestamp(nil)
	obj.SetDeletionGracePeriodSeconds(nil)
	obj.SetSelfLink("")
	obj.SetGeneration(0)
	if k.SpecChanged != nil {
		obj.SetGeneration(1)
	}
}

// reviewNew shows the Reviewer an object as Kubernetes does: without a UID, and under the name that
// it came with, if any.
func (r *Registry) reviewNew(ctx context.Context, a *Admission, givenName string, options WriteOptions) (err error) {
	if a.review = r.reviewOf(ctx, *a, options); a.review == nil {
		return nil
	}
	obj := a.Object
	name, prefix, uid, now, generation := obj.GetName(), obj.GetGenerateName(), obj.GetUID(), obj.GetCreationTimestamp(), obj.GetGeneration()
	a.review.Name = givenName
	obj.SetName(givenName)
	obj.SetUID("")
	obj.SetCreationTimestamp(metav1.Time{})
	obj.SetGeneration(0)
	if obj, err = r.reviewChanges(ctx, *a, true); err != nil {
		return err
	}
	if obj.GetName() == "" && obj.GetGenerateName() == prefix {
		obj.SetName(name)
	}
	generateName(obj)
	obj.SetUID(uid)
	obj.SetCreationTimestamp(now)
	obj.SetGeneration(generation)
	a.Object, a.review.Name = obj, obj.GetName()
	return nil
}

func generateName(obj Object) {
	if prefix := obj.GetGenerateName(); obj.GetName() == "" && prefix != "" {
		obj.SetName(prefix[:min(len(prefix), maxNamePrefix)] + rand.String(suffixLength))
	}
}

func (r *Registry) tryCreate(ctx context.Context, request *Admission, options WriteOptions) (_ Object, err error) {
	k, givenName := request.Kind, request.Object.GetName()
	stampNew(k, request.Object)
	namespace, err := r.openNamespace(ctx, k, request.Object)
	if err != nil {
		return nil, err
	}
	defer func() { request.finish(err) }()
	if err := r.mutate(ctx, *request); err != nil {
		return nil, err
	}
	if err := r.reviewNew(ctx, request, givenName, options); err != nil {
		return nil, err
	}
	if err := admit(ctx, r.allocators, *request); err != nil {
		return nil, err
	}
	obj := request.Object
	dropRepeatedOwners(obj, options)
	if k.Prepare != nil {
		k.Prepare(obj, nil)
	}
	if err := validate(k, k.Validate, obj, nil, options.view); err != nil {
		return nil, err
	}
	if err := validateView(ctx, obj, nil, options); err != nil {
		return nil, err
	}
	if err := admit(ctx, r.checkers, *request); err != nil {
		return nil, err
	}
	warn(k, obj, options)
	if options.DryRun {
		if _, err := r.store.Get(ctx, collection(k), key(k, obj.GetNamespace(), obj.GetName())); err == nil {
			return nil, store.ErrExists
		}
		return obj, nil
	}
	return r.commit(request.awaited(ctx), k, obj, nil, namespace, request.after.judged)
}

// commit writes obj in place of old, which is nil for a creation. A nil obj deletes old.
func (r *Registry) commit(ctx context.Context, k *kinds.Kind, obj Object, old *stored, guard *store.Item, judged int64) (Object, error) {
	obj, err := k.ToRecord(ctx, obj)
	if err != nil {
		return nil, err
	}
	var result Object
	write := store.Write{Collection: collection(k), Object: obj, Guard: guard, Judged: judged, Claims: claimTerms(k, obj), Stored: &result}
	var previous Object
	if old == nil {
		write.Key = key(k, obj.GetNamespace(), obj.GetName())
	} else {
		write.Key, write.Revision, previous = old.item.Key, old.item.Revision, old.Object
	}
	write.Volatile = k.Volatile != nil && k.Volatile(obj, previous)
	write.Needed = obj != nil && needed(k, obj, previous)
	item, err := r.store.Write(ctx, write)
	if err == nil && result == nil {
		result, err = item.Object()
	}
	if err != nil {
		return nil, err
	}
	return k.FromRecord(ctx, result)
}

// dropRepeatedOwners bears with controllers that add their reference on every pass.
func dropRepeatedOwners(obj Object, options WriteOptions) {
	owners := obj.GetOwnerReferences()
	if len(owners) < 2 {
		return
	}
	seen := map[string]bool{}
	kept := slices.DeleteFunc(slices.Clone(owners), func(owner metav1.OwnerReference) bool {
		text := owner.String()
		repeated := seen[text]
		seen[text] = true
		return repeated
	})
	if len(kept) == len(owners) {
		return
	}
	if obj.SetOwnerReferences(kept); options.Warn != nil {
		options.Warn("metadata.ownerReferences: repeated entries were dropped")
	}
}

// validate gathers the faults of the metadata and those that rules finds. view may be nil.
func validate(k *kinds.Kind, rules func(obj, old Object) field.ErrorList, obj, old Object, view *kinds.Kind) error {
	validName := k.ValidateName
	if validName == nil {
		validName = apivalidation.NameIsDNSSubdomain
	}
	path := field.NewPath("metadata")
	var faults field.ErrorList
	// Most updates are of a status, and the library would go over all the labels twice.
	if old == nil || !sameMetadata(obj, old) {
		faults = apivalidation.ValidateObjectMetaAccessor(obj, k.Namespaced, validName, path)
		if old != nil {
			faults = append(faults, apivalidation.ValidateObjectMetaAccessorUpdate(obj, old, path)...)
		}
	}
	if k.QualifiedFinalizers {
		for i, name := range obj.GetFinalizers() {
			if old != nil && slices.Contains(old.GetFinalizers(), name) {
				continue // An earlier release may have stored it.
			}
			for _, problem := range check.QualifiedFinalizer(name) {
				faults = append(faults, field.Invalid(path.Child("finalizers").Index(i), name, problem))
			}
		}
	}
	if rules != nil {
		faults = append(faults, rules(obj, old)...)
	}
	if len(faults) == 0 {
		return nil
	}
	for _, fault := range faults {
		if view != nil && view.Renamed[fault.Field] != "" {
			fault.Field = view.Renamed[fault.Field]
		}
	}
	return apierrors.NewInvalid(k.GVK.GroupKind(), obj.GetName(), distinct(faults))
}

// sameMetadata reports whether a typed object has the metadata of the stored one, and no earlier generation.
func sameMetadata(obj, old Object) bool {
	typed, isTyped := obj.(metav1.ObjectMetaAccessor)
	if !isTyped || obj.GetGeneration() < old.GetGeneration() {
		return false
	}
	now := *typed.GetObjectMeta().(*metav1.ObjectMeta)
	now.Generation = old.GetGeneration()
	return reflect.DeepEqual(&now, old.(metav1.ObjectMetaAccessor).GetObjectMeta())
}

// maxFaults bounds an answer: apimachinery takes quadratic time to join the messages.
const maxFaults = 1000

func distinct(faults field.ErrorList) field.ErrorList {
	seen := map[string]bool{}
	var kept field.ErrorList
	for _, fault := range faults[:min(len(faults), maxFaults)] {
		if text := fault.Error(); !seen[text] {
			seen[text], kept = true, append(kept, fault)
		}
	}
	return kept
}

func warn(k *kinds.Kind, obj Object, options WriteOptions) {
	if options.Warn == nil || k.Warnings == nil {
		return
	}
	for _, warning := range k.Warnings(obj) {
		options.Warn(warning)
	}
}
