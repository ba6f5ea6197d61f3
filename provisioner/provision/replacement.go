package provision

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/drain"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

// priceNoise is less than any difference in price, and more than a sum's rounding.
const priceNoise = 1e-9

// Replacement implements provisioner.Replacement.
type Replacement struct {
	provisioner *Provisioner
	reason      karpv1.DisruptionReason
	solver      Solver
	sources     map[holder]bool
	mostCost    float64
	held        []heldPlaces
	// together is what the last plan's verification found.
	together map[workload.ID]int
	// carriesSpare is set by WithSpareRoom.
	carriesSpare bool
	reseated     []seatChange
	// evenIfEmpty has the solver asked although no pod is to move.
	evenIfEmpty bool
	// pending is set by AlsoFor, and only by OnlyFor.
	pending, only []*corev1.Pod
}

type heldPlaces struct {
	entry  *entry
	group  nodeless.Key
	places int
}

func (r *Replacement) plan(ctx context.Context) (*question, *planner.Plan, error) {
	view := r.provisioner.env.Workloads.View()
	q, sources := r.question(view)
	if len(q.Groups) == 0 && !r.evenIfEmpty {
		return q, &planner.Plan{}, nil
	}
	plan, err := solve(ctx, r.solver, q.Input)
	if err != nil {
		return nil, nil, err
	}
	if len(plan.Unplaced) > 0 {
		first := plan.Unplaced[0]
		return nil, nil, fmt.Errorf("pod %s/%s has nowhere to go: %s", first.Group.Pod.Namespace, first.Names[0], first.Reason)
	}
	r.together, err = drain.Verify(ctx, drain.Move{Input: q.Input, Plan: plan, Nodes: sources,
		Limit: func(pod *corev1.Pod) workload.Limit { return view.Limit(pod, workload.MotiveOf(r.reason)) }})
	return q, plan, err
}

// question returns what is to be planned, and the nodes that the pods leave.
func (r *Replacement) question(view *workload.View) (*question, []drain.Node) {
	p := r.provisioner
	p.mu.Lock()
	defer p.mu.Unlock()
	sites := p.surveyAll(view.Now)
	movers := map[nodeless.Key][]*corev1.Pod{}
	var staying []*site
	var sources []drain.Node
	var lastExpiry time.Time
	for _, s := range sites {
		if !r.sources[s.holder] {
			staying = append(staying, s)
			continue
		}
		if r.nodesStay() {
			staying = append(staying, s)
		}
		s.leaving = true
		p.splitPods(view, s, r.needsRoom(view, s))
		for _, l := range s.leavers {
			movers[l.key] = append(movers[l.key], l.pod)
		}
		if s.node != nil {
			sources = append(sources, r.drainOf(s))
		}
		if r.reason == provisioner.ReasonExpired {
			lastExpiry, _ = provisioner.Expiry(s.claim)
		}
	}
	for _, pod := range r.pending {
		movers[p.Key(pod)] = append(movers[p.Key(pod)], pod)
	}
	q := p.newQuestion(sites)
	q.Pools = p.pools(staying, view.Now)
	for i := range q.Cluster.Nodes {
		node := &q.Cluster.Nodes[i]
		if claim := q.sites[node.Node.Name].claim; claim != nil && goesNext(claim, lastExpiry, view.Now) {
			node.Closed = true
		}
	}
	for _, key := range slices.Sorted(maps.Keys(movers)) {
		p.ask(q, key, movers[key])
	}
	if r.carriesSpare {
		r.askForSpare(q, sites)
	}
	return q, sources
}

// needsRoom returns the test for the pods that the replacement is for. Consolidation shows room for every
// pod. A node that has to go leaves out the pods that stay until its deadline, or that nothing replaces.
func (r *Replacement) needsRoom(view *workload.View, source *site) func(*corev1.Pod) bool {
	if r.nodesStay() {
		return r.moves
	}
	if workload.MotiveOf(r.reason) == workload.Saving {
		return workload.Movable
	}
	grace, finite := source.claim.Spec.TerminationGracePeriod.Get()
	if !finite || !provisioner.UsesGracePeriod(r.reason) {
		// The move waits until all of the pods may go.
		return view.HasSuccessor
	}
	return view.NeedsRoom(source.pods, workload.Drain{Motive: workload.Renewal, Began: view.Now, Deadline: view.Now.Add(grace)})
}

// goesNext reports whether pods that moved to the claim's node would soon have to move again. A node that is
// replaced ahead of its expiry gives that expiry, since the nodes that expire at about the same time follow it.
func goesNext(claim *karpv1.NodeClaim, sourceExpiry, now time.Time) bool {
	expiry, finite := provisioner.Expiry(claim)
	return cluster.DueForReplacement(claim, now) || finite && !sourceExpiry.IsZero() && expiry.Sub(sourceExpiry) <= sourceExpiry.Sub(now)/2
}

// Together implements provisioner.Replacement.
func (r *Replacement) Together() map[workload.ID]int { return r.together }

