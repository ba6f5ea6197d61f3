package planner

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
)

// pool is a NodePool, read for planning.
type pool struct {
	Pool
	weight  int
	catalog *catalog
	// cloud are the requirements on labels that come with the instance, and custom the rest.
	cloud, custom []karpv1.Requirement
	limits        []limit
	sites         []*site
	// index is its place among the solver's pools.
	index, component int
	// spreads is set unless it has turned the default spread off.
	spreads bool
}

// limit is one of a pool's limits, and the budget that tracks it.
type limit struct {
	resource corev1.ResourceName
	budget   int
}

func newPool(in Pool, c *catalog) *pool {
	p := &pool{Pool: in, weight: int(ptr.Deref(in.NodePool.Spec.Weight, 0)), catalog: c, spreads: in.NodePool.SpreadsByDefault()}
	template := &in.NodePool.Spec.Template
	for _, r := range template.Spec.Requirements {
		if r.Key = karpv1.CanonicalLabel(r.Key); c.sets(r.Key) {
			p.cloud = append(p.cloud, r)
		} else {
			p.custom = append(p.custom, r)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(template.Labels)) {
		r := karpv1.Requirement{Key: karpv1.CanonicalLabel(key), Operator: corev1.NodeSelectorOpIn, Values: []string{template.Labels[key]}}
		if c.sets(r.Key) {
			p.cloud = append(p.cloud, r)
		} else {
			p.custom = append(p.custom, r)
		}
	}
	if p.Unusable == "" && in.NodePool.Spec.Replicas != nil {
		p.Unusable = "it has a fixed number of replicas"
	}
	return p
}

// sets reports whether the label comes with the instance, so that a pool can only select by it.
func (c *catalog) sets(key string) bool {
	if karpv1.IsWellKnownLabel(key) || c.outletKeys[key] {
		return true
	}
	return slices.ContainsFunc(c.machines, func(m machine) bool { return m.Labels[key] != "" })
}

func (p *pool) name() string { return p.NodePool.Name }

// balances reports whether no zone is to hold over half of the pool's replicas.
func (p *pool) balances() bool {
	zones := make([]int, 0, BalancedZones)
	for _, at := range p.sites {
		if len(zones) < BalancedZones && !slices.Contains(zones, at.zone) {
			zones = append(zones, at.zone)
		}
	}
	return p.spreads && len(zones) == BalancedZones
}

func (p *pool) remaining(resource corev1.ResourceName) int64 {
	return max(0, cluster.Amount(resource, p.NodePool.Spec.Limits[resource])-cluster.Amount(resource, p.Used[resource]))
}

// allowsMachine and allowsOutlet each apply the requirements on the labels that they decide.
func (p *pool) allowsMachine(requirements []karpv1.Requirement, m *machine) bool {
	for _, r := range requirements {
		if value, ok := m.label(r.Key); !requirement.Allows(r, value, ok) && !p.catalog.outletKeys[r.Key] {
			return false
		}
	}
	return true
}

func (p *pool) allowsOutlet(requirements []karpv1.Requirement, outlet map[string]string) bool {
	for _, r := range requirements {
		if value, ok := outlet[r.Key]; p.catalog.outletKeys[r.Key] && !requirement.Allows(r, value, ok) {
			return false
		}
	}
	return true
}
