package slot

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Two taints keep other schedulers off a node. This scheduler treats every pod as tolerating both.
var (
	// TaintReserved is on a new node until its slots are filled, for a bounded time. It is also on a node while one of our
	// pods preempts there, or while it holds room for a gang that waits.
	TaintReserved = corev1.Taint{Key: "karpenter-scheduler/reserved", Effect: corev1.TaintEffectNoSchedule}
	// TaintExclusive is what a user puts in a NodePool that no other scheduler may use.
	TaintExclusive = corev1.Taint{Key: "karpenter-scheduler/exclusive", Effect: corev1.TaintEffectNoSchedule}
)

// IsReserved reports whether the taint is TaintReserved.
func IsReserved(taint corev1.Taint) bool { return taint.MatchTaint(&TaintReserved) }

// ToleratingOurTaints returns a shallow copy of the pod that tolerates both taints. It is only for running
// filters on: tolerations are part of a group's key, so the copy is not in the pod's group.
func ToleratingOurTaints(pod *corev1.Pod) *corev1.Pod {
	return tolerating(pod, tolerationOf(TaintReserved), tolerationOf(TaintExclusive))
}

// ToleratingReservation is ToleratingOurTaints for TaintReserved alone.
func ToleratingReservation(pod *corev1.Pod) *corev1.Pod {
	return tolerating(pod, tolerationOf(TaintReserved))
}

func tolerating(pod *corev1.Pod, more ...corev1.Toleration) *corev1.Pod {
	tolerant := *pod
	tolerant.Spec.Tolerations = append(slices.Clip(pod.Spec.Tolerations), more...)
	return &tolerant
}

func tolerationOf(taint corev1.Taint) corev1.Toleration {
	return corev1.Toleration{Key: taint.Key, Operator: corev1.TolerationOpExists, Effect: taint.Effect}
}
