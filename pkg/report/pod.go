package report

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// PodState is where a pod stands. The values appear in output.
type PodState string

// The states of a pod.
const (
	Bound       PodState = "bound"
	Ignored     PodState = "ignored"
	Preempting  PodState = "preempting"
	RoomHeld    PodState = "room_held"
	Fits        PodState = "fits"
	NeedsNode   PodState = "needs_node"
	Unplaceable PodState = "unplaceable"
)

// Pod is why a pod waits.
type Pod struct {
	Pod   string   `json:"pod"`
	State PodState `json:"state"`
	// Message completes a sentence whose subject is the pod.
	Message string `json:"message"`
	// Nodes are where it is, or is to go.
	Nodes []NodeSummary `json:"nodes,omitempty"`
	// Pools say why each can launch nothing for it, the nearest miss first.
	Pools []planner.Objection `json:"pools,omitempty"`
	// Scheduler is what its scheduler said of the nodes when it last tried.
	Scheduler string `json:"scheduler,omitempty"`
	// SpotShare is that of its workload, if it asks for one.
	SpotShare *SpotShare `json:"spotShare,omitempty"`
	// Surge says whether its successor would come before its eviction, if it asks for that.
	Surge string `json:"surge,omitempty"`
	// Gang is the one that it is a member of, unless that runs already.
	Gang *PlannedGang `json:"gang,omitempty"`
	// Room has the nodes or pools in which room has to be made for it.
	Room []RoomWait `json:"room,omitempty"`
}

// PodInput is a pod, and the cluster that it is in.
type PodInput struct {
	Snapshot
	Pod         *corev1.Pod
	PendingPods *slot.PendingPods
	Summarize   SummaryFunc
	// Held are the nodes on which the pod's group has slots.
	Held []NodeSummary
	// Stalled is set if all of those nodes have failed to initialise in time.
	Stalled bool
	// SpotCounts has at least the workloads of the pod's namespace.
	SpotCounts spotshare.WorkloadCounts
	// Refusal returns why the running provisioner has lately bought the pod no node, or "". That knows of
	// shortages, which the snapshot does not.
	Refusal func() string
}

// ExplainPod says where a pod stands, and leaves Surge and Room to the caller. The pod is planned along
// with all other pending pods, since they share nodes and limits.
func ExplainPod(ctx context.Context, in PodInput) (*Pod, error) {
	pod := in.Pod
	p := &Pod{Pod: pod.Namespace + "/" + pod.Name, SpotShare: spotShareOf(pod, in.SpotCounts)}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			p.Scheduler = c.Message
		}
	}
	switch why, nominated := whyIgnored(pod, in.PendingPods), pod.Status.NominatedNodeName; {
	case pod.Spec.NodeName != "":
		return p.is(Bound, "is bound to node "+pod.Spec.NodeName, in.Summarize(pod.Spec.NodeName)), nil
	case why != "":
		return p.is(Ignored, "gets no new node, because "+why), nil
	case in.PendingPods.Nominations.Stands(pod):
		return p.is(Preempting, "is nominated for node "+nominated+", and waits for room there", in.Summarize(nominated)), nil
	}

	// Spare room is planned last, so it makes no difference to a pod.
	in.Buffers = nil
	f, err := in.Forecast(ctx)
	if err != nil {
		return nil, fmt.Errorf("planning: %w", err)
	}
	p.Gang = f.gangOf(pod)
	hasPod := func(share planner.Share) bool {
		return share.Group.Pod.Namespace == pod.Namespace && slices.Contains(share.Names, pod.Name)
	}
	for i := range f.Nodes {
		if !slices.ContainsFunc(f.Nodes[i].Pods, hasPod) {
			continue
		}
		if refusal := in.Refusal(); refusal != "" {
			return p.is(Unplaceable, "needs a new node, and the provisioner could get none when it last tried: "+refusal), nil
		}
		return p.is(NeedsNode, "needs a new node, and this one would be launched", summarizePlanned(&f.Nodes[i])), nil
	}
	for _, placement := range f.Existing {
		if slices.ContainsFunc(placement.Pods, hasPod) {
			return p.is(Fits, "fits on a node that exists or is on its way, so none is launched for it", in.Summarize(placement.NodeName)), nil
		}
	}
	for _, unplaced := range f.Unplaced {
		if !hasPod(unplaced.Share) {
			continue
		}
		if p.Pools = unplaced.Pools; len(p.Pools) == 0 {
			return p.is(Unplaceable, "can get no node: "+unplaced.Reason), nil
		}
		return p.is(Unplaceable, "fits on no node, and no NodePool can launch one for it"), nil
	}
	if in.Stalled {
		// After only one such node, the pod would have been planned for.
		return p.is(Unplaceable, "gets no further node: two were bought for it, and neither initialised. Mend the cause that their NodeClaims give", in.Held...), nil
	}
	return p.is(RoomHeld, "has room held for it and the pods like it", in.Held...), nil
}

func (p *Pod) is(state PodState, message string, nodes ...NodeSummary) *Pod {
	p.State, p.Message = state, message
	// A pod may name a node that is gone.
	p.Nodes = slices.DeleteFunc(nodes, func(node NodeSummary) bool { return node.Name() == "" && node.NodePool == "" })
	return p
}

func whyIgnored(pod *corev1.Pod, pending *slot.PendingPods) string {
	scheduler := pod.Spec.SchedulerName
	switch {
	case pod.DeletionTimestamp != nil:
		return "it is being deleted"
	case len(pod.Spec.SchedulingGates) > 0:
		return "it has the scheduling gate " + pod.Spec.SchedulingGates[0].Name
	case workload.Daemon(pod):
		return "it belongs to a DaemonSet, and can run only on the node that it was made for"
	case slot.TiedToNode(pod):
		return "it belongs to a node"
	case !pending.Serves(scheduler) && !pending.BuysFor(scheduler):
		return fmt.Sprintf("its scheduler, %s, is not in --provision-for-schedulers", scheduler)
	case !pending.Serves(scheduler) && scheduler != corev1.DefaultSchedulerName && !slot.MarkedUnschedulable(pod):
		return fmt.Sprintf("its scheduler, %s, has not marked it unschedulable", scheduler)
	}
	return ""
}

// Text is the answer for people.
func (p *Pod) Text() string {
	var out printer
	out.line("Pod %s %s.", p.Pod, p.Message)
	out.list("  ", each(p.Nodes, NodeSummary.text))
	for _, pool := range p.Pools {
		out.line("  NodePool %s: %s", pool.NodePool, pool.Reason)
	}
	for _, wait := range p.Room {
		out.wait("It waits", wait)
	}
	if p.SpotShare != nil {
		out.line("Spot share: %s.", p.SpotShare.text())
	}
	if p.Gang != nil {
		out.line("Gang: %s.", p.Gang.text())
	}
	if p.Surge != "" {
		out.line("Surge: %s.", p.Surge)
	}
	if p.Scheduler != "" {
		out.line("Its scheduler last said: %s", p.Scheduler)
	}
	return out.String()
}
