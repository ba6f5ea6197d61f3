package model

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/bitset"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
)

// Group is pods that the filters cannot tell apart. It is a group of the input or, if a spot share
// divides that between capacity types, one of the two parts.
type Group struct {
	// Index is its position in Problem.Groups.
	Index int
	// Source is the group of the input, and Names are those of its pods that belong to this one.
	Source *nodeless.Group
	Names  []string
	// Pod is one of the pods, as the filters of its profile see it.
	Pod      *corev1.Pod
	Priority int32
	// Requests are those of one pod, and Size is the same as a vector.
	Requests cluster.Resources
	Size     pack.Vector

	// LabelRequirements is all that the pod, its profile and its volumes require or prefer of node labels.
	LabelRequirements []karpv1.Requirement
	// HasZonalVolume is set if a volume ties the pod to some nodes.
	HasZonalVolume bool
	Screening      *Screening
	// RefusingPools has, by name, the pools whose new nodes keep refusing these pods, and the reason.
	RefusingPools map[string]string
	// WhyNoDevices is set if the pod claims devices. It says why no instance type of some templates has them, or returns "".
	WhyNoDevices func([]*Template) string

	// Terms are its own topology spread constraints, pod affinities, anti-affinities and host ports.
	Terms []*Term
	// CountedBy are the counters that select its pods, whichever pods' terms they serve.
	CountedBy []*Counter
	// Preferences are in the order in which they are given up, the weakest first.
	Preferences []Preference

	// Workload is equal for the groups of one controller, and is 0 for the only pod of its controller in the problem.
	Workload int
	// IsReplica is set if the pods count for the default spread.
	IsReplica bool
	// ReplicaSet is set if the default spread is also to keep them apart from each other.
	ReplicaSet *ReplicaSet
	// Component is the Pool.Component of the pools that it can use, or len(Problem.Pools) if there are none.
	Component int
}

// CountedByPreference reports whether the preferred term of some pod selects the group's pods.
func (g *Group) CountedByPreference() bool {
	return slices.ContainsFunc(g.CountedBy, func(c *Counter) bool { return c.Preferred })
}

// Screening is what the filters said of each template, by its labels and taints alone. Groups that ask
// the same of a node share one.
type Screening struct {
	ID int
	// Allowed are the templates that passed.
	Allowed bitset.Set
	// ObjectionOf has, for each template, an index into Objections. The objection is "" if it passed.
	ObjectionOf []int32
	Objections  []string
}

// Preference is something that a pod would like, and gives up if it cannot be placed otherwise.
type Preference struct {
	// Term is set for a preferred pod affinity, anti-affinity or topology spread.
	Term *Term
	// Templates are the preferred ones, if Term is nil.
	Templates bitset.Set
	// OnDemandShare is set if this is the wish of a spot share that the pod be on demand.
	OnDemandShare bool
}
