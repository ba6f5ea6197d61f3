package provisioning

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/static"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// Previewer plans for pods that are evicted before they have room. It changes nothing, and needs only the right to read.
type Previewer struct {
	Kube  *kube.Cluster
	State *state.Cluster
}

// Stranded implements provisioner.Room.
func (p Previewer) Stranded(ctx context.Context, reason karpv1.DisruptionReason, claim *karpv1.NodeClaim) ([]*corev1.Pod, error) {
	if err := p.State.WaitForSync(ctx); err != nil {
		return nil, err
	}
	view, m := p.Kube.Workloads.View(), newMove(p.Kube, p.State, reason, []*karpv1.NodeClaim{claim}, nil)
	m.only = slices.DeleteFunc(p.Kube.Cache.PodsOn(claim.Status.NodeName), func(pod *corev1.Pod) bool { return !view.HasSuccessor(pod) })
	request, _ := m.request(view)
	return unplaced(ctx, planner.Solve, request)
}

// PlanAfterTermination implements provisioner.Room.
func (p Previewer) PlanAfterTermination(ctx context.Context, reason karpv1.DisruptionReason, claim *karpv1.NodeClaim) (*provisioner.LateReplacement, error) {
	if err := p.State.WaitForSync(ctx); err != nil {
		return nil, err
	}
	pool := p.Kube.Cache.PoolOf(claim)
	if pool == nil {
		return nil, fmt.Errorf("NodeClaim %s belongs to no NodePool", claim.Name)
	}
	view, m := p.Kube.Workloads.View(), newMove(p.Kube, p.State, reason, []*karpv1.NodeClaim{claim}, nil)
	request, _ := m.request(view)
	stranded, err := unplaced(ctx, planner.Solve, request)
	if err != nil {
		return nil, err
	}
	late := &provisioner.LateReplacement{Stranded: stranded}
	reservation := claim.Labels[awsv1.LabelCapacityReservationID]
	solver := planner.Solve
	if m.static = pool.Spec.Replicas != nil; m.static {
		_, offered, counts := staticRequest(p.State, pool)
		late.Cause = staticCause(ctx, request.Input, offered, counts)
		solver = func(ctx context.Context, in planner.Input) (*planner.Plan, error) {
			return static.Replace(ctx, in, withFreeInstance(offered, reservation))
		}
	} else if len(stranded) > 0 {
		late.Cause = provisioner.NoReservedCapacity
	}
	if late.Cause == "" || late.Cause == provisioner.NoReservedCapacity && reservation == "" {
		return nil, provisioner.ErrTerminationFreesNothing
	}
	m.solver = func(ctx context.Context, in planner.Input) (*planner.Plan, error) {
		in.Pools = slices.Clone(in.Pools)
		for i := range in.Pools {
			in.Pools[i] = withFreeInstance(in.Pools[i], reservation)
		}
		return solver(ctx, in)
	}
	planned, err := m.plan(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", provisioner.ErrTerminationFreesNothing, err)
	}
	late.Together = planned.together
	late.Rival, err = m.findRival(ctx, view, stranded)
	return late, err
}

// staticCause says what a static pool lacks to launch a replacement, or returns "" if losing one node would not help.
func staticCause(ctx context.Context, in planner.Input, pool planner.Pool, counts static.Counts) provisioner.TerminateFirstCause {
	switch {
	case counts.OverLimit():
		return ""
	case counts.CheckReplacement() != nil:
		return provisioner.StaticAtLimit
	}
	plan, err := solveWith(ctx, func(ctx context.Context, in planner.Input) (*planner.Plan, error) {
		return static.Replace(ctx, in, pool)
	}, in)
	if errors.Is(err, static.ErrNoReplacement) || err == nil && len(plan.Unplaced) > 0 {
		return provisioner.NoReservedCapacity
	}
	return ""
}

// findRival returns a pending pod that has no room now, and could take what the move's node frees ahead of a stranded pod.
// Other replicas of the stranded pods' workloads are no rivals, and neither is a pod that all of them outrank.
func (m *move) findRival(ctx context.Context, view *workload.View, stranded []*corev1.Pod) (*corev1.Pod, error) {
	lowest, own := int32(math.MaxInt32), map[workload.ID]bool{}
	for _, pod := range stranded {
		lowest, own[view.Of(pod)] = min(lowest, corehelpers.PodPriority(pod)), true
	}
	pending := slices.DeleteFunc(m.state.Pending(), func(pod *corev1.Pod) bool { return own[view.Of(pod)] || corehelpers.PodPriority(pod) < lowest })
	if len(stranded) == 0 || len(pending) == 0 {
		return nil, nil
	}
	waiting, err := unplaced(ctx, planner.Solve, m.requestFor(view.Now, pending))
	if err != nil {
		return nil, err
	}
	stillWaiting, err := unplaced(ctx, m.solver, m.requestFor(view.Now, waiting))
	if i := slices.IndexFunc(waiting, func(pod *corev1.Pod) bool { return !slices.Contains(stillWaiting, pod) }); err == nil && i >= 0 {
		return waiting[i], nil
	}
	return nil, err
}

// requestFor asks for room for these pending pods alone, as though the move's nodes were gone.
func (m *move) requestFor(now time.Time, pending []*corev1.Pod) *state.Request {
	locked := m.state.Lock()
	defer locked.Unlock()
	nodes := slices.DeleteFunc(slices.Clone(locked.AllNodes(now)), func(n *state.Node) bool { return m.sources[n.ID] })
	request, groups := locked.NewRequest(nodes), map[nodeless.Key][]*corev1.Pod{}
	request.Pools = locked.Pools(nodes, now)
	for _, pod := range pending {
		key := m.state.Key(pod)
		groups[key] = append(groups[key], pod)
	}
	request.AddGroups(groups)
	return request
}

// unplaced returns the request's pods that the solver finds no room for.
func unplaced(ctx context.Context, solver Solver, request *state.Request) (pods []*corev1.Pod, err error) {
	if len(request.Groups) == 0 {
		return nil, nil
	}
	plan, err := solveWith(ctx, solver, request.Input)
	if err != nil {
		return nil, err
	}
	for _, left := range plan.Unplaced {
		for _, name := range left.Names {
			pods = append(pods, request.Pods[left.Group.Key][name])
		}
	}
	return pods, nil
}

// withFreeInstance returns the pool as it would be if a capacity reservation had one more instance free.
func withFreeInstance(pool planner.Pool, reservation string) planner.Pool {
	if reservation == "" {
		return pool
	}
	drawsOnIt := func(o offering.Offering) bool { return o.Labels[awsv1.LabelCapacityReservationID] == reservation }
	return pool.WithOfferings(drawsOnIt, func(o *offering.Offering) {
		if o.Stock == nil {
			// Only the running provisioner has the counts. Without them the offering is unavailable, and is taken to be full.
			o.Stock, o.Unavailable = &offering.Stock{Name: reservation, Left: 1}, ""
		} else {
			o.Stock = &offering.Stock{Name: o.Stock.Name, Left: max(o.Stock.Left, 0) + 1}
		}
	})
}
