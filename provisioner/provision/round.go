package provision

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// round plans for the batch, and starts to buy. A thousand claims take a while to create, and the next
// round need not wait for that, since they are in the book.
func (p *Provisioner) round(ctx context.Context) error {
	q, plan, orders, err := p.decide(ctx)
	if err != nil || plan == nil {
		return err
	}
	p.buying.Go(func() {
		err := reconcile.Safely(func() error {
			defer p.spare.wake()
			defer p.announce(ctx, q, plan, orders)
			return p.place(ctx, orders)
		})
		if err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Could not provision; will retry")
		}
	})
	return nil
}

func (p *Provisioner) decide(ctx context.Context) (*question, *planner.Plan, []*order, error) {
	p.planning.Lock()
	defer p.planning.Unlock()
	defer p.ledger.EndPlanning()
	q := p.closeBatch(time.Now())
	if q == nil || len(q.Groups) == 0 {
		return nil, nil, nil, nil
	}
	logger := klog.FromContext(ctx)
	logger.V(2).Info("Closed a batch", "groups", len(q.Groups))
	defer measureBatch(q.Groups)()
	plan := p.triage.solveWhatCanBe(ctx, q.Input)
	if len(plan.Nodes) > 0 {
		logger.Info("Planned new nodes", "groups", len(q.Groups), "nodes", len(plan.Nodes), "dollarsPerHour", fmt.Sprintf("%.4f", plan.HourlyCost()))
	}
	orders, err := p.commit(q, plan, nil)
	if err != nil {
		return nil, nil, nil, err
	}
	p.judge(q, plan)
	p.keep(ctx)
	return q, plan, orders, nil
}

// closeBatch asks for room for exactly those pods that have neither a node nor a slot.
func (p *Provisioner) closeBatch(now time.Time) *question {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.classesArePending(now) {
		return nil
	}

	// The pods are read before the nodes, and those that have found one in between are left out.
	demand := p.ledger.Demand()
	pending := p.ledger.BeginPlanning(slices.Collect(maps.Keys(demand)))
	sites := p.surveyAll(now)
	leaveOutPlaced(pending, sites)
	for key, d := range demand {
		d.Count = len(pending[key])
		demand[key] = d
	}
	all := p.weigh(sites, demand)
	p.releaseSurpluses(all, staleSurplus, now)
	if p.putOff() {
		return nil
	}
	p.batch = batch{}

	q := p.newQuestion(sites)
	q.countOnTerminated()
	q.Pools = p.pools(sites, now)
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if b := all[key]; p.isDue(key, b, now) {
			unserved := b.unserved()
			short := min(max(b.stuck()-b.available(), 0), unserved)
			p.ask(q, key, slices.Concat(pending[key][:short], b.draining[:unserved-short]))
		}
	}
	return q
}

func leaveOutPlaced(pending map[nodeless.Key][]*corev1.Pod, sites []*site) {
	placed := map[types.UID]bool{}
	for _, pods := range pending {
		for _, pod := range pods {
			placed[pod.UID] = false
		}
	}
	for _, s := range sites {
		for _, pod := range s.pods {
			if _, wasPending := placed[pod.UID]; wasPending {
				placed[pod.UID] = true
			}
		}
	}
	for key, pods := range pending {
		pending[key] = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return placed[pod.UID] })
	}
}

// commit enters a plan in the book, and returns the claims to create.
func (p *Provisioner) commit(q *question, plan *planner.Plan, annotations map[string]string) ([]*order, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	orders := make([]*order, len(plan.Nodes))
	for i := range plan.Nodes {
		var err error
		if orders[i], err = p.newOrder(q, &plan.Nodes[i], annotations, now); err != nil {
			return nil, err
		}
	}
	for _, o := range orders {
		p.book[o.entry.holder] = o.entry
	}
	for _, placement := range plan.Existing {
		s := q.sites[placement.NodeName]
		present := p.ledger.CountPods(slices.Values(s.pods)).Groups
		for _, share := range placement.Pods {
			q.hold(s.entry, share, present[share.Group.Key], now)
		}
		s.amended = s.amended || !s.launched()
		p.storing.Add(string(s.holder))
	}
	return orders, nil
}

