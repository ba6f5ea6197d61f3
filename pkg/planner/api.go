package planner

import (
	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

// Input is the pods to place, and the cluster and the pools to place them in.
type Input struct {
	Groups  []nodeless.Group
	Pools   []Pool
	Cluster cluster.Objects
	// Leaving are the nodes that some of the groups' pods are moving off, with those pods. They only show
	// how widely a workload was spread, which the plan then keeps. They may be in Cluster too, emptied.
	Leaving []cluster.Node
	// Cheapest spreads replicas by default only as far as that changes no price and no choice of an existing node.
	Cheapest bool
	Filters  Filters
	Options
}

// Options are the user's policies. The zero value holds the defaults.
type Options struct {
	// IgnorePreferences plans by pods' hard constraints alone.
	IgnorePreferences bool
	// RelaxMinValues launches a node even if too few values are left for a pool's minValues.
	RelaxMinValues bool
	// IgnoreDRARequests leaves the pods that have resourceClaims out of every plan.
	IgnoreDRARequests bool
}

// Pool is a NodePool and what it can buy.
type Pool struct {
	NodePool *karpv1.NodePool
	// InstanceTypes are those of the pool's node class; the planner applies the requirements.
	InstanceTypes []offering.InstanceType
	// Used is the capacity, and under karpv1.ResourceNodes the number, of the claims that count
	// against the pool's limits.
	Used corev1.ResourceList
	// Growth is what the pods that are expected in the next minutes will request, with their number under "pods". The
	// pool's new nodes are made larger for them, but no node is added.
	Growth cluster.Resources
	// Unusable, if set, is why the pool launches nothing just now.
	Unusable string
}

// Plan is the planner's answer. Each pod of the input is in it exactly once.
type Plan struct {
	Nodes    []Node
	Existing []Placement
	Unplaced []Unplaced
}

// Node is a node to buy.
type Node struct {
	Pool *karpv1.NodePool
	// InstanceType and Offering are what the plan is priced on.
	InstanceType *offering.InstanceType
	Offering     offering.Offering
	// InstanceTypes and Zones are what Fleet may choose from, the planned one first.
	// Any of these types in any of these zones holds the pods.
	InstanceTypes []string
	Zones         []string
	// Labels are those that the node gets from its pool, whatever Fleet picks.
	Labels map[string]string
	// Requirements are the NodeClaim's: the pool's, narrowed to the choices above.
	Requirements []karpv1.Requirement
	// MinValuesRelaxed is set if Requirements lower a minValues of the pool.
	MinValuesRelaxed bool
	// Requests is the sum over the pods and the DaemonSets.
	Requests corev1.ResourceList
	// Devices counts, by DRA driver, the node's devices that its pods get. Drivers are those that it must wait for.
	Devices map[string]int64
	Drivers []string
	// Charge is the most that the node can count against its pool's limits.
	Charge corev1.ResourceList
	Pods   []Share
}

// Placement puts pods on a node of the snapshot.
type Placement struct {
	NodeName string
	Pods     []Share
}

// Share is some of a group's pods.
type Share struct {
	Group *nodeless.Group
	Names []string
}

// Unplaced is pods for which nothing can be bought.
type Unplaced struct {
	Share
	// Reason says, pool by pool, what stands in the way.
	Reason string
	// Pools is the same for every pool, the nearest miss first. It is empty if the cause lies with none.
	Pools []Objection
}

// Objection is why a pool launches nothing for some pods.
type Objection struct {
	NodePool string `json:"nodePool"`
	Reason   string `json:"reason"`
	// OverLimit is set if a node could be bought but for a limit, or for capacity that has run out.
	OverLimit bool `json:"-"`
}

// HourlyCost is the price of the plan's new nodes, in dollars an hour.
func (p *Plan) HourlyCost() float64 {
	var cost float64
	for i := range p.Nodes {
		cost += p.Nodes[i].Offering.Price
	}
	return cost
}
