// Package assign is the stage of the planner that settles everything that depends on the order in which
// pods are placed, pod by pod as kube-scheduler would: which pods go on existing nodes, and in which
// topology domains the others need a new node. What it leaves for the next stage, the items, can be
// packed in any order.
package assign

import (
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// Options choose among the ways to assign the same pods. Solve tries several and compares the costs.
type Options struct {
	// GatherZones breaks ties between zones towards the one that has been given the most pods. That may
	// need fewer nodes than the default, which is the one with the fewest.
	GatherZones bool
	// FillColocated sends pods that must share a node with another to the same one until they fill a node. The
	// default is to each in turn.
	FillColocated bool
	// Strategies has the default spread's strategy for each component of pools. Nil spreads nothing.
	Strategies []Strategy
}

// Restriction narrows what is tried for one group. Solve tightens it when an attempt runs into a limit or
// is refused by the filters, so that the next attempt differs.
type Restriction struct {
	// MaxPods is how many of the group's pods are placed at most.
	MaxPods int
	// WithPreferences is how many of them, from the first, try to keep their preferences.
	WithPreferences int
	// OnDemand is how many of them, from the first, still try to be on demand for their spot share when
	// they have given up their other preferences.
	OnDemand int
	// Excluded are the templates that the pods may not use. It may be nil.
	Excluded bitset.Set
	// Reason, if set, is the explanation for any of the pods that is left out.
	Reason string
}

// Exclude keeps the group off the templates.
func (r *Restriction) Exclude(problem *model.Problem, templates ...*model.Template) {
	if r.Excluded == nil {
		r.Excluded = bitset.New(len(problem.Templates))
	}
	for _, t := range templates {
		r.Excluded.Add(t.ID)
	}
}

// Result says where each pod goes. Later stages only read it.
type Result struct {
	// Steps are in an order in which kube-scheduler could bind the pods.
	Steps []Step
	// Items need room on new nodes. They are roughly in order of size, the largest first.
	Items []*Item
	// Placed has, for each group, the number of its pods in Steps, and PreferencesKept the number of
	// preferences with which the last of them was tried.
	Placed, PreferencesKept []int
	// ZonesUsed is the number of zones that pods were sent to.
	ZonesUsed int
	// DomainCounts includes all pods in Steps.
	DomainCounts model.DomainCounts
	// Spread is set if the default spread had a say in where any pod goes.
	Spread bool
	// Strategies are those of the options.
	Strategies []Strategy
	// Replicas counts the replicas on existing nodes, running or assigned. It is nil if the problem's Replicas is.
	Replicas *model.ReplicaCounts
}

// Step sends some of a group's pods either to an existing node or into an item.
type Step struct {
	Group *model.Group
	Node  *model.Node
	Item  *Item
	Count int
}

// Item is something that needs room on a new node, in a number of equal copies. A copy is one pod or,
// for a colocated item, several pods that must share a node.
type Item struct {
	// Group is that of the first pod of a copy, and Followers has the group of each further pod.
	Group     *model.Group
	Followers []*model.Group
	Copies    int
	// Size and Rules are those of one copy.
	Size  pack.Vector
	Rules pack.Counts
	// Templates are those on which it is to be packed.
	Templates bitset.Set
	// Rank decides who gets a node when limits are too low for all. Higher is first.
	Rank int64
	// Colocated is set if some pod has an affinity by hostname for its first pod. It then has one copy.
	Colocated bool
	// Ordered is set if later steps may be valid only if this item gets a node.
	Ordered bool

	// beforeSpread, if set, is what Templates was before the default spread narrowed it to some zones.
	beforeSpread bitset.Set
}

// AllowedTemplates are those that the pods' own constraints allow, whichever zone the default spread chose.
func (it *Item) AllowedTemplates() bitset.Set {
	if it.beforeSpread != nil {
		return it.beforeSpread
	}
	return it.Templates
}
