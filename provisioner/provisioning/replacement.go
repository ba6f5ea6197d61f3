package provisioning

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// priceTolerance is less than any difference in price, and more than a sum's rounding.
const priceTolerance = 1e-9

// Replacement implements provisioner.Replacement.
type Replacement struct {
	*move
	launcher *Launcher
	maxCost  float64

	// These are what Reserve has found and changed.
	together map[workload.ID]int
	held     []heldRoom
	// vacated is the headroom that was taken off the sources.
	vacated map[*state.NodeState]headroom.Counts
}

// heldRoom is the part of a slot that a replacement holds.
type heldRoom struct {
	node  *state.NodeState
	group nodeless.Key
	pods  int
}

// AlsoFor has the plan place these pending pods too, and hold slots for them.
func (r *Replacement) AlsoFor(pending []*corev1.Pod) *Replacement {
	r.pending = pending
	return r
}

// OnlyFor narrows the plan to these of the nodes' pods. The nodes then stay with their other pods, and
// go on counting against their pools' limits.
func (r *Replacement) OnlyFor(pods []*corev1.Pod) *Replacement {
	r.only = pods
	return r
}

// WithHeadroom makes the replacement keep all headroom whole, or fail. Its solver gets the spare pods among the
// others. Any other replacement leaves them to the headroom loop, so that no node that has to go depends on them.
func (r *Replacement) WithHeadroom() *Replacement {
	r.withHeadroom = true
	return r
}

// Together implements provisioner.Replacement.
func (r *Replacement) Together() map[workload.ID]int { return r.together }

// Reserve plans again on the cluster as it is now, and holds that plan if it costs no more.
func (r *Replacement) Reserve(ctx context.Context, annotations map[string]string) ([]string, error) {
	if err := r.state.WaitForSync(ctx); err != nil {
		return nil, err
	}
	committed, err := r.commit(ctx, annotations)
	if err != nil {
		return nil, err
	}
	errs := []error{r.launcher.Launch(ctx, committed)}
	var destinations []string
	for _, n := range committed.NewNodes {
		destinations = append(destinations, n.Claim.Name)
	}
	for _, placement := range committed.Plan.Existing {
		n := committed.Request.Nodes[placement.NodeName]
		errs = append(errs, r.state.Persist(ctx, n.ID))
		if n.Claim != nil {
			destinations = append(destinations, n.Claim.Name)
		}
	}
	if r.onto != nil && !slices.Contains(destinations, r.onto.Name) {
		destinations = append(destinations, r.onto.Name)
	}
	return destinations, errors.Join(errs...)
}

func (r *Replacement) commit(ctx context.Context, annotations map[string]string) (*state.CommittedPlan, error) {
	defer r.state.LockPlanning()()
	planned, err := r.plan(ctx)
	if err != nil {
		return nil, err
	}
	r.together = planned.together
	if cost := planned.plan.HourlyCost(); cost > r.maxCost+priceTolerance {
		return nil, fmt.Errorf("the replacement now costs $%.4f an hour, not $%.4f", cost, r.maxCost)
	}
	committed, err := r.launcher.Commit(planned.request, planned.plan, annotations)
	if err != nil {
		return nil, err
	}
	r.cedeLimits(committed)
	r.beginMove(committed.Request)
	for _, n := range committed.NewNodes {
		r.remember(n.NodeState, n.Planned.Pods)
	}
	for _, placement := range committed.Plan.Existing {
		r.remember(committed.Request.Nodes[placement.NodeName].NodeState, placement.Pods)
	}
	r.takeHeadroomOffSources()
	r.launcher.slots.Sync(ctx)
	return committed, nil
}

// remember notes the room that the plan holds on a node, for Release.
func (r *Replacement) remember(node *state.NodeState, shares []planner.Share) {
	for _, share := range shares {
		r.held = append(r.held, heldRoom{node, share.Group.Key, len(share.Names)})
	}
}

// cedeLimits hands the sources' share of their pools' limits to the new nodes, as far as those need it.
// The rest stays the sources' until they are deleted, because the move may yet be dropped.
func (r *Replacement) cedeLimits(committed *state.CommittedPlan) {
	defer r.state.Lock().Unlock()
	needed := map[string]cluster.Resources{}
	for _, n := range committed.NewNodes {
		pool := n.Planned.Pool.Name
		if needed[pool] == nil {
			needed[pool] = cluster.Resources{}
		}
		needed[pool].Add(state.Usage(n.Planned.Charge), 1)
	}
	for _, n := range committed.Request.Nodes {
		if !r.sources[n.ID] {
			continue
		}
		need, ceded := needed[n.Claim.Labels[karpv1.LabelNodePool]], cluster.Resources{}
		for name, amount := range state.Usage(n.Charge()) {
			if need[name] > 0 && !r.sourcesStay() {
				ceded[name] = min(amount, need[name])
				need[name] -= ceded[name]
			}
		}
		n.Move.Ceded = ceded
	}
}

