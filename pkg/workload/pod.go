package workload

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
)

// Movable reports whether a pod needs room elsewhere when its node goes. A terminating pod of a
// StatefulSet does, because its successor is created only once it is gone. A pod that is surging does
// not, because its successor exists and asks for itself.
func Movable(pod *corev1.Pod) bool {
	return !Finished(pod) && !PerNode(pod) && !Static(pod) && !surge.Released(pod) && (pod.DeletionTimestamp == nil || Stateful(pod))
}

// Evictable reports whether a drain removes the pod. A per-node pod that tolerates the disrupted
// taint would come straight back, so it stays to the end.
func Evictable(pod *corev1.Pod) bool {
	return !Finished(pod) && !Static(pod) && (!PerNode(pod) || !cluster.ToleratesDisruption(pod))
}

// Serves reports whether the pod is Ready and is not terminating.
func Serves(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil && cluster.PodReady(pod) }

// Stateful reports whether a pod belongs to a StatefulSet.
func Stateful(pod *corev1.Pod) bool { return ownedBy(pod, KindStatefulSet) }

// GracePeriod is how long the pod is given to end.
func GracePeriod(pod *corev1.Pod) time.Duration {
	const maxSeconds = 100 * 365 * 24 * 60 * 60 // This keeps the product below from overflowing.
	return time.Duration(min(ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds), maxSeconds)) * time.Second
}

// Ending reports whether the pod is terminating and is still waited for. A minute past its deletion
// time, its kubelet is taken to be dead.
func Ending(pod *corev1.Pod, now time.Time) bool {
	return pod.DeletionTimestamp != nil && now.Sub(pod.DeletionTimestamp.Time) <= time.Minute
}

// Finished reports whether all of a pod's containers have ended for good.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// Daemon reports whether a pod belongs to a DaemonSet.
func Daemon(pod *corev1.Pod) bool { return ownedBy(pod, "DaemonSet") }

// AnnotationDaemonSetPod is the Cluster Autoscaler's annotation for a pod that exists only for its node, and is not a DaemonSet's.
const AnnotationDaemonSetPod = "cluster-autoscaler.kubernetes.io/daemonset-pod"

// PerNode reports whether a pod serves its node or the other pods on it, and so needs no successor elsewhere. Those are the
// DaemonSets' pods, and those that say so, such as the pods with which the S3 driver mounts a bucket. The annotation
// does not count on a pod of a Deployment or the like, whose controller would ask for another as soon as the node went.
func PerNode(pod *corev1.Pod) bool {
	return Daemon(pod) || pod.Annotations[AnnotationDaemonSetPod] == "true" && !ControllerID(pod).ofKnownKind()
}

// Replica reports whether a pod belongs to a ReplicaSet or a StatefulSet.
func Replica(pod *corev1.Pod) bool { return ownedBy(pod, KindReplicaSet) || Stateful(pod) }

// Static reports whether a pod is the kubelet's own, which the API server only mirrors.
func Static(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return mirror || ownedBy(pod, "Node")
}

func ownedBy(pod *corev1.Pod, kind string) bool {
	return slices.ContainsFunc(pod.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.Kind == kind })
}

// Preempted reports whether the pod is terminating because a scheduler has preempted it.
func Preempted(pod *corev1.Pod) bool {
	_, preempted := PreemptedBy(pod)
	return preempted
}

// PreemptedBy is Preempted, and also returns the scheduler's name, with which kube-scheduler begins its message to a victim.
func PreemptedBy(pod *corev1.Pod) (schedulerName string, preempted bool) {
	if pod.DeletionTimestamp == nil {
		return "", false
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.DisruptionTarget && c.Reason == corev1.PodReasonPreemptionByScheduler {
			schedulerName, _, _ = strings.Cut(c.Message, ":")
			return schedulerName, true
		}
	}
	return "", false
}
