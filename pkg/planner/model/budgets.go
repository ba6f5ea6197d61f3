package model

import (
	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// Charge is what the offering counts against its pool's limit on a resource.
func (o *Offering) Charge(resource corev1.ResourceName) int64 {
	if resource == karpv1.ResourceNodes {
		return 1
	}
	return cluster.Amount(resource, o.InstanceType.Capacity[resource])
}

// Draws lists what a node of this offering takes from the budgets. The pool's limits come first, in order.
func (p *Problem) Draws(o *Offering) []pack.Draw {
	var draws []pack.Draw
	for _, limit := range o.Template.Pool.Limits {
		draws = append(draws, pack.Draw{Budget: limit.Budget, PerBin: o.Charge(limit.Resource)})
	}
	if o.Stock != nil {
		draws = append(draws, pack.Draw{Budget: p.StockBudgets[o.Stock.Name], PerBin: 1})
	}
	return append(draws, p.AddressDraws(o)...)
}

// AddressDraws is the part of Draws that is for the addresses of the offering's subnets.
func (p *Problem) AddressDraws(o *Offering) []pack.Draw {
	if !p.ShortOfAddresses(o) {
		return nil
	}
	perNode := int64(1)
	for _, d := range o.Template.Daemons {
		if !d.Pod.Spec.HostNetwork {
			perNode++
		}
	}
	return []pack.Draw{{Budget: p.StockBudgets[o.Addresses.Name], PerBin: perNode, PerPod: 1}}
}

// ShortOfAddresses reports whether the offering's subnets would run out of addresses if each pod of the
// problem got a node to itself.
func (p *Problem) ShortOfAddresses(o *Offering) bool {
	return o.Addresses != nil && o.Addresses.Left < p.PodCount*(2+len(p.Daemons))
}

// Scarce reports whether the offering draws on a stock or on addresses that could run out. A node must not
// be planned as such an offering unless the budgets are charged for it.
func (p *Problem) Scarce(o *Offering) bool { return o.Stock != nil || p.ShortOfAddresses(o) }
