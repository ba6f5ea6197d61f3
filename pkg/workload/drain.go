package workload

import (
	"errors"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// Motive is why a node is drained, which decides how much care its pods get.
type Motive int

const (
	// Forced is a drain that a user or the cloud began, or that of a node that is past its expireAfter.
	Forced Motive = iota
	// Renewal is drift, expiry and repair: we choose when, but the node has to go in the end.
	Renewal
	// Saving is emptiness, consolidation and spot shares: the node need not go at all.
	Saving
	// MakingRoom is for a pod that does not fit. As with Saving, no pod has to go, so nothing that protects one
	// gives way. As with Renewal, replicas that were already unavailable do not count: they may be the ones that wait.
	MakingRoom
)

// ReasonUndersized is the reason for moving pods off a node, or replacing it, to make room for another pod.
// No budget can name it. Those for Drifted apply, since that too is a node which no longer suits its purpose.
const ReasonUndersized karpv1.DisruptionReason = "Undersized"

// Optional reports whether the pods may as well stay where they are.
func (m Motive) Optional() bool { return m == Saving || m == MakingRoom }

// MotiveOf returns the motive of a disruption by choice.
func MotiveOf(reason karpv1.DisruptionReason) Motive {
	switch reason {
	case karpv1.DisruptionReasonEmpty, karpv1.DisruptionReasonUnderutilized:
		return Saving
	case ReasonUndersized:
		return MakingRoom
	default:
		return Renewal
	}
}

const (
	// ForcedBrakeTimeout is how long a forced drain waits for the brake.
	ForcedBrakeTimeout = 5 * time.Minute
	// When the cloud takes the instance, the brake ends reclaimMargin, and the pod's grace period, before that.
	reclaimMargin = 30 * time.Second
	// roomLeadTime is how long a successor's node is bought ahead of the time when a blocked pod has to go, or may go.
	roomLeadTime = 5 * time.Minute
	// firstRetryPause is the least time for which a successor that has come back to a draining node is left there.
	firstRetryPause = 15 * time.Minute
)

// Drain describes the emptying of one node.
type Drain struct {
	Motive Motive
	// Began is when the node's removal began.
	Began time.Time
	// ForcedAt is when the motive became Forced.
	ForcedAt time.Time
	// Deadline, if set, is when the instance is terminated whatever protects its pods.
	Deadline time.Time
	// ReclaimedAt, if set, is when the cloud takes the instance away.
	ReclaimedAt time.Time
}

// brakeEnds is when a forced drain stops waiting for the brake.
func (d Drain) brakeEnds(pod *corev1.Pod) time.Time {
	ends := d.ForcedAt.Add(ForcedBrakeTimeout)
	if last, reclaimed := d.LatestEviction(pod); reclaimed && last.Before(ends) {
		return last
	}
	return ends
}

// LatestEviction is when a pod has to be evicted in order to end before the cloud takes the instance, if the cloud is doing so.
func (d Drain) LatestEviction(pod *corev1.Pod) (at time.Time, reclaimed bool) {
	return d.ReclaimedAt.Add(-reclaimMargin - GracePeriod(pod)), !d.ReclaimedAt.IsZero()
}

// CameBack reports whether the pod is a successor that has come to the draining node, and is not protected. It may well come
// again, so it is not evicted until the instance is about to be terminated, or until it is time for another try.
func (v *View) CameBack(pod *corev1.Pod, drain Drain) bool { return v.cameBackAsOf(v.Now, pod, drain) }

func (v *View) cameBackAsOf(at time.Time, pod *corev1.Pod, drain Drain) bool {
	return Movable(pod) && ControllerID(pod) != "" && !pod.CreationTimestamp.Time.Before(drain.Began) &&
		(cluster.ToleratesDisruption(pod) && at.Before(drain.nextTry(pod)) || v.namesNode(pod)) && v.Protection(pod, drain.Motive) == nil
}

// nextTry is when a successor that has come back is evicted like any other pod. Its scheduler may choose another node the
// next time, and without that the node would stay for good if its pods may not all go at once. The pauses double.
func (d Drain) nextTry(pod *corev1.Pod) time.Time {
	return pod.CreationTimestamp.Add(max(firstRetryPause, pod.CreationTimestamp.Sub(d.Began)))
}

// HasSuccessor reports whether evicting the pod brings another that needs room on some other node.
func (v *View) HasSuccessor(pod *corev1.Pod) bool {
	return Movable(pod) && ControllerID(pod) != "" && !v.namesNode(pod)
}

// DrainGroup orders a drain, which begins a group when the one before has ended: ordinary pods, DaemonSet pods, critical pods, critical DaemonSet pods.
func DrainGroup(pod *corev1.Pod) int {
	group := 0
	if PerNode(pod) {
		group++
	}
	if class := pod.Spec.PriorityClassName; class == "system-cluster-critical" || class == "system-node-critical" {
		group += 2
	}
	return group
}

// NeedsRoom returns the test for those of a draining node's pods whose successors are to be found room now.
// None is found for a pod whose eviction is blocked for a long time to come, or that is behind such a pod in the drain.
func (v *View) NeedsRoom(pods []*corev1.Pod, drain Drain) func(*corev1.Pod) bool {
	soon := func(t time.Time) bool { return !t.IsZero() && t.Sub(v.Now) <= roomLeadTime }
	goesAnyway := func(pod *corev1.Pod) bool {
		return soon(drain.ReclaimedAt) || !drain.Deadline.IsZero() && soon(drain.Deadline.Add(-GracePeriod(pod)))
	}
	stays, lastGroup := map[*corev1.Pod]bool{}, math.MaxInt
	for _, pod := range pods {
		if !Evictable(pod) || goesAnyway(pod) {
			continue
		}
		if stays[pod] = v.cameBackAsOf(v.Now.Add(roomLeadTime), pod, drain); stays[pod] {
			continue
		}
		for _, err := range []error{v.Protection(pod, drain.Motive), CheckPDBs(v, pod), v.Brake(pod, drain)} {
			if b, is := errors.AsType[*BlockedError](err); is && b.Lasting && !soon(b.Until) {
				stays[pod], lastGroup = true, min(lastGroup, DrainGroup(pod))
			}
		}
	}
	return func(pod *corev1.Pod) bool {
		return v.HasSuccessor(pod) && !stays[pod] && (DrainGroup(pod) <= lastGroup || goesAnyway(pod) || pod.DeletionTimestamp != nil)
	}
}
