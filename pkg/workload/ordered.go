package workload

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// outOfOrder says why a pod of a StatefulSet has to wait for other replicas, or returns "" if it does not.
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
		return fmt.Sprintf("%s has a replica without a node, and its spread might not let pod %s come back before that one has", id, pod.Name)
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
		if ordinal(other) < ordinal(cmp.Or(first, pod)) && !v.serves(other) && !ignored(other) {
			first = other
		}
	}
	return first
}

// awaitsPinnedReplica reports whether the pod is of a StatefulSet with volumes and a required spread, one of whose other
// replicas is yet to get a node. If that one is pending, it could take the pod's place in the spread for good. In an ordered set,
// the spread could also make the pod's successor wait for a replica that is not created until the successor is Ready.
func (v *View) awaitsPinnedReplica(pod *corev1.Pod) bool {
	id := ControllerID(pod)
	c := v.controller(id)
	if c == nil || !Stateful(pod) || !v.Source.MayBePinnedAgainstSpread(pod) {
		return false
	}
	r := v.replicas(id)
	isAboutToBeCreated := r.missing() > 0 && len(r.unreadySince) == 0
	return c.Ordered && (r.terminating > 0 || isAboutToBeCreated) ||
		slices.ContainsFunc(r.pods, func(other *corev1.Pod) bool { return other.Spec.NodeName == "" })
}
