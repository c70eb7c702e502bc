package kinds

import (
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"mini/internal/kinds/podspec"
)

// Deployment describes apps/v1 Deployment.
func Deployment() *Kind {
	return &Kind{
		GVK:          appsv1.SchemeGroupVersion.WithKind("Deployment"),
		Resource:     "deployments",
		Singular:     "deployment",
		ShortNames:   []string{"deploy"},
		Categories:   []string{"all"},
		Namespaced:   true,
		New:          func() Object { return &appsv1.Deployment{} },
		Resident:     true,
		ValidateName: apivalidation.NameIsDNSSubdomain,
		Default:      changing(defaultDeployment),
		Prepare:      preparing(prepareDeployment),
		SpecChanged:  comparing(deploymentChanged),
		Parts: map[string]Part{"status": {
			Prepare: preparing(prepareDeploymentStatus),
		}},
		Scale: &Scale{
			Get: func(obj Object) (autoscalingv1.ScaleSpec, autoscalingv1.ScaleStatus) {
				d := as[*appsv1.Deployment](obj)
				return scaleOf(d.Spec.Replicas, d.Status.Replicas, d.Spec.Selector)
			},
			Set: func(obj Object, replicas int32) { as[*appsv1.Deployment](obj).Spec.Replicas = &replicas },
		},
	}
}

func defaultDeployment(d *appsv1.Deployment) {
	spec := &d.Spec
	spec.Replicas = ptr.To(ptr.Deref(spec.Replicas, 1))
	spec.RevisionHistoryLimit = ptr.To(ptr.Deref(spec.RevisionHistoryLimit, 10))
	spec.ProgressDeadlineSeconds = ptr.To(ptr.Deref(spec.ProgressDeadlineSeconds, 600))
	if spec.Strategy.Type == "" {
		spec.Strategy.Type = appsv1.RollingUpdateDeploymentStrategyType
	}
	if spec.Strategy.Type == appsv1.RollingUpdateDeploymentStrategyType {
		rolling := ptr.Deref(spec.Strategy.RollingUpdate, appsv1.RollingUpdateDeployment{})
		rolling.MaxUnavailable = intstr.ValueOrDefault(rolling.MaxUnavailable, intstr.FromString("25%"))
		rolling.MaxSurge = intstr.ValueOrDefault(rolling.MaxSurge, intstr.FromString("25%"))
		spec.Strategy.RollingUpdate = &rolling
	}
	podspec.Default(&spec.Template.Spec)
}

func prepareDeployment(d, old *appsv1.Deployment) {
	d.Status = appsv1.DeploymentStatus{}
	if old != nil {
		old.Status.DeepCopyInto(&d.Status)
	}
}

// prepareDeploymentStatus lets annotations through, so that the controller can record the
// revision without starting a generation.
func prepareDeploymentStatus(d, old *appsv1.Deployment) {
	d.Spec = *old.Spec.DeepCopy()
	d.Labels = maps.Clone(old.Labels)
}

// deploymentChanged counts annotations because they are copied to the ReplicaSets.
func deploymentChanged(d, old *appsv1.Deployment) bool {
	return !maps.Equal(d.Annotations, old.Annotations) || !equality.Semantic.DeepEqual(&d.Spec, &old.Spec)
}
