// Package model is a planning problem in the form that the planner's stages work on: resources are
// integer vectors, sets of nodes are bit sets, and equal pods are counts. It also has the rules for
// topology spread and pod affinity (DomainCounts, Constraints) and for the default spread (ReplicaCounts).
//
// Package planner builds a Problem from Kubernetes objects. The stages, and the search in package
// consolidate, only read it.
package model

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// Problem is the pods to place, the nodes that exist and the nodes that can be bought.
//
// Once it is built, only FindSpreadDomains changes what it says, and Solve calls that between attempts.
// It sorts and caches lists of offerings on first use, so it is not safe for concurrent use.
type Problem struct {
	// Dimensions names the resources in every vector of the problem.
	Dimensions Dimensions
	// Groups are the pods to place, and PodCount is their number.
	Groups   []*Group
	PodCount int
	Daemons  []*Daemon
	// Pools are in order of weight, the highest first.
	Pools []*Pool
	// Nodes are those that exist or are launching, the one with the least free CPU first.
	Nodes []*Node
	// Templates has the templates of the pools, and then those of the existing nodes.
	Templates []*Template
	// LabelKeys are the node labels that any pod, volume or DaemonSet reads, in order.
	LabelKeys []string

	// Budgets are the amounts that new nodes may use up together: what is left of each limit of each
	// pool, of each capacity reservation, and of the addresses of nearly full subnets.
	Budgets []int64
	// StockBudgets has the index into Budgets for each offering.Stock, by name.
	StockBudgets map[string]int

	// Counters are indexed by their ID.
	Counters []*Counter
	// Replicas is nil if nothing is spread by default.
	Replicas *Replicas

	// Stopped reports whether the caller has given up. Long loops then end early, and their result is
	// thrown away.
	Stopped func() bool

	// alternatives and frontiers cache the results of Alternatives and Frontier.
	alternatives map[string][]*Offering
	frontiers    map[string][]int32
}

// Node is a node that exists or is launching.
type Node struct {
	cluster.Node
	// Index is its position in Problem.Nodes.
	Index    int
	Template *Template
	// Pool is set only if Problem.Replicas is, and only if the node belongs to a pool.
	Pool *Pool
	// Room is its allocatable, less the requests of its pods.
	Room pack.Vector
	// Counts is how its pods count under the rules that apply to a single node.
	Counts pack.Counts
}

// Daemon is the pod that a DaemonSet would put on a new node.
type Daemon struct {
	Pod      *corev1.Pod
	Requests cluster.Resources
}

// Template stands for all nodes that agree so far on their taints and on the labels in Problem.LabelKeys
// that no pod can tell them apart except by size. Thousands of offerings make a handful of templates, and
// the filters need to judge only those.
//
// A template is either for the new nodes of one pool, or for existing nodes.
type Template struct {
	// ID is its position in Problem.Templates, and its member in a set of templates.
	ID int
	// Node is an example of its nodes.
	Node *corev1.Node
	// ZoneName is "" if nothing in the problem reads the zone. The template then spans zones.
	ZoneName string
	// Zone is an index into Replicas.Zones. It is 0 if nothing is spread by default.
	Zone int
	// AffectsTopology is set if buying a node of this template changes where pods may go on other nodes:
	// it adds a domain to a topology spread, or its DaemonSets' pods count in one. Fleet is then given no
	// choice between this template and another.
	AffectsTopology bool

	// Nodes are its existing nodes.
	Nodes []*Node

	// Pool is nil for a template of existing nodes, and the fields below are then empty.
	Pool *Pool
	// Labels are those that the pool gives the node. A pool that allows several values for a label of its
	// own has several such sets, and LabelSet numbers them.
	Labels   map[string]string
	LabelSet int
	// Daemons run on each node, and Overhead is the sum of their requests.
	Daemons  []*Daemon
	Overhead pack.Vector
	// Counts is how the daemons count under the rules that apply to a single node.
	Counts pack.Counts
	// Offerings includes those that are unavailable. OfferingSets has only the available ones.
	Offerings    []Offering
	OfferingSets []OfferingSet
	// byType is made on first use. See OfferingsOfType.
	byType *offeringsByType
}

// SharesClaimWith reports whether one NodeClaim could be launched as either template.
func (t *Template) SharesClaimWith(other *Template) bool {
	return t.Pool == other.Pool && t.LabelSet == other.LabelSet
}

// Interchangeable reports whether buying a node of one template in place of the other changes nothing for the pods of other nodes.
func (t *Template) Interchangeable(other *Template) bool {
	return t == other || !t.AffectsTopology && !other.AffectsTopology
}

// TemplatesWhere returns the IDs of the templates that pass the test.
func (p *Problem) TemplatesWhere(test func(*Template) bool) bitset.Set {
	passed := bitset.New(len(p.Templates))
	for _, t := range p.Templates {
		if test(t) {
			passed.Add(t.ID)
		}
	}
	return passed
}
