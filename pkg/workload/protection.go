package workload

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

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

// AnnotationSafeToEvict is the Cluster Autoscaler's annotation. With "true" a pod may be moved although
// its work is lost, and with "false" it is never moved to save money or to make room.
const AnnotationSafeToEvict = "cluster-autoscaler.kubernetes.io/safe-to-evict"

// Protection returns a *BlockedError if the pod's annotations, or the work that its eviction would
// destroy, keep it on its node.
func (v *View) Protection(pod *corev1.Pod, motive Motive) error {
	keptBy := func(cause Cause, why string) *BlockedError {
		return blocked(pod, cause, true, fmt.Sprintf("pod %s %s", nameOf(pod), why))
	}
	if protection := ProtectionOf(pod, v.Now); protection.Active {
		err := keptBy(CauseDoNotDisrupt, "has the annotation "+karpv1.AnnotationDoNotDisrupt)
		err.Until = protection.Until
		return err
	}
	if motive == Forced || !Movable(pod) || pod.DeletionTimestamp != nil {
		return nil
	}
	id, safeToEvict := ControllerID(pod), pod.Annotations[AnnotationSafeToEvict]
	controller, gang := v.controller(id), cluster.GangOf(pod)
	switch {
	case v.namesNode(pod):
		return keptBy(CauseNodeName, fmt.Sprintf("cannot run elsewhere: the template of %s sets nodeName", id))
	case safeToEvict == "false" && motive.Optional():
		return keptBy(CauseNotSafeToEvict, fmt.Sprintf("has the annotation %s: \"false\"", AnnotationSafeToEvict))
	case !gang.IsZero() && (motive.Optional() || safeToEvict != "true" || gang.Kind == cluster.GangOfKubernetes):
		// Kubernetes' own PodGroup may ask to be disrupted only as a whole, which the Eviction API does not check.
		return keptBy(CauseGang, fmt.Sprintf("is a member of %s, whose other pods depend on it", gang))
	case safeToEvict == "true" || controller != nil && controller.IgnoresDisruption:
		return nil
	case id == "":
		return keptBy(CauseNoController, "has no controller that would replace it")
	case id.kind() == KindJob || pod.Spec.RestartPolicy == corev1.RestartPolicyNever || pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure:
		return keptBy(CauseRunsToCompletion, "runs to completion, and would lose its work")
	case motive.Optional() && !id.ofKnownKind() && len(covering(pod, v.Source.PDBs(pod))) == 0:
		// Nothing shows that such a pod is a replica: evicting the head of a RayCluster, for one, ends its job.
		return keptBy(CauseUnknownController, fmt.Sprintf("belongs to a %s, which may not survive its eviction; to allow that, cover the pod with a PodDisruptionBudget or annotate it %s: \"true\"",
			id.kind(), AnnotationSafeToEvict))
	}
	return nil
}

// longTermination is how much of its grace period a terminating pod must have left to count as slow to end. It is
// well above the usual grace periods, so that consolidation follows a scale-down without delay.
const longTermination = 5 * time.Minute

// SlowToEnd reports whether the pod is terminating, and a drain might have to wait long for it.
func SlowToEnd(pod *corev1.Pod, now time.Time) bool {
	return pod.DeletionTimestamp != nil && pod.DeletionTimestamp.Sub(now) > longTermination && Evictable(pod) && !PerNode(pod)
}

// CheckTerminating returns a *BlockedError if the motive is Saving and one of a node's pods is slow to end. The node
// is paid for until that pod has gone, so an earlier drain saves nothing, and spends the pool's budget meanwhile.
func CheckTerminating(pods []*corev1.Pod, motive Motive, now time.Time) error {
	var last *corev1.Pod
	for _, pod := range pods {
		if motive == Saving && SlowToEnd(pod, now) && (last == nil || last.DeletionTimestamp.Before(pod.DeletionTimestamp)) {
			last = pod
		}
	}
	if last == nil {
		return nil
	}
	// It is not lasting, since many pods use only a little of their grace period.
	err := blocked(last, CauseTerminating, false, fmt.Sprintf("pod %s is terminating, and has more than %.0f minutes of its grace period left", nameOf(last), longTermination.Minutes()))
	err.Until = last.DeletionTimestamp.Add(-longTermination)
	return err
}

// namesNode reports whether the pod's successor would be created already bound to a node.
func (v *View) namesNode(pod *corev1.Pod) bool {
	controller := v.controller(ControllerID(pod))
	return controller != nil && controller.Template.Spec.NodeName != ""
}
