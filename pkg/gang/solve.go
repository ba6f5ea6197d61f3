package gang

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// Problem is the part of one gang that lacks room, and the cluster.
type Problem struct {
	// Input has the pods in its groups, the oldest first.
	planner.Input
	// Required is how many of the pods must be placed.
	Required int
	// Zones are those in which the gang has members or room already.
	Zones []string
	// These are as in a Gang.
	SingleZone, BuysNothing bool
	Refusals                []Refusal
}

// Solution is a plan for a gang, or why there is none.
type Solution struct {
	// Plan has no unplaced pod. It is nil if the required pods cannot all be placed.
	Plan *planner.Plan
	// Pods counts the pods that it places, and Zone is set if it was kept to one zone.
	Pods   int
	Zone   string
	Reason string
}

// Solve places all of the pods, or else as many as are required, or else none. It tries each zone by itself and
// takes the best. Only if no zone can hold the pods does it let them span zones.
func Solve(ctx context.Context, p Problem) (Solution, error) {
	// The default spread would work against the wish for one zone.
	p.Cheapest = true
	if p.BuysNothing {
		p.Pools = nil
	}
	sizes := slices.Compact([]int{countPods(p.Groups), p.Required})
	stages := [][]string{p.candidateZones()}
	if !p.SingleZone {
		stages = append(stages, []string{anyZone})
	}
	nearest := partialPlan{placed: -1, reason: "no zone is open to it"}
	for _, zones := range stages {
		for _, pods := range sizes {
			best, partial, err := p.solveInBest(ctx, zones, pods)
			if err == nil && best.Plan != nil && best.Zone == anyZone && len(p.Refusals) > 0 && !spansZones(best.Plan) {
				// Its pools or its pods allow only one zone, so it would ask again for what was refused there.
				best, partial, err = p.refusedEverywhere().solveInBest(ctx, zones, pods)
			}
			if err != nil || best.Plan != nil {
				return best, err
			}
			if pods == p.Required && partial.placed >= 0 {
				nearest = partial
			}
		}
	}
	return Solution{Reason: p.explain(nearest)}, nil
}

// spansZones reports whether the plan's new nodes may be launched in more than one zone.
func spansZones(plan *planner.Plan) bool {
	zones := sets.New[string]()
	for i := range plan.Nodes {
		zones.Insert(plan.Nodes[i].Zones...)
	}
	return zones.Len() > 1
}

// refusedEverywhere returns the problem with refusals that also bind a plan which may use every zone.
func (p Problem) refusedEverywhere() Problem {
	p.Refusals = slices.Clone(p.Refusals)
	for i := range p.Refusals {
		p.Refusals[i].AcrossZones = true
	}
	return p
}

// anyZone stands for all zones at once.
const anyZone = ""

// partialPlan is how many pods a plan placed, and why it left the others out.
type partialPlan struct {
	placed int
	reason string
}

// solveInBest returns the best whole plan for so many pods among those of each zone, and the partial one that places most.
func (p Problem) solveInBest(ctx context.Context, zones []string, pods int) (best Solution, nearest partialPlan, err error) {
	nearest.placed = -1
	for _, zone := range zones {
		plan, err := p.solveIn(ctx, zone, pods)
		if err != nil {
			return Solution{}, partialPlan{}, err
		}
		if len(plan.Unplaced) == 0 {
			if best.Plan == nil || comparePlans(plan, best.Plan) < 0 {
				best = Solution{Plan: plan, Pods: pods, Zone: zone}
			}
			continue
		}
		placed := pods
		for _, unplaced := range plan.Unplaced {
			placed -= len(unplaced.Names)
		}
		if placed > nearest.placed {
			nearest = partialPlan{placed, plan.Unplaced[0].Reason}
		}
	}
	return best, nearest, nil
}

// solveIn plans for so many pods in one zone. It takes the oldest, and later ones in place of those that cannot be placed.
func (p Problem) solveIn(ctx context.Context, zone string, pods int) (*planner.Plan, error) {
	for {
		plan, err := planner.Solve(ctx, p.inputFor(zone, pods))
		if err != nil || len(plan.Unplaced) == 0 {
			return plan, err
		}
		if p.Groups = withoutUnplaced(p.Groups, plan); countPods(p.Groups) < pods {
			return plan, nil
		}
	}
}

// withoutUnplaced ends each group before the first of its pods that the plan left out, since the later ones would fare no better.
func withoutUnplaced(groups []nodeless.Group, plan *planner.Plan) []nodeless.Group {
	unplaced := sets.New[string]()
	for _, share := range plan.Unplaced {
		unplaced.Insert(share.Names...)
	}
	groups = slices.Clone(groups)
	for i := range groups {
		if first := slices.IndexFunc(groups[i].Names, unplaced.Has); first >= 0 {
			groups[i].Names = groups[i].Names[:first]
		}
	}
	return groups
}

