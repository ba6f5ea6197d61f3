package surge

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// Annotation asks for surges, on a Deployment or its pod template.
	Annotation = "karpenter-scheduler/surge"
	// AnnotationReleased holds a released pod's Record as JSON.
	AnnotationReleased = "karpenter-scheduler/released.v1"

	labelHash = appsv1.DefaultDeploymentUniqueLabelKey
)

// Record is what is needed to finish a release. Whoever may write the pod can forge it.
type Record struct {
	// Hash is the value of the label that was removed. It is only for information: PutBack takes the value from the ReplicaSet.
	Hash string `json:"hash"`
	// Serving is how many of the ReplicaSet's pods were Ready, which no eviction may lessen.
	Serving  int       `json:"serving"`
	Since    time.Time `json:"since"`
	Deadline time.Time `json:"deadline"`
}

// Released reports whether a pod has been taken out of its ReplicaSet. The annotation alone does not
// say so, since it may have come from a template.
func Released(pod *corev1.Pod) bool {
	if _, recorded := pod.Annotations[AnnotationReleased]; !recorded {
		return false
	}
	_, selected := pod.Labels[labelHash]
	return !selected && metav1.GetControllerOfNoCopy(pod) == nil && slices.ContainsFunc(pod.OwnerReferences, isReplicaSet)
}

func isReplicaSet(owner metav1.OwnerReference) bool { return owner.Kind == "ReplicaSet" }

// RecordOf reads a released pod's record. One that is damaged is past its deadline, and none lasts longer than MaxWait.
func RecordOf(pod *corev1.Pod) (record Record, intact bool) {
	if json.Unmarshal([]byte(pod.Annotations[AnnotationReleased]), &record) != nil || record.Serving <= 0 {
		return Record{}, false
	}
	if last := record.Since.Add(MaxWait); record.Deadline.After(last) {
		record.Deadline = last
	}
	return record, true
}

// Owner returns the pod's reference to its ReplicaSet, whether or not it is released, or nil.
func Owner(pod *corev1.Pod) *metav1.OwnerReference {
	released := Released(pod)
	i := slices.IndexFunc(pod.OwnerReferences, func(owner metav1.OwnerReference) bool {
		return isReplicaSet(owner) && (released || owner.Controller != nil && *owner.Controller)
	})
	if i < 0 {
		return nil
	}
	return &pod.OwnerReferences[i]
}

// Release returns a copy of a pod that Check has passed, out of its ReplicaSet. The ReplicaSet stays
// an owner, though not the controller, so that the pod is collected with it whatever becomes of us.
func Release(pod *corev1.Pod, serving int, since, deadline time.Time) (*corev1.Pod, error) {
	text, err := json.Marshal(Record{Hash: pod.Labels[labelHash], Serving: serving, Since: since.UTC(), Deadline: deadline.UTC()})
	if err != nil {
		return nil, err
	}
	pod = pod.DeepCopy()
	Owner(pod).Controller = new(false)
	delete(pod.Labels, labelHash)
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, AnnotationReleased, string(text))
	return pod, nil
}

// PutBack returns a copy of a released pod, back in the ReplicaSet that is its Owner. If that is nil, or
// is none that a pod could have been released from, the pod only loses its record.
func PutBack(pod *corev1.Pod, set *appsv1.ReplicaSet) *corev1.Pod {
	if set == nil || set.Spec.Selector == nil {
		return withHash(pod, "")
	}
	return withHash(pod, set.Spec.Selector.MatchLabels[labelHash])
}

// Restored predicts the result of PutBack for a caller that has no ReplicaSets, and returns a pod that is not
// released as it is. Its result is not for writing.
func Restored(pod *corev1.Pod) *corev1.Pod {
	if !Released(pod) {
		return pod
	}
	// A Deployment ends the name of each ReplicaSet with its hash.
	name := Owner(pod).Name
	return withHash(pod, name[strings.LastIndexByte(name, '-')+1:])
}

func withHash(pod *corev1.Pod, hash string) *corev1.Pod {
	pod = pod.DeepCopy()
	if hash != "" {
		Owner(pod).Controller = new(true)
		metav1.SetMetaDataLabel(&pod.ObjectMeta, labelHash, hash)
	}
	delete(pod.Annotations, AnnotationReleased)
	return pod
}
