package provisioning

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// destination is a node that some pods of one group are to move to.
type destination struct {
	heldRoom
	// pod is one of them, where it still runs.
	pod *corev1.Pod
	// snapshot is the real node, with the pods that it has now, and those of the move's earlier destinations on it.
	// Only together may the groups exceed what a plan cannot know, such as the node's limit on attached volumes.
	snapshot cluster.Node
	// bought is the node's claim, if it was bought for these pods.
	bought *karpv1.NodeClaim
	// justReady is set while such a node may still be starting the agents that a filter looks for.
	justReady bool
}

// Accepted implements provisioner.Replacement. While a filter refuses a node that has only just been
// bought, it asks again for as long as the context allows.
func (r *Replacement) Accepted(ctx context.Context) error {
	checker := bindChecker{client: r.kube.Kube, state: r.state}
	mayBePinned, anyPinned := r.kube.Workloads.View().Source.MayBePinnedAgainstSpread, false
	for _, d := range r.destinations(r.held) {
		anyPinned = anyPinned || mayBePinned(d.pod)
		refusal, err := checker.check(ctx, d)
		for refusal != nil && refusal.Certainty == slot.Tentative && d.justReady && reconcile.Sleep(ctx, retryDelay) {
			current := r.destinations(r.held)
			i := slices.IndexFunc(current, func(other destination) bool { return other.node == d.node && other.group == d.group })
			if i < 0 {
				return fmt.Errorf("the room held on %s is gone", d.node.ID)
			}
			d = current[i]
			if again, failure := checker.check(ctx, d); ctx.Err() == nil {
				refusal, err = again, failure
			}
		}
		if err != nil || refusal != nil {
			return checker.recordFailure(d, refusal, err)
		}
	}
	if anyPinned {
		if err := r.checkPinned(ctx, r.destinations(r.held)); err != nil {
			return err
		}
	}
	return r.Holds()
}

// destinations reads the held room as it is now. It leaves out what has been filled, or has no pod left to move.
func (m *move) destinations(rooms []heldRoom) (destinations []destination) {
	locked := m.state.Lock()
	defer locked.Unlock()
	now, nodes, running := time.Now(), map[*state.NodeState]*state.Node{}, map[nodeless.Key]*corev1.Pod{}
	for _, n := range locked.ActiveNodes(now) {
		nodes[n.NodeState] = n
		if m.sources[n.ID] {
			for _, displaced := range n.Displaced {
				running[displaced.Group] = displaced.Pod
			}
		}
	}
	earlier := map[*state.NodeState][]*corev1.Pod{}
	for _, room := range rooms {
		n, held := nodes[room.node], room.node.SlotOf(room.group)
		if n == nil || n.Node == nil || held == nil || n.Open(held) == 0 || running[room.group] == nil {
			continue
		}
		untainted := *n.Node
		untainted.Spec.Taints = state.WithoutReservedTaint(untainted.Spec.Taints)
		room.pods = min(room.pods, n.Open(held))
		d := destination{heldRoom: room, pod: running[room.group], snapshot: cluster.Node{Node: &untainted, PodIndex: n.PodIndex, CSINode: n.CSINode()}}
		d.snapshot.Pods = slices.Concat(n.Pods, earlier[room.node])
		earlier[room.node] = append(earlier[room.node], slices.Repeat([]*corev1.Pod{withoutPeers(m.state.ForFilters(d.pod))}, room.pods)...)
		if n.BoughtFor(held, now) {
			d.bought, d.justReady = n.Claim, n.JustReady()
		}
		destinations = append(destinations, d)
	}
	return destinations
}