func (p Problem) explain(nearest partialPlan) string {
	where := ""
	if p.SingleZone {
		where = " in one zone"
	}
	share := fmt.Sprintf("%d of the %d pods that need it", max(nearest.placed, 0), p.Required)
	if p.Required == 1 {
		share = "no pod, and one needs it"
	}
	if p.BuysNothing {
		return fmt.Sprintf("the nodes that exist have room%s for %s", where, share)
	}
	return fmt.Sprintf("room can be had%s for %s: %s", where, share, nearest.reason)
}

// comparePlans puts first the plan that keeps to the pools of more weight, and then the cheaper.
func comparePlans(a, b *planner.Plan) int {
	minWeight := func(plan *planner.Plan) int32 {
		weight := int32(math.MaxInt32)
		for i := range plan.Nodes {
			weight = min(weight, ptr.Deref(plan.Nodes[i].Pool.Spec.Weight, 0))
		}
		return weight
	}
	return cmp.Or(cmp.Compare(minWeight(b), minWeight(a)), cmp.Compare(a.HourlyCost(), b.HourlyCost()))
}

// candidateZones returns, sorted, the zones that could hold the whole gang.
func (p Problem) candidateZones() []string {
	if len(p.Zones) > 1 {
		return nil
	}
	zones := sets.New(p.Zones...)
	if zones.Len() == 0 {
		for _, node := range p.Cluster.Nodes {
			if !node.Closed {
				zones.Insert(node.Node.Labels[corev1.LabelTopologyZone])
			}
		}
		for _, pool := range p.Pools {
			for i := range pool.InstanceTypes {
				for _, o := range pool.InstanceTypes[i].Offerings {
					zones.Insert(o.Zone)
				}
			}
		}
	}
	return sets.List(zones.Delete(anyZone))
}

// inputFor asks for room for the first so many pods in one zone. The other zones take no pods, but stay in the input.
// They count for a topology spread, so a gang that must spread is not planned into a zone where it could not bind.
func (p Problem) inputFor(zone string, pods int) planner.Input {
	in := p.Input
	in.Groups = firstPods(p.Groups, pods)
	if zone != anyZone {
		in.Cluster.Nodes = slices.Clone(in.Cluster.Nodes)
		for i := range in.Cluster.Nodes {
			node := &in.Cluster.Nodes[i]
			node.Closed = node.Closed || node.Node.Labels[corev1.LabelTopologyZone] != zone
		}
	}
	refusals := slices.DeleteFunc(slices.Clone(p.Refusals), func(r Refusal) bool { return !r.appliesTo(zone, pods) })
	// Pools of one node class share their instance types, by which the planner saves work.
	narrowed := map[*offering.InstanceType][]offering.InstanceType{}
	in.Pools = slices.Clone(in.Pools)
	for i, pool := range in.Pools {
		if len(pool.InstanceTypes) == 0 {
			continue
		}
		first := &pool.InstanceTypes[0]
		if len(narrowed[first]) != len(pool.InstanceTypes) {
			narrowed[first] = narrow(pool.InstanceTypes, zone, refusals)
		}
		in.Pools[i].InstanceTypes = narrowed[first]
	}
	return in
}

// narrow returns a copy of the types, in which the offerings that the gang is not to use are unavailable.
func narrow(instanceTypes []offering.InstanceType, zone string, refusals []Refusal) []offering.InstanceType {
	instanceTypes, elsewhere := slices.Clone(instanceTypes), "the gang is to be in "+zone
	for i := range instanceTypes {
		t := &instanceTypes[i]
		t.Offerings = slices.Clone(t.Offerings)
		for j := range t.Offerings {
			o := &t.Offerings[j]
			if o.CapacityType != offering.Reserved {
				// Outside reservations, a stock limits an offering to one launch after a shortage. A whole fleet counts as one.
				o.Stock = nil
			}
			if zone != anyZone && o.Zone != zone {
				o.Unavailable = elsewhere
			} else if at := slices.IndexFunc(refusals, func(r Refusal) bool { return r.covers(t.Name, o) }); at >= 0 {
				o.Unavailable = cmp.Or(o.Unavailable, refusals[at].Reason)
			}
		}
	}
	return instanceTypes
}

func countPods(groups []nodeless.Group) (pods int) {
	for i := range groups {
		pods += len(groups[i].Names)
	}
	return pods
}

func firstPods(groups []nodeless.Group, pods int) (first []nodeless.Group) {
	for _, group := range groups {
		if group.Names = group.Names[:min(len(group.Names), pods)]; len(group.Names) > 0 {
			first, pods = append(first, group), pods-len(group.Names)
		}
	}
	return first
}
