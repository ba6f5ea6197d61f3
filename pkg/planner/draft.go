package planner

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// draft is a purchase written out as nodes and moves, for the filters to verify.
type draft struct {
	*purchase
	offers []offer
	// nodes has the hosts, then the bins; planned has the bins alone.
	nodes   []cluster.Node
	planned []Node
	moves   []Assignment
	// movers has the demand of each move.
	movers []*demand
}

// arrange settles, at no cost, which pods share a bin and which zone each bin is in.
func (p *purchase) arrange() *purchase {
	p.grade()
	p.scatter()
	p.chooseZones()
	if slices.Contains(p.methods, twoReplicas) {
		p.balanceZones()
	}
	return p
}

func (p *purchase) draft() *draft {
	d := &draft{purchase: p, offers: p.offers()}
	for _, h := range p.hosts {
		d.nodes = append(d.nodes, h.Node)
	}
	type seats struct{ node, count int }
	seatsOf := map[*parcel][]seats{}
	for n, b := range p.bins {
		for _, l := range b.lots {
			seatsOf[l.parcel] = append(seatsOf[l.parcel], seats{len(d.nodes), l.count})
		}
		d.nodes, d.planned = append(d.nodes, d.expected(n)), append(d.planned, d.offers[n].node(p.keys))
	}
	for _, s := range p.steps {
		if s.host != nil {
			d.add(s.demand, s.host.index, s.count)
			continue
		}
		for left := s.count; left > 0 && len(seatsOf[s.parcel]) > 0; {
			next := &seatsOf[s.parcel][0]
			count := min(left, next.count)
			d.add(s.demand, next.node, count)
			if left -= count; s.parcel.bundled {
				break
			}
			if next.count -= count; next.count == 0 {
				seatsOf[s.parcel] = seatsOf[s.parcel][1:]
			}
		}
	}
	return d
}

func (d *draft) add(mover *demand, node, count int) {
	d.moves, d.movers = append(d.moves, Assignment{Pod: mover.group.Pod, Node: node, Count: count}), append(d.movers, mover)
}

// expected returns the node that a bin will be if Fleet makes the tightest choice in every resource.
func (d *draft) expected(n int) cluster.Node {
	planned := d.bins[n].launch
	at := planned.site
	node := cluster.Node{VolumeLimits: maps.Clone(planned.machine.VolumeLimits), Node: ExpectedNode(fmt.Sprintf("%s-%d", unbornName, n),
		at.labels, at.node.Spec.Taints, planned.machine.InstanceType, *planned.Offering)}
	for _, daemon := range at.daemons {
		node.Pods = append(node.Pods, daemon.pod)
	}
	allocatable := make(corev1.ResourceList, len(d.dims))
	for r, name := range d.dims {
		least := planned.room[r]
		for _, l := range d.offers[n].all {
			least = min(least, l.room[r])
		}
		if driver, attachments := attachmentDriver(name); !attachments {
			allocatable[name] = cluster.Quantity(name, least+at.overhead[r])
		} else if node.VolumeLimits != nil && least < unbounded {
			node.VolumeLimits[driver] = int32(least)
		}
	}
	node.Node.Status.Allocatable = allocatable
	return node
}

// verify returns what the filters refuse, and the moves onto nodes that fall short of a strict minValues.
func (d *draft) verify(ctx context.Context) ([]Refusal, error) {
	var refusals []Refusal
	for n, move := range d.moves {
		if bin := move.Node - len(d.hosts); bin >= 0 && d.planned[bin].MinValuesRelaxed && !d.in.RelaxMinValues {
			refusals = append(refusals, Refusal{Assignment: n, Count: move.Count,
				Reason: "too few instance types are left within the limits to meet minValues"})
		}
	}
	if len(refusals) > 0 || len(d.moves) == 0 {
		return refusals, nil
	}
	return d.in.Filters.Verify(ctx, d.nodes, d.moves)
}

// plan names the pods of a verified draft.
func (d *draft) plan() *Plan {
	shares := make([][]Share, len(d.nodes))
	type seat struct{ demand, node int }
	counts, order := map[seat]int{}, []seat(nil)
	for n, move := range d.moves {
		s := seat{d.movers[n].index, move.Node}
		if counts[s] == 0 {
			order = append(order, s)
		}
		counts[s] += move.Count
	}
	slices.SortStableFunc(order, func(a, b seat) int { return a.demand - b.demand })
	named := make([]int, len(d.demands))
	requests := make([]cluster.Resources, len(d.bins))
	for n, b := range d.bins {
		requests[n] = cluster.Resources{}
		for _, daemon := range b.launch.site.daemons {
			requests[n].Add(daemon.requests, 1)
		}
	}
	for _, s := range order {
		mover, count := d.demands[s.demand], counts[s]
		shares[s.node] = append(shares[s.node], Share{mover.group, slices.Clip(mover.names[named[s.demand]:][:count])})
		named[s.demand] += count
		if bin := s.node - len(d.hosts); bin >= 0 {
			requests[bin].Add(mover.Requests, count)
		}
	}

	plan := &Plan{Nodes: d.planned}
	for n, h := range d.hosts {
		if len(shares[n]) > 0 {
			plan.Existing = append(plan.Existing, Placement{h.Node.Node.Name, shares[n]})
		}
	}
	for n := range plan.Nodes {
		maps.DeleteFunc(requests[n], func(name corev1.ResourceName, _ int64) bool { _, ok := attachmentDriver(name); return ok })
		plan.Nodes[n].Pods, plan.Nodes[n].Requests = shares[len(d.hosts)+n], requests[n].List()
	}
	why := newExplainer(d.purchase)
	for _, mover := range d.demands {
		if rest := mover.names[named[mover.index]:]; len(rest) > 0 && !d.stopped() {
			reason, pools := why.reason(mover)
			plan.Unplaced = append(plan.Unplaced, Unplaced{Share{mover.group, rest}, reason, pools})
		}
	}
	return plan
}
