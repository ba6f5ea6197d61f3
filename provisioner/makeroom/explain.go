package makeroom

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/room"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

// Explain returns the needs for which concerns is true, each with what the loop would do about it.
func (r Reader) Explain(ctx context.Context, concerns func(room.Need) bool) ([]report.RoomWait, error) {
	everyPod := func(*corev1.Pod, time.Time) bool { return true }
	var waits []report.RoomWait
	for _, pod := range r.waiting(everyPod) {
		claim := r.claimOf(room.OwnNode(pod))
		if claim == nil || !provisioner.Leaving(claim) {
			continue
		}
		if need := (room.Need{Node: room.OwnNode(pod), Pool: claim.Labels[karpv1.LabelNodePool], Pods: []*corev1.Pod{pod}}); concerns(need) {
			wait := roomWaitOf(need)
			wait.Where, wait.UnderWay = "on node "+need.Node+", which "+describeRemoval(claim), true
			waits = append(waits, wait)
		}
	}
	search, err := r.search(ctx, r.waiting(everyPod))
	if search == nil || err != nil {
		return waits, err
	}
	for _, need := range search.Needs {
		if !concerns(need) {
			continue
		}
		wait := roomWaitOf(need)
		move, err := search.Decide(ctx, need)
		if err == nil {
			wait.Move = move.String()
			_, err = budgetLeft(r.Env, r.Executor, need.Pool)
		}
		if err != nil {
			wait.Blocker = err.Error()
		}
		waits = append(waits, wait)
	}
	return waits, ctx.Err()
}

func roomWaitOf(need room.Need) report.RoomWait {
	wait := report.RoomWait{Node: need.Node, NodePool: need.Pool, Lacks: need.Lacks, Where: need.String()}
	for _, pod := range need.Pods {
		wait.Pods = append(wait.Pods, pod.Namespace+"/"+pod.Name)
	}
	return wait
}

func describeRemoval(claim *karpv1.NodeClaim) string {
	if provisioner.DisruptionReasonOf(claim) == reason {
		return "is being disrupted because " + condition.Get(claim, karpv1.ConditionDisruptionReason).Message
	}
	return "is being removed"
}
