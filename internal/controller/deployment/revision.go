package deployment

import (
	"fmt"
	"hash/fnv"
	"maps"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
)

const (
	hashLabel = appsv1.DefaultDeploymentUniqueLabelKey

	revisionAnnotation = "deployment.kubernetes.io/revision"
	// historyAnnotation lists the revisions that a ReplicaSet had before it was rolled back to.
	historyAnnotation = "deployment.kubernetes.io/revision-history"
	// desiredAnnotation and maxAnnotation hold replicas and replicas+maxSurge as they were when
	// the ReplicaSet was last sized.
	desiredAnnotation = "deployment.kubernetes.io/desired-replicas"
	maxAnnotation     = "deployment.kubernetes.io/max-replicas"

	maxHistoryLength = 2000
)

// number reads an annotation. One that is missing or damaged gives 0 and false.
func number(rs *appsv1.ReplicaSet, annotation string) (int64, bool) {
	n, err := strconv.ParseUint(rs.Annotations[annotation], 10, 62)
	if err != nil {
		return 0, false
	}
	return int64(n), true
}

func revisionOf(rs *appsv1.ReplicaSet) int64 {
	revision, _ := number(rs, revisionAnnotation)
	return revision
}

// sameTemplate, and not the hash, says which ReplicaSet is current. So a release whose encoding
// gives other hashes restarts no pods.
func sameTemplate(a, b corev1.PodTemplateSpec) bool {
	a.Labels, b.Labels = maps.Clone(a.Labels), maps.Clone(b.Labels)
	delete(a.Labels, hashLabel)
	delete(b.Labels, hashLabel)
	return equality.Semantic.DeepEqual(&a, &b)
}

func templateHash(d *appsv1.Deployment) string {
	// The encoding sorts maps, and cannot fail for what came out of the store.
	encoded, _ := d.Spec.Template.Marshal()
	hash := fnv.New32a()
	hash.Write(fmt.Append(encoded, ptr.Deref(d.Status.CollisionCount, 0)))
	return rand.SafeEncodeString(strconv.FormatUint(uint64(hash.Sum32()), 10))
}

// newReplicaSet gives an empty ReplicaSet for a Deployment's template.
func newReplicaSet(d *appsv1.Deployment) *appsv1.ReplicaSet {
	hash := templateHash(d)
	template, selector := d.Spec.Template.DeepCopy(), d.Spec.Selector.DeepCopy()
	template.Labels = labels.Merge(template.Labels, labels.Set{hashLabel: hash})
	selector.MatchLabels = labels.Merge(selector.MatchLabels, labels.Set{hashLabel: hash})
	prefix := d.Name[:min(len(d.Name), validation.DNS1123SubdomainMaxLength-len(hash)-1)]
	return &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: d.Namespace, Name: strings.TrimSuffix(prefix, ".") + "-" + hash, Labels: template.Labels},
		Spec:       appsv1.ReplicaSetSpec{Replicas: new(int32(0)), MinReadySeconds: d.Spec.MinReadySeconds, Selector: selector, Template: *template},
	}
}

// markCurrent gives rs the Deployment's annotations, which is how change-cause reaches the
// history, and a revision of at least next.
func markCurrent(rs *appsv1.ReplicaSet, d *appsv1.Deployment, next int64) {
	for name, value := range d.Annotations {
		switch name {
		case corev1.LastAppliedConfigAnnotation, appsv1.DeprecatedRollbackTo, revisionAnnotation, historyAnnotation, desiredAnnotation, maxAnnotation:
		default:
			metav1.SetMetaDataAnnotation(&rs.ObjectMeta, name, value)
		}
	}
	previous := revisionOf(rs)
	if previous >= next {
		return
	}
	setNumber(rs, revisionAnnotation, next)
	if previous == 0 {
		return
	}
	history := strings.TrimPrefix(rs.Annotations[historyAnnotation]+","+strconv.FormatInt(previous, 10), ",")
	for len(history) > maxHistoryLength {
		_, history, _ = strings.Cut(history, ",")
	}
	rs.Annotations[historyAnnotation] = history
}

func setNumber(rs *appsv1.ReplicaSet, annotation string, n int64) {
	metav1.SetMetaDataAnnotation(&rs.ObjectMeta, annotation, strconv.FormatInt(n, 10))
}
