package model

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// Pool is a NodePool and the templates of the nodes that it can launch.
type Pool struct {
	NodePool *karpv1.NodePool
	// Index is its position in Problem.Pools.
	Index  int
	Weight int
	// Unusable, if set, is why the pool launches nothing. It then has no limits and no templates.
	Unusable string
	Catalog  *Catalog
	// InstanceRequirements are its requirements and labels on the keys that come with the instance.
	// CustomRequirements are the rest, whose values the planner chooses.
	InstanceRequirements, CustomRequirements []karpv1.Requirement
	// MinValues are those of InstanceRequirements.
	MinValues []MinValues
	Limits    []Limit
	Templates []*Template
	// LabelSetLimit is set if Templates leave out some combinations of values for its custom labels. It is how many a plan may have.
	LabelSetLimit int

	// SpreadsByDefault is set unless the pool has turned the default spread off.
	SpreadsByDefault bool
	// Component is equal for pools that some pod could choose between, directly or through other pools.
	// The cost of the default spread is judged for each component by itself.
	Component int
}

// Limit is one of a pool's limits.
type Limit struct {
	Resource corev1.ResourceName
	// Budget is the index into Problem.Budgets of what is left of it.
	Budget int
}

// NewPool reads a NodePool's requirements. The caller adds its limits and templates.
func NewPool(nodePool *karpv1.NodePool, catalog *Catalog) *Pool {
	p := &Pool{NodePool: nodePool, Weight: int(ptr.Deref(nodePool.Spec.Weight, 0)), Catalog: catalog, SpreadsByDefault: nodePool.SpreadsByDefault()}
	add := func(r karpv1.Requirement) {
		r.Key = karpv1.CanonicalLabel(r.Key)
		if !catalog.SetsLabel(r.Key) {
			p.CustomRequirements = append(p.CustomRequirements, r)
			return
		}
		p.InstanceRequirements = append(p.InstanceRequirements, r)
		if r.MinValues != nil {
			p.MinValues = append(p.MinValues, MinValues{Key: r.Key, Count: *r.MinValues})
		}
	}
	template := &nodePool.Spec.Template
	for _, r := range template.Spec.Requirements {
		add(r)
	}
	for _, key := range slices.Sorted(maps.Keys(template.Labels)) {
		add(karpv1.Requirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{template.Labels[key]}})
	}
	return p
}

// Name is the NodePool's name.
func (p *Pool) Name() string { return p.NodePool.Name }

// BalancesZones reports whether the default spread is to keep every zone to half of the pool's replicas.
func (p *Pool) BalancesZones() bool {
	zones := make([]int, 0, BalancedZones)
	for _, t := range p.Templates {
		if len(zones) < BalancedZones && !slices.Contains(zones, t.Zone) {
			zones = append(zones, t.Zone)
		}
	}
	return p.SpreadsByDefault && len(zones) == BalancedZones
}
