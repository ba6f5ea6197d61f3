package workload

import (
	"cmp"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// SuccessorTimeout is how long room is held for a successor that is not created, and for a pod whose
// eviction waits for the successors of others. It outlasts the longest backoff of a Job.
const SuccessorTimeout = 15 * time.Minute

// AtSuccessorSize returns a bound pod with the requests that room must be planned for. That is the pod
// itself, unless its successor will ask for more: a pod that was shrunk in place comes back at the size that
// admission gives it, and a controller's template may have been edited. A pod that was enlarged keeps its size, since
// whatever resized it is likely to do the same to its successor.
//
// What admission gives shows in a newer replica, to which the Vertical Pod Autoscaler's webhook may have given less.
// Without one, a shrunk pod counts at its first size: it may have been resized by hand, or be larger only while it starts.
func (v *View) AtSuccessorSize(pod *corev1.Pod) *corev1.Pod {
	if pod.Spec.NodeName == "" {
		return pod
	}
	successor, created, id := pod, v.Source.BeforeResize(pod), ControllerID(pod)
	c := v.controller(id)
	// The pods of a controller of another kind need not be alike.
	if c != nil && (created != nil || edited(pod)) {
		created = cmp.Or(v.newerReplica(pod), created)
	}
	if created != nil {
		successor = atLeast(successor, created)
	}
	// The template lacks what admission does to a pod, so it counts only if the pod may not be like its successor.
	if c != nil && (c.mayHaveChanged(pod) || created == nil && edited(pod)) {
		successor = atLeast(successor, memoize(&v.templates, id, func() *corev1.Pod { return cluster.PodFrom(c.Template) }))
	}
	return successor
}

// newerReplica returns, as it was admitted, the newest pod of the same controller whose first size is known. It returns
// nil unless that is newer than the given pod, and of the same revision.
func (v *View) newerReplica(pod *corev1.Pod) *corev1.Pod {
	id := ControllerID(pod)
	newest := memoize(&v.newest, id, func() (newest *corev1.Pod) {
		for _, replica := range v.Source.Pods(id) {
			replica = cmp.Or(v.Source.BeforeResize(replica), replica)
			if !edited(replica) && (newest == nil || cmp.Or(replica.CreationTimestamp.Compare(newest.CreationTimestamp.Time), cmp.Compare(replica.Name, newest.Name)) > 0) {
				newest = replica
			}
		}
		return newest
	})
	const revision = appsv1.ControllerRevisionHashLabelKey
	if newest == nil || !pod.CreationTimestamp.Before(&newest.CreationTimestamp) || newest.Labels[revision] != pod.Labels[revision] {
		return nil
	}
	return newest
}

// Uncreated is how many pods the pod's workload is still to create. A Job waits before it replaces a pod, and a
// StatefulSet waits until the old pod is gone. It is zero while the API server refuses new pods.
func (v *View) Uncreated(pod *corev1.Pod) int { return v.uncreated(v.Of(pod)) }

// AllExist reports whether the pod's controller has a pod of each of the names, and none of those is terminating.
func (v *View) AllExist(pod *corev1.Pod, names sets.Set[string]) bool {
	var found int
	for _, replica := range v.replicas(v.Of(pod)).pods {
		if replica.DeletionTimestamp == nil && names.Has(replica.Name) {
			found++
		}
	}
	return found == len(names)
}

// AwaitsNode reports whether the successor of a pod that was evicted since the given time is yet to be created or bound.
func (v *View) AwaitsNode(evicted *corev1.Pod, since time.Time) bool {
	// Creation times are in whole seconds.
	since = since.Truncate(time.Second)
	return v.Uncreated(evicted) > 0 || slices.ContainsFunc(v.Source.Pods(ControllerID(evicted)), func(pod *corev1.Pod) bool {
		return pod.Spec.NodeName == "" && !pod.CreationTimestamp.Time.Before(since)
	})
}

// AllUncreated is Uncreated for all workloads that have a Record. It is for room whose pods are not known.
func (v *View) AllUncreated() (pods int) {
	for id := range v.Records {
		pods += v.uncreated(id)
	}
	return pods
}

func (v *View) uncreated(id ID) int {
	if r := v.replicas(id); r.createFailure == "" {
		return max(r.desired-r.live(), 0)
	}
	return 0
}

// mayHaveChanged reports whether the template may differ from the one that the pod was created from.
// A Deployment makes a new ReplicaSet for each template, and a Job's template cannot be edited.
func (c *Controller) mayHaveChanged(pod *corev1.Pod) bool {
	switch c.ID.kind() {
	case KindStatefulSet:
		return pod.Labels[appsv1.ControllerRevisionHashLabelKey] != c.updateRevision && Ordinal(pod) >= c.updateFrom
	case KindJob:
		return false
	default:
		return c.Parent == ""
	}
}

// edited reports whether the pod's spec has changed since its creation. A deletion also raises the generation.
func edited(pod *corev1.Pod) bool {
	return pod.Generation > 2 || pod.Generation == 2 && pod.DeletionTimestamp == nil
}

// atLeast returns the pod with each request raised to that of the other. It copies the pod only if one is.
func atLeast(pod, other *corev1.Pod) *corev1.Pod {
	raised := pod
	for name, requests := range requestsOf(other) {
		for resource, quantity := range *requests {
			if own := requestsOf(raised)[name]; own != nil && quantity.Cmp((*own)[resource]) > 0 {
				if raised == pod {
					raised = pod.DeepCopy()
				}
				own = requestsOf(raised)[name]
				if *own == nil {
					*own = corev1.ResourceList{}
				}
				(*own)[resource] = quantity
			}
		}
	}
	return raised
}

// requestsOf returns the requests of each container by its name, and those of the whole pod under "".
func requestsOf(pod *corev1.Pod) map[string]*corev1.ResourceList {
	all := map[string]*corev1.ResourceList{}
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			all[containers[i].Name] = &containers[i].Resources.Requests
		}
	}
	if pod.Spec.Resources != nil {
		all[""] = &pod.Spec.Resources.Requests
	}
	return all
}

// Resized reports whether two versions of a pod differ in their requests.
func Resized(old, pod *corev1.Pod) bool {
	return old.Generation != pod.Generation && (atLeast(old, pod) != old || atLeast(pod, old) != pod)
}
