package workload

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// outOfOrder says why a pod of an ordered StatefulSet has to wait for other replicas, or returns "" if it does not.
// Replicas that are recorded as having to go at once do not wait.
func (v *View) outOfOrder(pod *corev1.Pod, motive Motive, goesToo func(*corev1.Pod) bool) string {
	id := v.Of(pod)
	if v.recordedAtOnce(id, motive) != 0 {
		return ""
	}
	if earlier := v.unreadyBefore(pod, goesToo); earlier != nil {
		return fmt.Sprintf("%s would not replace pod %s until pod %s is Ready", id, pod.Name, earlier.Name)
	}
	if v.awaitsPinnedReplica(pod) {
		return fmt.Sprintf("%s replaces its pods in order, and its spread might not let pod %s come back before the others have", id, pod.Name)
	}
	return ""
}

// unreadyBefore returns a pod that keeps an ordered StatefulSet from creating this one's successor, or nil.
func (v *View) unreadyBefore(pod *corev1.Pod, ignored func(*corev1.Pod) bool) (first *corev1.Pod) {
	id := ControllerID(pod)
	if c := v.controller(id); c == nil || !c.Ordered {
		return nil
	}
	for _, other := range v.replicas(id).pods {
		if Ordinal(other) < Ordinal(cmp.Or(first, pod)) && !v.serves(other) && !ignored(other) {
			first = other
		}
	}
	return first
}

// awaitsPinnedReplica reports whether the pod is of an ordered StatefulSet with volumes and a required spread, one of whose
// other replicas is yet to get a node. If the pod went too, the spread could make its successor wait for that replica,
// which the set does not create until the successor is Ready. Neither would ever run.
func (v *View) awaitsPinnedReplica(pod *corev1.Pod) bool {
	id := ControllerID(pod)
	if c := v.controller(id); c == nil || !c.Ordered || !v.Source.MayBePinnedAgainstSpread(pod) {
		return false
	}
	r := v.replicas(id)
	isAboutToBeCreated := r.missing() > 0 && len(r.unreadySince) == 0
	return r.terminating > 0 || isAboutToBeCreated || slices.ContainsFunc(r.pods, func(other *corev1.Pod) bool { return other.Spec.NodeName == "" })
}
