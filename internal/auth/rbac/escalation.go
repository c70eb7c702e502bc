package rbac

import (
	"context"
	"errors"
	"fmt"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"mini/internal/auth"
	"mini/internal/kinds"
	"mini/internal/registry"
)

// maxPermissions bounds the work of one check: three lists of a thousand words spell out a billion.
const maxPermissions = 100_000

// Check is a registry checker. A user may write a role or a binding only if they hold all that
// it grants, or have the verb escalate on the role or bind on the role that is bound.
func (z Authorizer) Check(ctx context.Context, a registry.Admission) error {
	user := auth.UserOf(ctx)
	if a.Kind.GVK.Group != rbacv1.GroupName || user == nil || user.IsMaster() || a.Object == nil || onlyLifecycleChanges(a.Object, a.Old) {
		return nil
	}
	namespace := a.Object.GetNamespace()
	exemption := auth.Attributes{Verb: "escalate", Group: rbacv1.GroupName, Resource: a.Kind.Resource, Namespace: namespace, Name: a.Object.GetName()}
	bound, _ := kinds.Grant(a.Object)
	if bound != nil {
		exemption.Verb, exemption.Resource, exemption.Name = "bind", resourceOf(bound), bound.Name
	}
	if z.Allows(ctx, user, exemption) {
		return nil
	}
	var granted []rbacv1.PolicyRule
	var err error
	switch obj := a.Object.(type) {
	case *rbacv1.Role:
		granted = obj.Rules
	case *rbacv1.ClusterRole:
		granted = obj.Rules
	default:
		if granted, err = z.rulesOf(ctx, namespace, bound); err != nil {
			return err
		}
	}
	if aggregates(a.Object) || aggregates(a.Old) {
		// Selectors can gather any role, so it takes one who holds everything, and such a user may escalate.
		err = errors.New("must have cluster-admin privileges to use the aggregationRule")
	} else {
		err = holds(user, z.Rules(ctx, user, namespace), granted)
	}
	if err != nil {
		return apierrors.NewForbidden(a.Kind.GroupResource(), a.Object.GetName(), err)
	}
	return nil
}

func holds(user *auth.User, held, granted []rbacv1.PolicyRule) error {
	if permissions(granted) > maxPermissions {
		return fmt.Errorf("the role spells out more than %d permissions, too many to compare with those of user %q: split it", maxPermissions, user.Name)
	}
	if missing := Missing(held, granted); len(missing) > 0 {
		return fmt.Errorf("user %q (groups=%q) is attempting to grant RBAC permissions not currently held:\n%s", user.Name, user.Groups, describe(missing))
	}
	return nil
}

func aggregates(obj registry.Object) bool {
	role, isClusterRole := obj.(*rbacv1.ClusterRole)
	return isClusterRole && role.AggregationRule != nil
}

// onlyLifecycleChanges lets an operator set owners and finalizers on what it could not have granted.
// Labels are not among them, because they draw a role into aggregated ones.
func onlyLifecycleChanges(obj, old registry.Object) bool {
	if old == nil {
		return false
	}
	obj = obj.DeepCopyObject().(registry.Object)
	obj.SetOwnerReferences(old.GetOwnerReferences())
	obj.SetFinalizers(old.GetFinalizers())
	obj.SetManagedFields(old.GetManagedFields())
	return equality.Semantic.DeepEqual(obj, old)
}
