package room

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// WaitingSince reports whether the pod has been refused for now, by its scheduler or, for an in-place resize,
// by its kubelet, and since when. A pod that is preempting others makes its own room, and does not wait.
func WaitingSince(pod *corev1.Pod) (since time.Time, waits bool) {
	if pod.DeletionTimestamp != nil || workload.Finished(pod) {
		return time.Time{}, false
	}
	for _, c := range pod.Status.Conditions {
		unschedulable := c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse && c.Reason == corev1.PodReasonUnschedulable
		deferred := c.Type == corev1.PodResizePending && c.Status == corev1.ConditionTrue && c.Reason == corev1.PodReasonDeferred
		if resizing(pod) && deferred || !resizing(pod) && unschedulable && pod.Status.NominatedNodeName == "" {
			return c.LastTransitionTime.Time, true
		}
	}
	return time.Time{}, false
}

// resizing tells the two kinds of waiting pod apart: one that has a node can only wait to be resized.
func resizing(waiting *corev1.Pod) bool { return waiting.Spec.NodeName != "" }

// OwnNode returns the node that a pod is bound to, or that a DaemonSet has made it for. Otherwise it returns "".
func OwnNode(pod *corev1.Pod) string {
	if pod.Spec.NodeName != "" || !workload.Daemon(pod) {
		return pod.Spec.NodeName
	}
	for _, term := range requiredNodeTerms(pod) {
		for _, field := range term.MatchFields {
			if field.Key == metav1.ObjectNameField && field.Operator == corev1.NodeSelectorOpIn && len(field.Values) == 1 {
				return field.Values[0]
			}
		}
	}
	return ""
}

func requiredNodeTerms(pod *corev1.Pod) []corev1.NodeSelectorTerm {
	if a := pod.Spec.Affinity; a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		return a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	}
	return nil
}

// hostAffinities select the pods that this one must share a node with.
func hostAffinities(pod *corev1.Pod) (selectors []cluster.PodSelector) {
	near, _ := cluster.RequiredAffinity(pod)
	for i := range near {
		if near[i].TopologyKey == corev1.LabelHostname {
			selectors = append(selectors, cluster.AffinitySelector(pod, &near[i]))
		}
	}
	return selectors
}

// mayNameNodes reports whether the pod, or a local volume of it, could allow only some nodes by their names.
func mayNameNodes(pod *corev1.Pod) bool {
	return pod.Spec.NodeSelector[corev1.LabelHostname] != "" || len(requiredNodeTerms(pod)) > 0 ||
		slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil })
}

func priority(pod *corev1.Pod) int32 { return corehelpers.PodPriority(pod) }

// movable reports whether a pod of the snapshot runs on its node, and would need room elsewhere if it were evicted.
func movable(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" && workload.Movable(pod) }

func has(pods []*corev1.Pod, pod *corev1.Pod) bool {
	return slices.ContainsFunc(pods, func(other *corev1.Pod) bool { return other.UID == pod.UID })
}

// filter returns a new slice of the pods that pass the test.
func filter(pods []*corev1.Pod, test func(*corev1.Pod) bool) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return !test(pod) })
}
