package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/forecast"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/makeroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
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
	Nodes []Machine `json:"nodes,omitempty"`
	// Pools say why each can launch nothing for it, the nearest miss first.
	Pools []planner.Objection `json:"pools,omitempty"`
	// Scheduler is what its scheduler said of the nodes when it last tried.
	Scheduler string `json:"scheduler,omitempty"`
	// SpotShare is that of its workload, if it asks for one.
	SpotShare *SpotShare `json:"spotShare,omitempty"`
	// Surge says whether its successor would come before its eviction, if it asks for that.
	Surge string `json:"surge,omitempty"`
	// Room has the nodes or pools in which room has to be made for it.
	Room []makeroom.Wait `json:"room,omitempty"`
}

// Pending plans for all pods that have neither a node nor a slot, and for what static pools and buffers lack.
func (e *Explainer) Pending(ctx context.Context) (*forecast.Forecast, error) {
	return e.solve(ctx, e.state.Reload(), e.buffers)
}

func (e *Explainer) solve(ctx context.Context, preview state.Preview, buffers []headroom.Buffer) (*forecast.Forecast, error) {
	plan, err := forecast.Make(ctx, preview.Input, e.growths(), buffers)
	if err != nil {
		return nil, fmt.Errorf("planning: %w", err)
	}
	return plan, nil
}

// Pod explains one pod. It is planned along with all others that wait, since they share nodes and limits.
func (e *Explainer) Pod(ctx context.Context, namespace, name string) (*Pod, error) {
	pod, err := e.env.Cache.Pods.Pods(namespace).Get(name)
	if err != nil {
		return nil, fmt.Errorf("pod %s/%s does not exist, or has finished", namespace, name)
	}
	answer := &Pod{Pod: podName(pod), SpotShare: e.shareOf(pod), Surge: e.disrupter.Surge().Describe(pod)}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			answer.Scheduler = c.Message
		}
	}
	e.pending.ReviewNominations()
	if answer.Room, err = e.roomFor(ctx, pod); err != nil {
		return nil, err
	}
	switch why := e.whyIgnored(pod); {
	case pod.Spec.NodeName != "":
		return answer.is(Bound, "is bound to node "+pod.Spec.NodeName, e.machine(e.find(pod.Spec.NodeName))), nil
	case why != "":
		return answer.is(Ignored, "gets no new node, because "+why), nil
	case e.pending.NominationStands(pod):
		return answer.is(Preempting, "is nominated for node "+pod.Status.NominatedNodeName+", and waits for room there", e.machine(e.find(pod.Status.NominatedNodeName))), nil
	}

	preview := e.state.Reload()
	plan, err := e.solve(ctx, preview, nil)
	if err != nil {
		return nil, err
	}
	has := func(share planner.Share) bool {
		return share.Group.Pod.Namespace == namespace && slices.Contains(share.Names, name)
	}
	for i := range plan.Nodes {
		if slices.ContainsFunc(plan.Nodes[i].Pods, has) {
			return answer.is(NeedsNode, "needs a new node, and this one would be launched", toLaunch(&plan.Nodes[i])), nil
		}
	}
	for _, placement := range plan.Existing {
		if slices.ContainsFunc(placement.Pods, has) {
			return answer.is(Fits, "fits on a node that exists or is on its way, so none is launched for it", e.machine(e.find(placement.NodeName))), nil
		}
	}
	for _, unplaced := range plan.Unplaced {
		if !has(unplaced.Share) {
			continue
		}
		if answer.Pools = unplaced.Pools; len(answer.Pools) == 0 {
			return answer.is(Unplaceable, "can get no node: "+unplaced.Reason), nil
		}
		return answer.is(Unplaceable, "fits on no node, and no NodePool can launch one for it"), nil
	}
	return answer.is(RoomHeld, "has room held for it and the pods like it", e.machines(preview.Held[e.state.Key(pod)])...), nil
}

func (p *Pod) is(state PodState, message string, nodes ...Machine) *Pod {
	p.State, p.Message = state, message
	// A pod may name a node that is gone.
	p.Nodes = slices.DeleteFunc(nodes, func(m Machine) bool { return m.name() == "" && m.NodePool == "" })
	return p
}

func (e *Explainer) whyIgnored(pod *corev1.Pod) string {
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
	case !e.pending.Serves(scheduler) && !e.pending.BuysFor(scheduler):
		return fmt.Sprintf("its scheduler, %s, is not in --provision-for-schedulers", scheduler)
	case !e.pending.Serves(scheduler) && scheduler != corev1.DefaultSchedulerName && !slot.MarkedUnschedulable(pod):
		return fmt.Sprintf("its scheduler, %s, has not marked it unschedulable", scheduler)
	}
	return ""
}

// machines describes the nodes. One that is not launched yet shows as what it was planned as.
func (e *Explainer) machines(nodes []*state.Node) []Machine {
	var machines []Machine
	for _, n := range nodes {
		m := e.machine(n.Claim, n.Node)
		if !n.Launched() {
			planned := cmp.Or(n.Purchase, &state.Purchase{})
			m.InstanceType, m.Zone, m.CapacityType, m.Price = planned.InstanceType, planned.Zone, planned.CapacityType, planned.Price
			m = e.priced(m, n.Claim)
		}
		machines = append(machines, m)
	}
	return machines
}
