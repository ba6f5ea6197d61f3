package state

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

// GangSlots returns the slots that are held for gangs.
func (s *NodeState) GangSlots() (slots []*Slot) {
	for _, held := range s.slots {
		if held.Purpose == slot.ForGang {
			slots = append(slots, held)
		}
	}
	return slots
}

// HoldsGang reports whether any slot is held for a gang.
func (s *NodeState) HoldsGang() bool {
	return slices.ContainsFunc(s.slots, func(held *Slot) bool { return held.Purpose == slot.ForGang })
}

// KeptForGang returns the gang whose members alone may come to the node, if there is one.
//
// That is the gang that the node was bought for, until its pods have come: with other pods on it, the node could
// not be given back. It is also the gang of a slot whose size a new leader has yet to learn.
func (n *Node) KeptForGang() cluster.GangID {
	for _, held := range n.slots {
		if held.Purpose == slot.ForGang && (held.Pod == nil || cluster.GangClaimOf(n.Claim).Gang == held.Gang) {
			return held.Gang
		}
	}
	return cluster.GangID{}
}

// SetStandIn gives a gang's slot the pod that it awaits, if it has none.
func (s *Slot) SetStandIn(pod *corev1.Pod) {
	if s.Pod == nil {
		s.setStandIn(pod)
	}
}

// PassToGang makes a slot one of a gang's, so that it is held and given back with the rest of the gang's room.
func (s *NodeState) PassToGang(held *Slot, id cluster.GangID) {
	held.Purpose, held.Gang = slot.ForGang, id
	s.markDirty()
}

// Vacancy is the room for some pods in a slot.
type Vacancy struct {
	Placement
	Pods int
}

// NewGangRequest is NewRequest for one gang, with the pools. The nodes that are kept for the gang are open, and the
// vacancies count as free room. Commit holds the plan's room for the gang.
func (l Locked) NewGangRequest(nodes []*Node, id cluster.GangID, vacancies []Vacancy, now time.Time) *Request {
	r := l.NewRequest(nodes)
	r.gang, r.Pools = id, l.Pools(nodes, now)
	r.RemoveTerminating()
	freed := map[*NodeState]map[*corev1.Pod]int{}
	for _, v := range vacancies {
		if freed[v.Node.NodeState] == nil {
			freed[v.Node.NodeState] = map[*corev1.Pod]int{}
		}
		freed[v.Node.NodeState][v.Slot.Pod] += v.Pods
	}
	for i := range r.Cluster.Nodes {
		snapshot := &r.Cluster.Nodes[i]
		n := r.Nodes[snapshot.Node.Name]
		if n.KeptForGang() == id {
			snapshot.Closed = n.isClosed()
		}
		if standIns := freed[n.NodeState]; standIns != nil {
			snapshot.Requested = nil
			snapshot.Pods = slices.DeleteFunc(slices.Clone(snapshot.Pods), func(pod *corev1.Pod) bool {
				standIns[pod]--
				return standIns[pod] >= 0
			})
		}
	}
	return r
}

// Gang returns the gang that the request is for, or the zero value.
func (r *Request) Gang() cluster.GangID { return r.gang }

// nearItsGang returns a member of a running gang with a preference for the zone that the others are in, so that
// a lost member's node is replaced there if it can be. It returns any other pod as it is.
func (r *Request) nearItsGang(pod *corev1.Pod) *corev1.Pod {
	id := cluster.GangOf(pod)
	if id.IsZero() || !r.gang.IsZero() {
		return pod
	}
	zones := sets.New[string]()
	for _, member := range r.state.PendingPods.Gangs.Members(id) {
		if n := r.Nodes[member.Spec.NodeName]; n != nil && n.Node != nil {
			zones.Insert(n.Node.Labels[corev1.LabelTopologyZone])
		}
	}
	if zones.Len() != 1 || zones.Has("") {
		return pod
	}
	return preferringZones(pod, zones)
}

// preferringZones returns a copy of the pod with a preference of the highest weight for the zones.
func preferringZones(pod *corev1.Pod, zones sets.Set[string]) *corev1.Pod {
	near := *pod
	near.Spec.Affinity = cmp.Or(pod.Spec.Affinity.DeepCopy(), &corev1.Affinity{})
	affinity := cmp.Or(near.Spec.Affinity.NodeAffinity, &corev1.NodeAffinity{})
	affinity.PreferredDuringSchedulingIgnoredDuringExecution = append(affinity.PreferredDuringSchedulingIgnoredDuringExecution, corev1.PreferredSchedulingTerm{
		Weight: 100,
		Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
			{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: sets.List(zones)}}},
	})
	near.Spec.Affinity.NodeAffinity = affinity
	return &near
}
