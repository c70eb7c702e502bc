package registry

import (
	"cmp"
	"context"
	"fmt"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/kinds"
	"mini/internal/store"
)

// Admission is a write as an Admitter sees it. Object is nil for a deletion, and Old for a creation.
type Admission struct {
	Kind        *kinds.Kind
	Subresource string
	Object, Old Object
	DryRun      bool

	// after is shared by the copies. It is nil for a deletion.
	after *afterwards
	warn  func(message string)
	// review is nil for a write that the Reviewer does not see.
	review *Review
}

// Warn gives the client a warning, also if the write then fails. A loop's write has nobody to hear it.
func (a Admission) Warn(message string) {
	if a.warn != nil {
		a.warn(message)
	}
}

// Finally has done called when this try at a creation or update is over: once it is committed and
// visible, or has failed. It is how an Admitter lets go of what it set aside.
func (a Admission) Finally(done func(committed bool)) { a.after.done = append(a.after.done, done) }

// JudgedAt is for an Admitter that has weighed a creation or update against the other objects of its kind
// as of a revision. If another server gets such a write in first, this one is admitted again.
func (a Admission) JudgedAt(revision int64) { a.after.judged = cmp.Or(a.after.judged, revision) }

type afterwards struct {
	done   []func(committed bool)
	judged int64
}

// awaited gives the context for the commit. A write that the store has queued lands even if its
// caller leaves, so Finally can tell the outcome only if the wait is not given up.
func (a Admission) awaited(ctx context.Context) context.Context {
	if len(a.after.done) == 0 || ctx.Err() != nil {
		return ctx
	}
	return context.WithoutCancel(ctx)
}

func (a Admission) finish(err error) {
	for _, done := range a.after.done {
		done(err == nil && !a.DryRun)
	}
}

// Admitter judges a write by what else is in the cluster, or by who makes it. It may run several
// times for one request, and holds no lock.
type Admitter func(ctx context.Context, a Admission) error

// AddMutator adds an Admitter that may change the object of a creation or of an update to the main
// resource. It runs after Default and before Prepare, and again
// if a webhook has changed the object. Add them all before the first write.
func (r *Registry) AddMutator(a Admitter) { r.mutators = append(r.mutators, a) }

// AddChecker adds an Admitter that has the last word on every valid write, and changes nothing.
func (r *Registry) AddChecker(a Admitter) { r.checkers = append(r.checkers, a) }

// AddAllocator adds a mutator that runs last, once webhooks have settled what the object needs.
func (r *Registry) AddAllocator(a Admitter) { r.allocators = append(r.allocators, a) }

// reviewOf gives the Review of a creation or update.
func (r *Registry) reviewOf(ctx context.Context, a Admission, options WriteOptions) *Review {
	if a.Subresource == "scale" {
		return nil // It has been reviewed as a Scale.
	}
	v := Review{
		Kind: cmp.Or(options.view, a.Kind), Subresource: a.Subresource, Namespace: a.Object.GetNamespace(), Name: a.Object.GetName(),
		Operation: admissionv1.Create, Object: a.Object, DryRun: a.DryRun,
	}
	if a.Old != nil {
		v.Operation, v.Old = admissionv1.Update, a.Old
	}
	return r.begin(ctx, v)
}

// reviewChanges gives the object as the Reviewer wants it. builtin says whether the built-in mutators have seen it.
func (r *Registry) reviewChanges(ctx context.Context, a Admission, builtin bool) (Object, error) {
	if a.review == nil {
		return a.Object, nil
	}
	if builtin {
		a.review.builtin = func(obj Object) error {
			a.Object = obj
			return r.mutate(ctx, a)
		}
	}
	err := r.reviewer.Mutate(ctx, a.review)
	return a.review.Object.(Object), err
}

func (r *Registry) mutate(ctx context.Context, a Admission) error {
	if err := r.completePod(ctx, a.Kind, a.Object, a.Old); err != nil {
		return err
	}
	return admit(ctx, r.mutators, a)
}

func admit(ctx context.Context, admitters []Admitter, a Admission) error {
	for _, admitter := range admitters {
		if err := admitter(ctx, a); err != nil {
			return err
		}
	}
	return nil
}

// openNamespace gives the namespace of a new object, if it accepts new objects. The write is
// guarded by it, so nothing can slip into a namespace behind the loop that empties it.
func (r *Registry) openNamespace(ctx context.Context, k *kinds.Kind, obj Object) (*store.Item, error) {
	if !k.Namespaced || obj.GetNamespace() == "" {
		return nil, nil
	}
	namespace, err := r.Item(ctx, r.Kind(corev1.Resource("namespaces")), "", obj.GetNamespace())
	if err != nil || namespace.Meta.GetDeletionTimestamp() == nil {
		return namespace, err
	}
	refusal := apierrors.NewForbidden(k.GroupResource(), obj.GetName(),
		fmt.Errorf("unable to create new content in namespace %s because it is being terminated", obj.GetNamespace()))
	refusal.ErrStatus.Details.Causes = []metav1.StatusCause{{
		Type: corev1.NamespaceTerminatingCause, Field: namespaceField,
		Message: fmt.Sprintf("namespace %s is being terminated", obj.GetNamespace()),
	}}
	return nil, refusal
}
