package planner

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

// PoolNamed returns the element of pools that has this name, or nil.
func PoolNamed(pools []Pool, name string) *Pool {
	if i := slices.IndexFunc(pools, func(p Pool) bool { return p.NodePool.Name == name }); i >= 0 {
		return &pools[i]
	}
	return nil
}

// NodePoolOf returns the claim's NodePool, or nil if it is not among the pools.
func NodePoolOf(pools []Pool, claim *karpv1.NodeClaim) *karpv1.NodePool {
	if pool := PoolNamed(pools, claim.Labels[karpv1.LabelNodePool]); pool != nil {
		return pool.NodePool
	}
	return nil
}

// Charge counts a node against its pool's limits, or with -1 releases it. It changes the pool's
// element of pools, and nothing that a copy of the slice shares.
func Charge(pools []Pool, name string, capacity corev1.ResourceList, nodes int64) {
	pool := PoolNamed(pools, name)
	if pool == nil {
		return
	}
	used := cluster.Resources{}
	for resource := range pool.NodePool.Spec.Limits {
		amount := cluster.Amount(resource, capacity[resource])
		if resource == karpv1.ResourceNodes {
			amount = 1
		}
		used[resource] = max(cluster.Amount(resource, pool.Used[resource])+nodes*amount, 0)
	}
	pool.Used = used.List()
}

// Draw takes one launch from an offering's stock, if it has one, in every pool that offers it. Like Charge, it changes
// nothing that a copy of the slice shares.
func Draw(pools []Pool, stock *offering.Stock) {
	if stock == nil {
		return
	}
	drawsOnIt := func(o offering.Offering) bool { return o.Stock != nil && o.Stock.Name == stock.Name }
	draw := func(o *offering.Offering) { o.Stock = &offering.Stock{Name: stock.Name, Left: o.Stock.Left - 1} }
	replaceInstanceTypes(pools, func(pool Pool) []offering.InstanceType { return pool.WithOfferings(drawsOnIt, draw).InstanceTypes })
}

// replaceInstanceTypes gives each pool the instance types that the function returns for it. Pools that share theirs, as those
// of one node class do, go on sharing them, since the planner then reads them only once.
func replaceInstanceTypes(pools []Pool, replacement func(Pool) []offering.InstanceType) {
	type sharedTypes struct {
		first *offering.InstanceType
		count int
	}
	replaced := map[sharedTypes][]offering.InstanceType{}
	for i, pool := range pools {
		if len(pool.InstanceTypes) == 0 {
			continue
		}
		shared := sharedTypes{&pool.InstanceTypes[0], len(pool.InstanceTypes)}
		if replaced[shared] == nil {
			replaced[shared] = replacement(pool)
		}
		pools[i].InstanceTypes = replaced[shared]
	}
}

// WithOfferings returns a copy of the pool in which the selected offerings are changed.
func (p Pool) WithOfferings(selects func(offering.Offering) bool, change func(*offering.Offering)) Pool {
	p.InstanceTypes = slices.Clone(p.InstanceTypes)
	for i := range p.InstanceTypes {
		t := &p.InstanceTypes[i]
		if !slices.ContainsFunc(t.Offerings, selects) {
			continue
		}
		t.Offerings = slices.Clone(t.Offerings)
		for j := range t.Offerings {
			if selects(t.Offerings[j]) {
				change(&t.Offerings[j])
			}
		}
	}
	return p
}
