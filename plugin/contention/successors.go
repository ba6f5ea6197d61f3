package contention

import (
	"iter"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// successors are the pods that ReplicaSets are about to create for another scheduler's evicted or preempted ones, by the
// UID of the old pod. A drain evicts both schedulers' pods at once. Their successors then come so close together that
// ours could be bound before theirs is seen.
type successors map[types.UID]*successor

type successor struct {
	podConstraints
	// expectedAt is when the old pod was seen to end, or was announced. It is zero once the successor has come.
	expectedAt time.Time
	// announced is set while the old pod is only about to be preempted.
	announced bool
}

// announce takes note of a pod that we are about to preempt.
func (s successors) announce(pod *corev1.Pod, now time.Time) {
	if pod.DeletionTimestamp == nil && cluster.OwnerOf(pod, "ReplicaSet") != (cluster.Owner{}) {
		s[pod.UID] = &successor{podConstraints: constraintsOf(pod), expectedAt: now, announced: true}
	}
}

// expect takes note of a bound pod, and reports whether a successor is newly expected for it.
func (s successors) expect(pod *corev1.Pod, now time.Time) bool {
	disrupted := pod.DeletionTimestamp != nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue
	})
	if !disrupted || s[pod.UID] != nil && !s[pod.UID].announced || cluster.OwnerOf(pod, "ReplicaSet") == (cluster.Owner{}) {
		return false
	}
	s[pod.UID] = &successor{podConstraints: constraintsOf(pod), expectedAt: now}
	return true
}

// arrive takes a new pod for one of those that its ReplicaSet was expected to create.
func (s successors) arrive(pod *corev1.Pod, now time.Time) {
	for expected := range s.due(now) {
		if cluster.OwnerOf(expected.pod, "ReplicaSet") == cluster.OwnerOf(pod, "ReplicaSet") {
			expected.expectedAt = time.Time{}
			return
		}
	}
}

// due yields those that have not come, and are not late.
func (s successors) due(now time.Time) iter.Seq[*successor] {
	return func(yield func(*successor) bool) {
		for _, expected := range s {
			if now.Sub(expected.expectedAt) < Window && !yield(expected) {
				return
			}
		}
	}
}
