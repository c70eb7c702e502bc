package registry

import (
	"errors"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"mini/internal/kinds"
	"mini/internal/kinds/openapi"
)

// fieldManagers record who set which field. A kind's schema is read when it is first needed.
type fieldManagers struct {
	mu     sync.Mutex
	byKind map[*kinds.Kind]*kindManagers
}

type kindManagers struct {
	converter     managedfields.TypeConverter
	bySubresource map[string]*managedfields.FieldManager
}

func (f *fieldManagers) get(k *kinds.Kind, subresource string) (*managedfields.FieldManager, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	known := f.byKind[k]
	if known == nil {
		converter, err := typeConverter(k)
		if err != nil {
			return nil, err
		}
		known = &kindManagers{converter, map[string]*managedfields.FieldManager{}}
		f.byKind[k] = known
	}
	if manager := known.bySubresource[subresource]; manager != nil {
		return manager, nil
	}
	scheme, version := oneKind{k}, k.GVK.GroupVersion()
	manager, err := managedfields.NewDefaultFieldManager(known.converter, scheme, scheme, scheme, k.GVK, version, subresource,
		map[fieldpath.APIVersion]fieldpath.Filter{fieldpath.APIVersion(version.String()): fieldpath.NewExcludeSetFilter(unowned(k, subresource))})
	known.bySubresource[subresource] = manager
	return manager, err
}

func typeConverter(k *kinds.Kind) (managedfields.TypeConverter, error) {
	if _, schemaless := k.New().(runtime.Unstructured); schemaless {
		return managedfields.NewDeducedTypeConverter(), nil
	}
	return openapi.TypeConverter(k)
}

// unowned gives the fields that a write through a subresource cannot set, and so must not own.
func unowned(k *kinds.Kind, subresource string) *fieldpath.Set {
	if _, hasStatus := k.Parts["status"]; !hasStatus {
		return fieldpath.NewSet()
	}
	if subresource == "status" {
		return fieldpath.NewSet(fieldpath.MakePathOrDie("spec"))
	}
	return fieldpath.NewSet(fieldpath.MakePathOrDie("status"))
}

// track sets obj's managedFields for a write that is not an apply.
func (f *fieldManagers) track(k *kinds.Kind, obj, old Object, options WriteOptions) error {
	manager, err := f.get(k, options.Subresource)
	if err != nil {
		return err
	}
	if old == nil {
		old = blank(k)
	}
	// It fails for objects that validation will refuse, such as those with a key twice in a list.
	if tracked, err := manager.Update(old, obj, options.FieldManager); err == nil {
		obj.SetManagedFields(tracked.(Object).GetManagedFields())
	} else {
		obj.SetManagedFields(slices.Clone(old.GetManagedFields()))
	}
	return nil
}

// keepManagerTimes stops a write that changes nothing but the times in managedFields from
// counting as a change.
func keepManagerTimes(obj, old Object) {
	fresh, before := obj.GetManagedFields(), old.GetManagedFields()
	if len(fresh) != len(before) {
		return
	}
	for _, entry := range fresh {
		if !slices.ContainsFunc(before, func(earlier metav1.ManagedFieldsEntry) bool {
			entry.Time = earlier.Time
			return equality.Semantic.DeepEqual(entry, earlier)
		}) {
			return
		}
	}
	if obj.SetManagedFields(slices.Clone(before)); !equality.Semantic.DeepEqual(obj, old) {
		obj.SetManagedFields(fresh)
	}
}

func blank(k *kinds.Kind) Object {
	obj := k.New()
	obj.GetObjectKind().SetGroupVersionKind(k.GVK)
	return obj
}

// oneKind stands in for the runtime.Scheme that field management expects: one kind, one version.
type oneKind struct{ kind *kinds.Kind }

func (s oneKind) New(schema.GroupVersionKind) (runtime.Object, error) { return blank(s.kind), nil }

func (s oneKind) Default(obj runtime.Object) {
	if s.kind.Default != nil {
		s.kind.Default(obj.(Object))
	}
}

func (s oneKind) ConvertToVersion(in runtime.Object, target runtime.GroupVersioner) (runtime.Object, error) {
	if gvk, _ := target.KindForGroupVersionKinds([]schema.GroupVersionKind{s.kind.GVK}); gvk != s.kind.GVK {
		return nil, runtime.NewNotRegisteredErrForKind("mini", gvk)
	}
	loose, isLoose := in.(runtime.Unstructured)
	out := blank(s.kind)
	if _, staysLoose := out.(runtime.Unstructured); !isLoose || staysLoose {
		return in, nil
	}
	return out, runtime.DefaultUnstructuredConverter.FromUnstructured(loose.UnstructuredContent(), out)
}

func (oneKind) Convert(_, _, _ any) error { return errors.ErrUnsupported }

func (oneKind) ConvertFieldLabel(schema.GroupVersionKind, string, string) (string, string, error) {
	return "", "", errors.ErrUnsupported
}