func (q *question) hold(e *entry, share planner.Share, present int, now time.Time) {
	if buffer, spare := headroom.Of(share.Group.Pod); spare {
		e.setSeats(e.spare.With(buffer, len(share.Names)))
		return
	}
	pods := q.pods[share.Group.Key]
	move := !slices.ContainsFunc(share.Names, func(name string) bool { return pods[name].Spec.NodeName == "" })
	e.add(share.Group.Key, pods[share.Names[0]], present, len(share.Names), move, now)
}

// judge records for which groups nothing could be bought.
func (p *Provisioner) judge(q *question, plan *planner.Plan) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	verdicts := map[nodeless.Key]*verdict{}
	for _, unplaced := range plan.Unplaced {
		key := unplaced.Group.Key
		if verdicts[key] == nil {
			v := &verdict{reason: unplaced.Reason, at: now, changes: q.changes, told: map[types.UID]bool{}, toldAt: now}
			if last := p.verdicts[key]; last != nil && last.reason == v.reason && now.Sub(last.toldAt) < kube.RemindAfter {
				v.told, v.toldAt = last.told, last.toldAt
			}
			verdicts[key] = v
		}
		verdicts[key].pods += len(unplaced.Names)
	}
	for i := range q.Groups {
		delete(p.verdicts, q.Groups[i].Key)
	}
	maps.Copy(p.verdicts, verdicts)
}

// announce tells the log and each pod what was decided.
func (p *Provisioner) announce(ctx context.Context, q *question, plan *planner.Plan, orders []*order) {
	logger := klog.FromContext(ctx)
	nominate := func(shares []planner.Share, message string) (pods int) {
		for _, share := range shares {
			if headroom.IsSpare(share.Group.Pod) {
				continue
			}
			for _, name := range share.Names {
				p.env.Events.Event(q.pods[share.Group.Key][name], corev1.EventTypeNormal, "Nominated", message)
			}
			pods += len(share.Names)
		}
		return pods
	}
	for _, o := range orders {
		if !o.created {
			continue
		}
		node := o.node
		pods := nominate(node.Pods, fmt.Sprintf("Planned onto %s, a new node of pool %s: %s, %s, in %s, at $%.4f an hour",
			o.entry.holder, node.Pool.Name, node.InstanceType.Name, node.Offering.CapacityType, node.Offering.Zone, node.Offering.Price))
		logger.Info("Created a NodeClaim", "nodeClaim", o.claim.Name, "nodePool", node.Pool.Name, "pods", pods, "sparePods", o.sparePods, "instanceType", node.InstanceType.Name,
			"capacityType", node.Offering.CapacityType, "zone", node.Offering.Zone, "price", node.Offering.Price, "alternatives", len(node.InstanceTypes)-1)
	}
	for _, placement := range plan.Existing {
		h := q.sites[placement.NodeName].holder
		logger.Info("Held room on a node", "holder", h, "pods", nominate(placement.Pods, fmt.Sprintf("Planned onto %s, which has room", h)))
	}
	for _, unplaced := range plan.Unplaced {
		untold := p.untold(q, unplaced)
		for _, pod := range untold {
			p.env.Events.Warning(pod, "FailedScheduling", "No node can be bought for the pod: %s", unplaced.Reason)
		}
		if len(untold) > 0 {
			logger.Info("No node can be bought", "workload", unplaced.Group.Workload(), "pod", klog.KObj(untold[0]), "pods", len(unplaced.Names), "reason", unplaced.Reason)
		}
	}
}

// untold returns the pods that have yet to hear why they get no node, and counts them as told.
func (p *Provisioner) untold(q *question, unplaced planner.Unplaced) []*corev1.Pod {
	p.mu.Lock()
	defer p.mu.Unlock()
	v := p.verdicts[unplaced.Group.Key]
	var untold []*corev1.Pod
	for _, name := range unplaced.Names {
		if pod := q.pods[unplaced.Group.Key][name]; v != nil && !v.told[pod.UID] {
			v.told[pod.UID] = true
			untold = append(untold, pod)
		}
	}
	return untold
}
