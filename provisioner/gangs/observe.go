package gangs

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/gang"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// observation is a gang's pods and its room at one moment.
type observation struct {
	members gang.Members
	need    gang.Need
	// shortfall is the part of the need that no room is held for, and unready the part that has none on a ready node.
	shortfall, unready gang.Need
	// held is all of the open room in the gang's slots, and surplus the part of it that is of no use.
	held, surplus []state.Vacancy
	// heldSince is when the oldest of those slots was planned.
	heldSince time.Time
	// zones are those of the members' nodes and of the room that is held.
	zones []string
	// bought has the nodes that were bought for the gang and are new, starting or leaving, by the claim's name.
	bought map[string]*state.Node
	// cancelling is set while the informer has yet to show that we have deleted one of those.
	cancelling bool
	// classesPending is set while it is too early to say what the pools can launch.
	classesPending bool
}

// observe looks at the gangs on the nodes that are active.
func (c *Controller) observe(gangs ...*subject) {
	if len(gangs) == 0 {
		return
	}
	locked := c.config.State.Lock()
	defer locked.Unlock()
	c.observeOn(locked, locked.ActiveNodes, gangs...)
}

// observeOn reads the members, and then the nodes, which it returns. A member that gets a node in between shows on that node.
func (c *Controller) observeOn(locked state.Locked, list func(time.Time) []*state.Node, gangs ...*subject) []*state.Node {
	members := make([][]*corev1.Pod, len(gangs))
	for i, s := range gangs {
		members[i] = c.config.State.PendingPods.Gangs.Members(s.id)
	}
	now := time.Now()
	nodes := list(now)
	index := newNodeIndex(nodes)
	for i, s := range gangs {
		s.observation = observation{bought: index.bought[s.id], classesPending: locked.ClassesPending(now)}
		for _, n := range s.bought {
			s.cancelling = s.cancelling || n.Cancelled && n.Phase == state.Marked
		}
		zones := c.sortMembers(s, members[i], index)
		switch {
		case s.treatment != asGang:
		case s.booking != nil:
			s.need = s.booking.Need(s.members, c.config.State.Key)
		default:
			s.discountFinished()
			s.need = s.gang.Need(s.members, c.config.State.Key)
		}
		if s.gang != nil {
			s.rank = s.gang.RankWith(members[i])
		}
		s.countRoom(index, zones)
		if len(s.members.Pending) > s.pending {
			s.grewAt = now
		}
		s.pending = len(s.members.Pending)
	}
	return nodes
}

// nodeIndex is what the gangs need to know of one listing of the nodes.
type nodeIndex struct {
	slotsOfGang  map[cluster.GangID][]state.Placement
	otherSlots   map[nodeless.Key][]state.Placement
	bought       map[cluster.GangID]map[string]*state.Node
	nodeOfMember map[types.UID]*state.Node
}

func newNodeIndex(nodes []*state.Node) nodeIndex {
	index := nodeIndex{map[cluster.GangID][]state.Placement{}, map[nodeless.Key][]state.Placement{}, map[cluster.GangID]map[string]*state.Node{}, map[types.UID]*state.Node{}}
	for _, n := range slices.SortedFunc(slices.Values(nodes), func(a, b *state.Node) int { return cmp.Compare(a.ID, b.ID) }) {
		if id := cluster.GangClaimOf(n.Claim).Gang; !id.IsZero() && (n.IsNew || n.Phase != state.Ready) {
			if index.bought[id] == nil {
				index.bought[id] = map[string]*state.Node{}
			}
			index.bought[id][n.Claim.Name] = n
		}
		for _, pod := range n.Pods {
			if !cluster.GangOf(pod).IsZero() {
				index.nodeOfMember[pod.UID] = n
			}
		}
		for _, held := range n.PodSlots() {
			switch p := (state.Placement{Node: n, Slot: held}); {
			case n.Phase.Leaving() || p.Open() == 0:
			case held.Purpose == slot.ForGang:
				index.slotsOfGang[held.Gang] = append(index.slotsOfGang[held.Gang], p)
			case n.Phase != state.Stalled:
				index.otherSlots[held.Group] = append(index.otherSlots[held.Group], p)
			}
		}
	}
	return index
}

// sortMembers fills in the members, and returns the zones of those that have a node.
func (c *Controller) sortMembers(s *subject, members []*corev1.Pod, index nodeIndex) sets.Set[string] {
	zones := sets.New[string]()
	for _, pod := range members {
		nodeName := pod.Spec.NodeName
		switch assumedOn := index.nodeOfMember[pod.UID]; {
		case nodeName != "":
			s.members.Bound = append(s.members.Bound, pod)
		case assumedOn != nil:
			s.members.Binding, nodeName = append(s.members.Binding, pod), assumedOn.Name()
		case c.config.State.PendingPods.Nominations.Stands(pod):
			s.members.Binding, nodeName = append(s.members.Binding, pod), pod.Status.NominatedNodeName
		case c.config.BuysFor(pod.Spec.SchedulerName):
			s.members.Pending = append(s.members.Pending, pod)
		}
		if node, err := c.config.Kube.Cache.Nodes.Get(nodeName); err == nil {
			zones.Insert(node.Labels[corev1.LabelTopologyZone])
		}
	}
	return zones
}

// countRoom compares the need with the slots. Room that was planned for the successors of draining members counts too,
// and becomes the gang's own once they have come.
func (s *subject) countRoom(index nodeIndex, zones sets.Set[string]) {
	held, ready := map[nodeless.Key]int{}, map[nodeless.Key]int{}
	// use counts as much of a slot as there are pods for, and returns the rest.
	use := func(p state.Placement) (unused int) {
		key := p.Slot.Group
		pods := min(p.Open(), len(s.need.Of(key))-held[key])
		if pods == 0 || p.Node.Phase == state.Stalled {
			return p.Open()
		}
		p.Slot.SetStandIn(s.need.Of(key)[0])
		if held[key] += pods; p.Node.Phase == state.Ready && !p.Node.AwaitsAgent() {
			ready[key] += pods
		}
		return p.Open() - pods
	}
	own := index.slotsOfGang[s.id]
	slices.SortStableFunc(own, func(a, b state.Placement) int {
		return compare.Bools(a.Node.Phase != state.Ready, b.Node.Phase != state.Ready)
	})
	hold := func(p state.Placement) {
		s.held = append(s.held, state.Vacancy{Placement: p, Pods: p.Open()})
		zones.Insert(p.Node.Expected().Labels[corev1.LabelTopologyZone])
		if s.heldSince.IsZero() || p.Slot.Since.Before(s.heldSince) {
			s.heldSince = p.Slot.Since
		}
	}
	for _, p := range own {
		hold(p)
		if unused := use(p); unused > 0 {
			s.surplus = append(s.surplus, state.Vacancy{Placement: p, Pods: unused})
		}
	}
	for key := range s.need.Groups {
		for _, p := range index.otherSlots[key] {
			if use(p) == 0 && !s.gang.Runs(s.members) {
				p.Node.PassToGang(p.Slot, s.id)
				hold(p)
			}
		}
	}
	s.shortfall, s.unready, s.zones = s.need.Beyond(held), s.need.Beyond(ready), sets.List(zones.Delete(""))
}
