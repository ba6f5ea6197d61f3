package provisioner

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
)

// Movable reports whether a pod needs room elsewhere when its node goes. A terminating pod of a
// StatefulSet does, because its successor is created only once it is gone. A pod that is surging does
// not, because its successor exists and asks for itself.
func Movable(pod *corev1.Pod) bool {
	return !Finished(pod) && !Daemon(pod) && !Static(pod) && !surge.Released(pod) && (pod.DeletionTimestamp == nil || ownedBy(pod, "StatefulSet"))
}

// Evictable reports whether a drain removes the pod. One that tolerates the disrupted taint could
// come straight back, so it stays to the end.
func Evictable(pod *corev1.Pod) bool {
	return !Finished(pod) && !Static(pod) && !cluster.ToleratesDisruption(pod)
}

// Finished reports whether all of a pod's containers have ended for good.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// Daemon reports whether a pod belongs to a DaemonSet.
func Daemon(pod *corev1.Pod) bool { return ownedBy(pod, "DaemonSet") }

// Replica reports whether a pod belongs to a ReplicaSet or a StatefulSet.
func Replica(pod *corev1.Pod) bool { return ownedBy(pod, "ReplicaSet") || ownedBy(pod, "StatefulSet") }

// Static reports whether a pod is the kubelet's own, which the API server only mirrors.
func Static(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return mirror || ownedBy(pod, "Node")
}

func ownedBy(pod *corev1.Pod, kind string) bool {
	return slices.ContainsFunc(pod.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.Kind == kind })
}

// Protection is what a pod's do-not-disrupt annotation amounts to at one moment.
type Protection struct {
	Active bool
	// Until is when a protection given as a duration ends or ended. It is zero until the pod starts.
	Until time.Time
	// Invalid says why the annotation cannot be read. It then protects nothing.
	Invalid error
}

// ProtectionOf reads a pod's do-not-disrupt annotation. A pod that is ending has no protection.
func ProtectionOf(pod *corev1.Pod, now time.Time) Protection {
	value, annotated := pod.Annotations[karpv1.AnnotationDoNotDisrupt]
	if !annotated || value == "false" || Finished(pod) || pod.DeletionTimestamp != nil {
		return Protection{}
	}
	if value == "true" {
		return Protection{Active: true}
	}
	length, err := time.ParseDuration(value)
	if err != nil || length <= 0 {
		return Protection{Invalid: fmt.Errorf("%s: %.64q is neither \"true\" nor a positive duration such as 30m", karpv1.AnnotationDoNotDisrupt, value)}
	}
	if pod.Status.StartTime == nil {
		return Protection{Active: true}
	}
	until := pod.Status.StartTime.Add(length)
	return Protection{Active: now.Before(until), Until: until}
}

// Protected reports whether do-not-disrupt protects a pod just now. It tells the pod's owner, in
// an event, what has become of an annotation other than "true".
func (e *Env) Protected(pod *corev1.Pod, now time.Time) bool {
	protection := ProtectionOf(pod, now)
	until := protection.Until.UTC().Format(time.RFC3339)
	switch {
	case protection.Invalid != nil:
		e.Events.Remind(pod, corev1.EventTypeWarning, "InvalidDoNotDisruptAnnotation", "The pod is not protected: %v", protection.Invalid)
	case protection.Until.IsZero():
	case protection.Active:
		e.Events.Remind(pod, corev1.EventTypeNormal, "DoNotDisruptUntil", "The pod is protected from disruption until %s", until)
	default:
		e.Events.Remind(pod, corev1.EventTypeNormal, "DoNotDisruptGracePeriodElapsed", "The pod's protection from disruption ended at %s", until)
	}
	return protection.Active
}
