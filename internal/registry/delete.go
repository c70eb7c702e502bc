package registry

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"mini/internal/kinds"
)

// maxGraceSeconds, a hundred years, keeps a deletion time within what a Duration and RFC 3339 hold.
const maxGraceSeconds = 100 * 365 * 24 * 3600

// Delete removes an object, or marks it when a grace period or a finalizer holds it back.
func (r *Registry) Delete(ctx context.Context, k *kinds.Kind, namespace, name string, options metav1.DeleteOptions) (obj Object, gone bool, err error) {
	if faults := metavalidation.ValidateDeleteOptions(&options); len(faults) > 0 {
		return nil, false, apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: "DeleteOptions"}, "", faults)
	}
	for {
		old, err := r.load(ctx, k, namespace, name)
		if err != nil {
			return nil, false, err
		}
		if obj, gone, err = r.tryDelete(ctx, k, old, options); !raced(err) {
			if err == nil {
				obj, err = k.FromStored(ctx, obj)
			}
			return obj, gone, asStatus(k, name, err)
		}
	}
}

func (r *Registry) admitDeletion(ctx context.Context, addressed *kinds.Kind, old Object, options *metav1.DeleteOptions) error {
	a := Admission{Kind: addressed.Stored(), Old: old, DryRun: len(options.DryRun) > 0}
	a.review = r.begin(ctx, Review{
		Kind: addressed, Namespace: old.GetNamespace(), Name: old.GetName(), Operation: admissionv1.Delete, Old: old, DryRun: a.DryRun, deletion: options,
	})
	if a.review != nil {
		if err := r.reviewer.Mutate(ctx, a.review); err != nil {
			return err
		}
	}
	return admit(ctx, r.checkers, a)
}

func (r *Registry) tryDelete(ctx context.Context, addressed *kinds.Kind, old *stored, options metav1.DeleteOptions) (obj Object, gone bool, err error) {
	k := addressed.Stored()
	if k.Protected != nil {
		if reason := k.Protected(old.Object); reason != "" {
			return nil, false, apierrors.NewForbidden(k.GroupResource(), old.GetName(), errors.New(reason))
		}
	}
	if err := checkPreconditions(k, old.Object, options.Preconditions); err != nil {
		return nil, false, err
	}
	if err := r.admitDeletion(ctx, addressed, old.Object, &options); err != nil {
		return nil, false, err
	}
	obj = copyOf(old.Object)
	if k.OrphansByDefault && obj.GetDeletionTimestamp() == nil && !slices.ContainsFunc(obj.GetFinalizers(), isPropagation) {
		// A policy in the request takes this away again.
		obj.SetFinalizers(append(obj.GetFinalizers(), metav1.FinalizerOrphanDependents))
	}
	obj.SetFinalizers(deletionFinalizers(obj.GetFinalizers(), options))
	markDeleted(k, obj, options.GracePeriodSeconds, time.Now())
	gone = mayGo(k, obj)
	switch {
	case len(options.DryRun) > 0:
	case gone:
		obj, err = r.commit(ctx, k, nil, old, nil, 0)
	default:
		obj, err = r.commit(ctx, k, obj, old, nil, 0)
	}
	return obj, gone, err
}

func checkPreconditions(k *kinds.Kind, obj Object, wanted *metav1.Preconditions) error {
	var what, want, have string
	switch {
	case wanted == nil:
		return nil
	case wanted.UID != nil && *wanted.UID != obj.GetUID():
		what, want, have = "UID", string(*wanted.UID), string(obj.GetUID())
	case wanted.ResourceVersion != nil && *wanted.ResourceVersion != obj.GetResourceVersion():
		what, want, have = "ResourceVersion", *wanted.ResourceVersion, obj.GetResourceVersion()
	default:
		return nil
	}
	return apierrors.NewConflict(k.GroupResource(), obj.GetName(),
		fmt.Errorf("precondition failed: the %s in the precondition is %s, but the object's is %s", what, want, have))
}

// deletionFinalizers tells the garbage collector what to do with dependents. Without a policy
// in the request, the finalizers that the object has decide.
func deletionFinalizers(finalizers []string, options metav1.DeleteOptions) []string {
	policy := options.PropagationPolicy
	if orphan := options.OrphanDependents; orphan != nil { //nolint:staticcheck // old clients still send it
		policy = new(metav1.DeletePropagationBackground)
		if *orphan {
			*policy = metav1.DeletePropagationOrphan
		}
	}
	if policy == nil {
		return finalizers
	}
	wanted := map[metav1.DeletionPropagation]string{
		metav1.DeletePropagationOrphan:     metav1.FinalizerOrphanDependents,
		metav1.DeletePropagationForeground: metav1.FinalizerDeleteDependents,
	}[*policy]
	finalizers = slices.DeleteFunc(finalizers, func(name string) bool { return name != wanted && isPropagation(name) })
	if wanted != "" && !slices.Contains(finalizers, wanted) {
		finalizers = append(finalizers, wanted)
	}
	return finalizers
}

func isPropagation(finalizer string) bool {
	return finalizer == metav1.FinalizerOrphanDependents || finalizer == metav1.FinalizerDeleteDependents
}

// markDeleted sets the deletion time. A later request can bring it forward, but not put it off.
func markDeleted(k *kinds.Kind, obj Object, requested *int64, now time.Time) {
	if requested != nil && *requested < 0 {
		requested = new(int64(1))
	}
	if deadline := obj.GetDeletionTimestamp(); deadline != nil {
		current := obj.GetDeletionGracePeriodSeconds()
		if requested == nil || current == nil || *requested >= *current {
			return
		}
		sooner := deadline.Add(-time.Duration(*current-*requested) * time.Second)
		obj.SetDeletionTimestamp(&metav1.Time{Time: sooner})
		obj.SetDeletionGracePeriodSeconds(requested)
		return
	}
	var grace int64
	if k.GracePeriod != nil {
		grace = min(k.GracePeriod(obj, requested), maxGraceSeconds)
	}
	obj.SetDeletionTimestamp(&metav1.Time{Time: now.Add(time.Duration(grace) * time.Second)})
	obj.SetDeletionGracePeriodSeconds(&grace)
	if obj.GetGeneration() > 0 {
		obj.SetGeneration(obj.GetGeneration() + 1)
	}
	if k.MarkDeleted != nil {
		k.MarkDeleted(obj)
	}
}

// mayGo reports whether nothing holds back an object that is marked as deleted.
func mayGo(k *kinds.Kind, obj Object) bool {
	grace := obj.GetDeletionGracePeriodSeconds()
	return (grace == nil || *grace == 0) && len(obj.GetFinalizers()) == 0 && (k.Held == nil || !k.Held(obj))
}
