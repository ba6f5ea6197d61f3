package slots

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// revalidateBudget is how long one call of Revalidate goes on before a batch has its turn.
const revalidateBudget = 250 * time.Millisecond

// revalidation asks whether a node still has room for the pods of its slots.
type revalidation struct {
	node *state.Node
	// snapshot is the node without its slots, and groups are the pods that those await.
	snapshot cluster.Node
	groups   []nodeless.Group
}

// Revalidate asks the planner how many pods the slots that are in doubt can still hold, and frees the
// others to be planned again. That is too slow for a pass, so the provisioning loop calls it.
func (v *validator) Revalidate(ctx context.Context, solve func(context.Context, planner.Input) (*planner.Plan, error)) error {
	locked := v.state.Lock()
	wanted := v.history.anyToRevalidate()
	locked.Unlock()
	if !wanted {
		return nil
	}
	defer v.state.LockPlanning()()
	in, revalidations := v.beginRevalidation()
	// Each plan may use only the node in question.
	for i := range in.Cluster.Nodes {
		in.Cluster.Nodes[i].Closed = true
	}
	in.IgnorePreferences = true
	began := time.Now()
	for _, r := range revalidations {
		at := slices.IndexFunc(in.Cluster.Nodes, func(n cluster.Node) bool { return n.Node.Name == r.snapshot.Node.Name })
		closed := in.Cluster.Nodes[at]
		in.Groups, in.Cluster.Nodes[at] = r.groups, r.snapshot
		plan, err := solve(ctx, in)
		in.Cluster.Nodes[at] = closed
		v.endRevalidation(ctx, r.node, plan)
		if err != nil {
			return err
		}
		if time.Since(began) > revalidateBudget {
			break
		}
	}
	v.state.NotifyChanged()
	return nil
}

func (v *validator) beginRevalidation() (planner.Input, []revalidation) {
	locked := v.state.Lock()
	defer locked.Unlock()
	nodes := locked.AllNodes(time.Now())
	request, nominated := locked.NewRequest(nodes), v.state.PendingPods.Nominations.ByNode()
	var revalidations []revalidation
	for _, n := range nodes {
		h := v.history[n.NodeState]
		if h == nil || !h.revalidate {
			continue
		}
		if n.Phase.Leaving() || n.TotalOpen() == 0 {
			h.revalidate = false
			continue
		}
		if n.Claim != nil && n.Node != nil {
			// If the node is smaller than its type was thought to be, the next plan must know.
			v.observer.Observe(n.Claim, n.Node)
		}
		revalidations = append(revalidations, revalidation{node: n, snapshot: n.WithoutTerminating(n.Snapshot(nominated[n.Name()])), groups: v.awaitedPods(n)})
	}
	return request.Input, revalidations
}

// awaitedPods returns a pod for each that the node's slots await. Their names are made up.
func (v *validator) awaitedPods(n *state.Node) (groups []nodeless.Group) {
	for _, held := range n.PodSlots() {
		if open := n.Open(held); open > 0 && held.Pod != nil {
			group := nodeless.Group{Key: held.Group, Pod: v.state.ForFilters(held.Pod), Names: []string{held.Pod.Name}}
			for i := 1; i < open; i++ {
				group.Names = append(group.Names, held.Pod.Name+"-"+strconv.Itoa(i))
			}
			groups = append(groups, group)
		}
	}
	return groups
}

// endRevalidation gives up the room of the pods that the plan could not place. The plan is nil if the planner failed.
func (v *validator) endRevalidation(ctx context.Context, n *state.Node, plan *planner.Plan) {
	defer v.state.Lock().Unlock()
	v.history.of(n).revalidate = false
	if plan == nil {
		return
	}
	for _, unplaced := range plan.Unplaced {
		held := n.SlotOf(unplaced.Group.Key)
		if held == nil {
			continue
		}
		klog.FromContext(ctx).Info("A node no longer holds the pods planned for it", "node", n.ID, "workload", unplaced.Group.Workload(), "pods", len(unplaced.Names))
		if held.Count <= len(unplaced.Names) {
			v.noteFailedScaleUp(n, held, time.Now())
		}
		if !n.IsNew && held.Purpose == slot.ForPending {
			// A storage driver that never came shows only once it is no longer awaited.
			v.countAgainstPool(n, held, "the filters refuse it there", time.Now())
		}
		if held.Purpose == slot.ForMove && n.Node != nil && n.BoughtFor(held, time.Now()) {
			// The move ends and gives the node up, and its next plan might buy the same.
			v.state.PoolBackoff.AddDropped(held.Group, n.Claim, "it had less room than planned", time.Now())
		}
		n.ShrinkSlot(held, min(len(unplaced.Names), n.Open(held)), state.Broken)
	}
}

// noteFailedScaleUp counts a new node that holds none of the pods it was bought for, and backs their group off.
func (v *validator) noteFailedScaleUp(n *state.Node, held *state.Slot, now time.Time) {
	// Nodes that were bought together count once.
	if n.Purchase == nil || !n.IsNew || n.Node == nil || held.Since.Before(v.failures[held.Group].Last) || n.HasMovablePods() {
		return
	}
	maps.DeleteFunc(v.failures, func(_ nodeless.Key, f state.FailedScaleUps) bool { return f.Expired(now) })
	failures := v.failures[held.Group].Add(now)
	v.failures[held.Group] = failures
	if failures.Delay == 0 {
		return
	}
	reason := fmt.Sprintf("%d nodes in a row were bought for it and did not hold it, the last being %s; the next is bought in %s", failures.Count, n.Name(), failures.Delay)
	v.queue.BackOff(held.Group, reason, now, failures.Delay)
	for _, pod := range v.state.PendingPods.Wanting(held.Group) {
		v.kube.Events.Warning(pod, "FailedScheduling", kube.NoNodeCanBeBought+"%s", reason)
	}
}

// noteFilled forgets the failed scale-ups of the groups that have filled their slot on a new node.
func (v *validator) noteFilled(n *state.Node, filled []nodeless.Key) {
	for _, key := range filled {
		if n.IsNew && n.Present.Groups[key] > 0 {
			delete(v.failures, key)
		}
	}
}
