package makeroom

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/room"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

// Wait is some pods that wait for room, and what can be done for them.
type Wait struct {
	// Pods are namespace/name.
	Pods []string `json:"pods"`
	// Node is empty if the pods wait for room within the limits of NodePool.
	Node     string `json:"node,omitempty"`
	NodePool string `json:"nodePool"`
	// Lacks is how much more the node would need.
	Lacks corev1.ResourceList `json:"lacks,omitempty"`
	// Where completes the sentence "The pods wait for room".
	Where string `json:"where"`
	// Move, if there is one, completes the sentence "Room can be made by".
	Move string `json:"move,omitempty"`
	// Blocker is why there is no move, or why it cannot start now.
	Blocker string `json:"blocker,omitempty"`
	// UnderWay is set, in place of both, if the node is already being cleared or removed.
	UnderWay bool `json:"underWay,omitempty"`
}

// Explain returns the needs that pass the test, each with what the loop would do about it.
func (r Reader) Explain(ctx context.Context, concerns func(room.Need) bool) ([]Wait, error) {
	everyPod := func(*corev1.Pod, time.Time) bool { return true }
	var waits []Wait
	for _, pod := range r.waiting(everyPod) {
		claim := r.claimOf(room.OwnNode(pod))
		if claim == nil || !provisioner.Leaving(claim) {
			continue
		}
		if need := (room.Need{Node: room.OwnNode(pod), Pool: claim.Labels[karpv1.LabelNodePool], Pods: []*corev1.Pod{pod}}); concerns(need) {
			wait := waitFor(need)
			wait.Where, wait.UnderWay = "on node "+need.Node+", which "+progress(claim), true
			waits = append(waits, wait)
		}
	}
	search, err := r.search(ctx, everyPod)
	if search == nil || err != nil {
		return waits, err
	}
	for _, need := range search.Needs {
		if !concerns(need) {
			continue
		}
		wait := waitFor(need)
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

func waitFor(need room.Need) Wait {
	wait := Wait{Node: need.Node, NodePool: need.Pool, Lacks: need.Lacks, Where: need.String()}
	for _, pod := range need.Pods {
		wait.Pods = append(wait.Pods, pod.Namespace+"/"+pod.Name)
	}
	return wait
}

func progress(claim *karpv1.NodeClaim) string {
	if provisioner.ChosenFor(claim) == reason {
		return "is being disrupted because " + condition.Get(claim, karpv1.ConditionDisruptionReason).Message
	}
	return "is being removed"
}
