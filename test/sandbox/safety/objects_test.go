package safety

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

var mondayNoon = time.Date(2026, time.March, 2, 12, 0, 0, 0, time.UTC)

func ago(length time.Duration) metav1.Time { return metav1.NewTime(mondayNoon.Add(-length)) }

// replica returns a ReplicaSet's pod that has been Ready for an hour.
func replica(name string, edits ...func(*corev1.Pod)) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), CreationTimestamp: ago(time.Hour)},
		Spec:       corev1.PodSpec{RestartPolicy: corev1.RestartPolicyAlways},
		Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
	}
	controlledBy("ReplicaSet")(pod)
	for _, edit := range edits {
		edit(pod)
	}
	return pod
}

func controlledBy(kind string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: kind, Controller: new(true)}}
	}
}

func annotated(key, value string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value) }
}

func terminating(pod *corev1.Pod) { pod.DeletionTimestamp = new(ago(0)) }

func unreadyFor(length time.Duration) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse, LastTransitionTime: ago(length)}}
	}
}

// claimOn returns a claim of the pool "pool" that was created and initialised two hours ago.
func claimOn(node string, edits ...func(*karpv1.NodeClaim)) *karpv1.NodeClaim {
	born := ago(2 * time.Hour)
	claim := &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{
		Name: node, CreationTimestamp: born, Labels: map[string]string{karpv1.LabelNodePool: "pool"}, Annotations: map[string]string{},
	}}
	claim.Status.NodeName = node
	condition.SetTrue(claim, karpv1.ConditionRegistered, born.Time)
	condition.SetTrue(claim, karpv1.ConditionInitialized, born.Time)
	for _, edit := range edits {
		edit(claim)
	}
	return claim
}

func chosenFor(reason karpv1.DisruptionReason) func(*karpv1.NodeClaim) {
	return func(claim *karpv1.NodeClaim) {
		condition.Set(claim, karpv1.ConditionDisruptionReason, metav1.ConditionTrue, string(reason), "", ago(time.Minute).Time)
	}
}

// drains makes a claim one that was deleted a minute ago, with this reason in its condition Drained.
func drains(reason string) func(*karpv1.NodeClaim) {
	return func(claim *karpv1.NodeClaim) {
		claim.DeletionTimestamp = new(ago(time.Minute))
		condition.Set(claim, karpv1.ConditionDrained, metav1.ConditionUnknown, reason, "", claim.DeletionTimestamp.Time)
	}
}
