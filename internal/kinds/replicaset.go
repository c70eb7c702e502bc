package kinds

import (
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/utils/ptr"

	"mini/internal/kinds/check"
	"mini/internal/kinds/podspec"
)

// ReplicaSet describes apps/v1 ReplicaSet.
func ReplicaSet() *Kind {
	return &Kind{
		GVK:                 appsv1.SchemeGroupVersion.WithKind("ReplicaSet"),
		Resource:            "replicasets",
		Singular:            "replicaset",
		ShortNames:          []string{"rs"},
		Categories:          []string{"all"},
		Namespaced:          true,
		New:                 func() Object { return &appsv1.ReplicaSet{} },
		Resident:            true,
		QualifiedFinalizers: true,
		ValidateName:        apivalidation.NameIsDNSSubdomain,
		Default:             changing(defaultReplicaSet),
		Prepare:             preparing(prepareReplicaSet),
		Validate:            validating(validateReplicaSet),
		Warnings:            reading(func(rs *appsv1.ReplicaSet) []string { return templateWarnings(&rs.Spec.Template) }),
		SpecChanged:         comparing(func(rs, old *appsv1.ReplicaSet) bool { return !equality.Semantic.DeepEqual(&rs.Spec, &old.Spec) }),
		Parts: map[string]Part{"status": {
			Prepare:  preparing(func(rs, old *appsv1.ReplicaSet) { rs.Spec = *old.Spec.DeepCopy() }),
			Validate: validating(validateReplicaSetStatus),
		}},
		Scale: &Scale{
			Get: func(obj Object) (autoscalingv1.ScaleSpec, autoscalingv1.ScaleStatus) {
				rs := as[*appsv1.ReplicaSet](obj)
				return scaleOf(rs.Spec.Replicas, rs.Status.Replicas, rs.Spec.Selector)
			},
			Set: func(obj Object, replicas int32) { as[*appsv1.ReplicaSet](obj).Spec.Replicas = &replicas },
		},
		Fields: map[string]func(Object) string{
			"status.replicas": reading(func(rs *appsv1.ReplicaSet) string { return strconv.Itoa(int(rs.Status.Replicas)) }),
		},
		Columns: workloadColumns(
			countColumn("Desired", "Pods wanted."),
			countColumn("Current", "Pods that exist."),
			countColumn("Ready", "Pods that are ready."),
		),
		Row: showing(func(rs *appsv1.ReplicaSet, now time.Time) []any {
			return workloadRow(rs, now, &rs.Spec.Template, rs.Spec.Selector,
				int64(ptr.Deref(rs.Spec.Replicas, 0)), int64(rs.Status.Replicas), int64(rs.Status.ReadyReplicas))
		}),
	}
}

func defaultReplicaSet(rs *appsv1.ReplicaSet) {
	rs.Spec.Replicas = ptr.To(ptr.Deref(rs.Spec.Replicas, 1))
	podspec.Default(&rs.Spec.Template.Spec)
}

func prepareReplicaSet(rs, old *appsv1.ReplicaSet) {
	rs.Status = appsv1.ReplicaSetStatus{}
	if old != nil {
		old.Status.DeepCopyInto(&rs.Status)
	}
}

func validateReplicaSet(f *check.Faults, rs, old *appsv1.ReplicaSet) {
	var before *replicated
	if old != nil {
		before = &replicated{selector: old.Spec.Selector, template: &old.Spec.Template}
	}
	replicated{rs.Spec.Replicas, rs.Spec.MinReadySeconds, rs.Spec.Selector, &rs.Spec.Template}.validate(f, "ReplicaSet", before)
}

func validateReplicaSetStatus(f *check.Faults, rs, _ *appsv1.ReplicaSet) {
	status := &rs.Status
	replicaCounts{status.ObservedGeneration, status.Replicas, status.ReadyReplicas, status.AvailableReplicas, status.TerminatingReplicas}.validate(f)
	validateShare(f, "fullyLabeledReplicas", status.FullyLabeledReplicas, status.Replicas)
}