// Reserve plans again on the cluster as it is now, and holds that plan if it costs no more.
func (r *Replacement) Reserve(ctx context.Context, annotations map[string]string) ([]string, error) {
	p := r.provisioner
	if err := p.awaitLoaded(ctx); err != nil {
		return nil, err
	}
	q, plan, orders, err := r.commit(ctx, annotations)
	if err != nil {
		return nil, err
	}
	errs := []error{p.place(ctx, orders)}
	var destinations []string
	for _, o := range orders {
		destinations = append(destinations, o.claim.Name)
	}
	for _, placement := range plan.Existing {
		s := q.sites[placement.NodeName]
		errs = append(errs, p.store(ctx, s.holder))
		if s.claim != nil {
			destinations = append(destinations, s.claim.Name)
		}
	}
	p.announce(ctx, q, plan, orders)
	return destinations, errors.Join(errs...)
}

func (r *Replacement) commit(ctx context.Context, annotations map[string]string) (*question, *planner.Plan, []*order, error) {
	p := r.provisioner
	p.planning.Lock()
	defer p.planning.Unlock()
	q, plan, err := r.plan(ctx)
	if err != nil {
		return nil, nil, nil, err
	}
	if cost := plan.HourlyCost(); cost > r.mostCost+priceNoise {
		return nil, nil, nil, fmt.Errorf("the replacement now costs $%.4f an hour, not $%.4f", cost, r.mostCost)
	}
	orders, err := p.commit(q, plan, annotations)
	if err != nil {
		return nil, nil, nil, err
	}
	r.cede(q, plan)
	r.setMoving(q)
	note := func(e *entry, shares []planner.Share) {
		for _, share := range shares {
			if buffer, spare := headroom.Of(share.Group.Pod); spare {
				r.reseated = append(r.reseated, seatChange{e, buffer, len(share.Names)})
				continue
			}
			r.held = append(r.held, heldPlaces{entry: e, group: share.Group.Key, places: len(share.Names)})
		}
	}
	for _, o := range orders {
		note(o.entry, o.node.Pods)
	}
	for _, placement := range plan.Existing {
		note(q.sites[placement.NodeName].entry, placement.Pods)
	}
	r.leaveSeats()
	p.keep(ctx)
	return q, plan, orders, nil
}

// cede hands the sources' share of their pools' limits to the new nodes. The rest stays theirs until
// they are deleted, because the move may yet be dropped.
func (r *Replacement) cede(q *question, plan *planner.Plan) {
	p := r.provisioner
	p.mu.Lock()
	defer p.mu.Unlock()
	needed := map[string]cluster.Resources{}
	for i := range plan.Nodes {
		pool := plan.Nodes[i].Pool.Name
		if needed[pool] == nil {
			needed[pool] = cluster.Resources{}
		}
		needed[pool].Add(amounts(plan.Nodes[i].Charge), 1)
	}
	for _, s := range q.sites {
		if !r.sources[s.holder] {
			continue
		}
		need := needed[s.claim.Labels[karpv1.LabelNodePool]]
		s.ceded = cluster.Resources{}
		for name, amount := range amounts(p.charge(s)) {
			if need[name] > 0 && !r.nodesStay() {
				s.ceded[name] = min(amount, need[name])
				need[name] -= s.ceded[name]
			}
		}
	}
}

// setMoving marks the sources as moving, with room reserved for the pods of the question. Nil takes that back.
func (r *Replacement) setMoving(q *question) {
	p := r.provisioner
	p.mu.Lock()
	defer p.mu.Unlock()
	reservedFor := map[types.UID]bool{}
	if q != nil {
		for _, pods := range q.pods {
			for _, pod := range pods {
				reservedFor[pod.UID] = false
			}
		}
	}
	for h := range r.sources {
		if e := p.book[h]; e != nil {
			e.moving, e.wasChosen, e.stranded, e.reservedFor = q != nil, false, nil, reservedFor
		}
	}
}

// Holds fails if, since Reserve, a pod that is to move has lost its place. It does no I/O.
func (r *Replacement) Holds() error {
	p := r.provisioner
	p.mu.Lock()
	defer p.mu.Unlock()
	for h := range r.sources {
		if e := p.book[h]; e != nil && e.stranded != nil {
			return fmt.Errorf("the room held for pod %s/%s is gone", e.stranded.Namespace, e.stranded.Name)
		}
	}
	return nil
}

// HandOver implements provisioner.Replacement.
func (r *Replacement) HandOver(ctx context.Context, pods []*corev1.Pod) {
	p := r.provisioner
	p.mu.Lock()
	for h := range r.sources {
		if e := p.book[h]; e != nil && e.moving {
			for _, pod := range pods {
				e.reservedFor[pod.UID] = true
			}
		}
	}
	p.mu.Unlock()
	// The scheduler must know before the first successor comes.
	p.keep(ctx)
}

// Release implements provisioner.Replacement.
func (r *Replacement) Release(ctx context.Context) error {
	p, held := r.provisioner, r.held
	r.held = nil
	r.setMoving(nil)
	p.mu.Lock()
	r.returnSeats()
	for _, h := range held {
		if pl := h.entry.find(h.group); pl != nil {
			h.entry.shrink(pl, min(h.places, pl.Count), released)
		}
	}
	p.mu.Unlock()
	p.keep(ctx)
	var errs []error
	for _, h := range held {
		errs = append(errs, p.store(ctx, h.entry.holder))
	}
	return errors.Join(errs...)
}
