package consolidate

import (
	"hash/fnv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// AnnotationDeletionCost repeats the pod-deletion-cost that we wrote, so that a user's can be told from ours.
const AnnotationDeletionCost = "karpenter-scheduler/deletion-cost.v1"

// A deletion cost is negative, and made of a band, the minute of the node's creation and a tie-break, from the high bits down.
// A ReplicaSet deletes the pods of the lowest cost first.
const (
	tieBits    = 9
	minuteBits = 20
	// underused is the share of its CPU and memory below which a node is emptied before the others.
	underused = 0.5
)

// HasOwnDeletionCost reports whether someone else has set the pod's deletion cost.
func HasOwnDeletionCost(pod *corev1.Pod) bool {
	cost, set := pod.Annotations[corev1.PodDeletionCost]
	return set && cost != pod.Annotations[AnnotationDeletionCost]
}

// DeletionCosts returns, by node name, the cost to give the node's pods so that a ReplicaSet that
// shrinks empties whole nodes: first those that are to go, then the underused, then the rest, and
// within each band the newest first. All ReplicaSets then agree on one order, and a node's cost
// changes only with its band, or once a year. Nodes that would stay even if they were empty have none.
func DeletionCosts(in Input, report *Report) map[string]int32 {
	costs := map[string]int32{}
	for _, info := range in.Cluster.Nodes {
		name := info.Node.Name
		claim := in.Managed[name].Claim
		blocked, stays := report.Blocked[name]
		var band int32
		switch {
		case claim == nil || blocked.Cause == Unmanaged || blocked.Cause == Disabled || blocked.Cause == DoNotDisrupt:
			continue
		case !stays || blocked.Cause == Leaving || blocked.Cause == AwaitsTurn || condition.IsTrue(claim, karpv1.ConditionDrifted):
			band = 2
		case utilization(info) < underused:
			band = 1
		}
		tie := fnv.New32a()
		_, _ = tie.Write([]byte(name)) // Hashes do not fail.
		minute := creationMinute(claim.CreationTimestamp.Time, in.Now)
		costs[name] = -1 - (band<<(minuteBits+tieBits) | minute<<tieBits | int32(tie.Sum32()&(1<<tieBits-1)))
	}
	return costs
}

// creationMinute counts the minutes from the start of a window of about two years, in whose second half
// now lies. The window advances by half its length at a time, so that pods are seldom written again.
// Nodes that were created before it are equally old.
func creationMinute(created, now time.Time) int32 {
	const half = 1 << (minuteBits - 1)
	start := (now.Unix()/60/half - 1) * half
	return int32(min(max(created.Unix()/60-start, 0), 2*half-1))
}

// utilization is the greater of the shares of a node's CPU and memory that are requested.
func utilization(info cluster.Node) (share float64) {
	requested := info.Requested
	if requested == nil {
		requested = cluster.Resources{}
		for _, pod := range info.Pods {
			requested.Add(cluster.Requests(pod), 1)
		}
	}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		share = max(share, float64(requested[name])/float64(max(cluster.Amount(name, info.Node.Status.Allocatable[name]), 1)))
	}
	return share
}
