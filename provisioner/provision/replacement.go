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
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// priceNoise is less than any difference in price, and more than a sum's rounding.
const priceNoise = 1e-9

// Replacement implements provisioner.Replacement.
type Replacement struct {
	provisioner *Provisioner
	solver      Solver
	sources     map[holder]bool
	mostCost    float64
	held        []heldPlaces
	// carriesSpare is set by WithSpareRoom.
	carriesSpare bool
	reseated     []seatChange
	// evenIfEmpty has the solver asked although no pod is to move.
	evenIfEmpty bool
}

type heldPlaces struct {
	entry  *entry
	group  nodeless.Key
	places int
}

func (r *Replacement) plan(ctx context.Context) (*question, *planner.Plan, error) {
	q := r.question(time.Now())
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
	return q, plan, nil
}

func (r *Replacement) question(now time.Time) *question {
	p := r.provisioner
	p.mu.Lock()
	defer p.mu.Unlock()
	sites := p.surveyAll(now)
	movers := map[nodeless.Key][]*corev1.Pod{}
	var staying []*site
	for _, s := range sites {
		if !r.sources[s.holder] {
			staying = append(staying, s)
			continue
		}
		s.leaving = true
		for _, pod := range s.pods {
			if workload.Movable(pod) {
				key := p.ledger.Key(pod)
				movers[key] = append(movers[key], pod)
			}
		}
	}
	q := p.newQuestion(sites)
	q.Pools = p.pools(staying, now)
	for i := range q.Cluster.Nodes {
		// Pods that moved to a drifted node would have to move again.
		node := &q.Cluster.Nodes[i]
		if claim := q.sites[node.Node.Name].claim; claim != nil && condition.IsTrue(claim, karpv1.ConditionDrifted) {
			node.Closed = true
		}
	}
	for _, key := range slices.Sorted(maps.Keys(movers)) {
		p.ask(q, key, movers[key])
	}
	if r.carriesSpare {
		r.askForSpare(q, sites)
	}
	return q
}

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
	r.setMoving(true)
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
			if need[name] > 0 {
				s.ceded[name] = min(amount, need[name])
				need[name] -= s.ceded[name]
			}
		}
	}
}

func (r *Replacement) setMoving(moving bool) {
	p := r.provisioner
	p.mu.Lock()
	defer p.mu.Unlock()
	for h := range r.sources {
		if e := p.book[h]; e != nil {
			e.moving, e.wasChosen, e.stranded, e.handedOver = moving, false, nil, sets.New[types.UID]()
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
				e.handedOver.Insert(pod.UID)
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
	r.setMoving(false)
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
