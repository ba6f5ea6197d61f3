package report

import (
	"cmp"
	"maps"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/projection"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spend"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// Cost is a part of the bill, today and in the end state, and the evictions that fall to it on the way.
type Cost struct {
	Name            string  `json:"name"`
	HourlyCost      float64 `json:"hourlyCost"`
	FinalHourlyCost float64 `json:"finalHourlyCost"`
	Evictions       int     `json:"evictions"`
}

// PoolCost is what a NodePool's nodes cost, and the evictions from them.
type PoolCost struct {
	Cost
	Nodes      int `json:"nodes"`
	FinalNodes int `json:"finalNodes"`
}

// NamespaceCost is the price of the room that a namespace's pods request, as package spend divides it.
type NamespaceCost struct {
	Cost
	// Pods are those on nodes today, but for those of DaemonSets. PodsToHandOver are those that default-scheduler binds.
	Pods           int `json:"pods"`
	PodsToHandOver int `json:"podsToHandOver"`
}

func dearestFirst(a, b Cost) int {
	return cmp.Or(cmp.Compare(b.HourlyCost, a.HourlyCost), cmp.Compare(a.Name, b.Name))
}

// ofPools returns the nodes that have a NodeClaim.
func ofPools(nodes []projection.Node) []projection.Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n projection.Node) bool { return n.Pool == "" })
}

// entry returns a map's value for a key, which it adds if need be.
func entry[K comparable, V any](values map[K]*V, key K) *V {
	if values[key] == nil {
		values[key] = new(V)
	}
	return values[key]
}

func (o *Outlook) addPools(today []projection.Node, end *projection.Projection) {
	pools := map[string]*PoolCost{}
	for _, n := range ofPools(today) {
		pool := entry(pools, n.Pool)
		pool.HourlyCost, pool.Nodes, o.Nodes = pool.HourlyCost+n.Price, pool.Nodes+1, o.Nodes+1
		if n.Price == 0 {
			o.UnpricedNodes++
		}
	}
	for _, n := range ofPools(end.Nodes) {
		pool := entry(pools, n.Pool)
		pool.FinalHourlyCost, pool.FinalNodes, o.FinalNodes = pool.FinalHourlyCost+n.Price, pool.FinalNodes+1, o.FinalNodes+1
	}
	for _, eviction := range end.Evictions {
		if eviction.Pool != "" {
			entry(pools, eviction.Pool).Evictions++
		}
	}
	o.Pools = []PoolCost{}
	for name, pool := range pools {
		pool.Name, pool.HourlyCost, pool.FinalHourlyCost = name, roundDollars(pool.HourlyCost), roundDollars(pool.FinalHourlyCost)
		o.Pools = append(o.Pools, *pool)
	}
	slices.SortFunc(o.Pools, func(a, b PoolCost) int { return dearestFirst(a.Cost, b.Cost) })
}

// billOf counts a buffer's spare room as idle.
func billOf(nodes []projection.Node) (bill spend.Bill) {
	for _, n := range ofPools(nodes) {
		bill.AddPods(n.Price, n.Node.Node.Status.Allocatable, slices.DeleteFunc(slices.Clone(n.Pods), headroom.IsSpare))
	}
	return bill
}

func (o *Outlook) addNamespaces(in *projection.Input, today []projection.Node, end *projection.Projection) {
	namespaces, before, after := map[string]*NamespaceCost{}, billOf(today), billOf(end.Nodes)
	o.IdleHourlyCost, o.FinalIdleHourlyCost = roundDollars(before.Idle), roundDollars(after.Idle)
	for name, cost := range before.Namespaces {
		entry(namespaces, name).HourlyCost = roundDollars(cost)
	}
	for name, cost := range after.Namespaces {
		entry(namespaces, name).FinalHourlyCost = roundDollars(cost)
	}
	for _, n := range today {
		for _, pod := range n.Pods {
			if !workload.Movable(pod) || headroom.IsSpare(pod) {
				continue
			}
			namespace := entry(namespaces, pod.Namespace)
			if namespace.Pods++; n.Pool != "" && in.CanHandOver(pod) {
				namespace.PodsToHandOver++
			}
		}
	}
	for _, eviction := range end.Evictions {
		entry(namespaces, eviction.Pod.Namespace).Evictions++
	}
	o.Namespaces = []NamespaceCost{}
	for _, name := range slices.Sorted(maps.Keys(namespaces)) {
		namespaces[name].Name = name
		o.Namespaces = append(o.Namespaces, *namespaces[name])
	}
	slices.SortFunc(o.Namespaces, func(a, b NamespaceCost) int { return dearestFirst(a.Cost, b.Cost) })
}