// beginMove marks the sources as moving, with room reserved for the request's pods.
func (r *Replacement) beginMove(request *state.Request) {
	reserved := map[types.UID]bool{}
	for _, pods := range request.Pods {
		for _, pod := range pods {
			reserved[pod.UID] = false
		}
	}
	r.eachSource(func(source *state.Move) { source.Begin(reserved) })
}

// takeHeadroomOffSources does so if the plan has found other room for it. In any case it wakes the headroom loop.
func (r *Replacement) takeHeadroomOffSources() {
	locked := r.state.Lock()
	defer locked.Unlock()
	r.vacated = map[*state.NodeState]headroom.Counts{}
	for id := range r.sources {
		if source := locked.State(id); source != nil && r.withHeadroom && len(source.Headroom()) > 0 {
			r.vacated[source] = source.Headroom()
			source.SetHeadroom(nil)
			locked.Headroom().Version++
		}
	}
	r.state.NotifyHeadroom()
}

// eachSource visits the Move of each source that still exists, with the state lock held.
func (m *move) eachSource(visit func(*state.Move)) {
	locked := m.state.Lock()
	defer locked.Unlock()
	for id := range m.sources {
		if source := locked.State(id); source != nil {
			source.EditMove(visit)
		}
	}
}

// Holds implements provisioner.Replacement.
func (r *Replacement) Holds() (err error) {
	r.eachSource(func(source *state.Move) {
		if pod := source.Stranded; pod != nil {
			err = fmt.Errorf("the room held for pod %s/%s is gone", pod.Namespace, pod.Name)
		}
	})
	return err
}

// Replan implements provisioner.Replacement.
func (r *Replacement) Replan(ctx context.Context, annotations map[string]string) ([]string, error) {
	if r.static {
		return nil, errors.New("a node of a static pool gets only one replacement")
	}
	if err := r.Release(ctx); err != nil {
		return nil, err
	}
	r.maxCost = math.Inf(1)
	if workload.MotiveOf(r.reason) == workload.Saving {
		// The nodes that the move has bought are there to be used, but a further one could undo its saving.
		r.solver, r.maxCost = planner.Solve, 0
	}
	return r.Reserve(ctx, annotations)
}

// AdmitSuccessors implements provisioner.Replacement.
func (r *Replacement) AdmitSuccessors(ctx context.Context, pods []*corev1.Pod) {
	r.eachSource(func(source *state.Move) { source.AdmitSuccessors(pods) })
	// The scheduler must know before the first successor comes.
	r.launcher.slots.Sync(ctx)
}

// Renew restarts the time for which the move's slots are held against pods that no pool can help. It is
// for nodes that are drained one after another, which takes longer than that time.
func (r *Replacement) Renew() {
	defer r.state.Lock().Unlock()
	for _, room := range r.held {
		if held := room.node.SlotOf(room.group); held != nil && held.Purpose == slot.ForMove {
			held.RenewedAt = time.Now()
		}
	}
}

// Release implements provisioner.Replacement.
func (r *Replacement) Release(ctx context.Context) error {
	r.eachSource(func(source *state.Move) { source.End() })
	released := r.releaseRoom()
	r.launcher.slots.Sync(ctx)
	var errs []error
	for _, room := range released {
		errs = append(errs, r.state.Persist(ctx, room.node.ID))
	}
	return errors.Join(errs...)
}

// releaseRoom takes back what Reserve did to the slots.
func (r *Replacement) releaseRoom() (released []heldRoom) {
	locked := r.state.Lock()
	defer locked.Unlock()
	for source, counts := range r.vacated {
		source.AddHeadroom(counts)
		locked.Headroom().Version++
	}
	for _, room := range r.held {
		if held := room.node.SlotOf(room.group); held != nil {
			room.node.ShrinkSlot(held, min(room.pods, held.Count), state.Released)
		}
	}
	released, r.held, r.vacated = r.held, nil, nil
	return released
}
