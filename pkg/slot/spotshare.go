package slot

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
)

// CapacityTypeOfNode returns the capacity type of the node with this name, or "" if it is gone.
type CapacityTypeOfNode func(name string) spotshare.CapacityType

// lackingCapacityType returns "" if the workload lacks pods of both capacity types, or of neither.
func lackingCapacityType(workload spotshare.Workload, counts spotshare.Counts) spotshare.CapacityType {
	switch spot, onDemand := workload.Lacks(spotshare.Spot, counts) > 0, workload.Lacks(spotshare.OnDemand, counts) > 0; {
	case spot == onDemand:
		return ""
	case spot:
		return spotshare.Spot
	default:
		return spotshare.OnDemand
	}
}

// spotShares counts the pods that ask for a spot share by where they are, assumed ones included.
// PendingPods.mu guards it.
type spotShares struct {
	members map[types.UID]shareMember
	counts  map[spotshare.Workload]map[nodeAndGroup]int
}

type shareMember struct {
	workload spotshare.Workload
	nodeAndGroup
}

type nodeAndGroup struct {
	// node is empty for pods that have none.
	node  string
	group nodeless.Key
}

func newSpotShares() spotShares {
	return spotShares{members: map[types.UID]shareMember{}, counts: map[spotshare.Workload]map[nodeAndGroup]int{}}
}

func (s *spotShares) observe(pod *corev1.Pod, group nodeless.Key) {
	workload, hasShare := spotshare.Of(pod)
	if !hasShare || pod.DeletionTimestamp != nil {
		s.remove(pod.UID)
		return
	}
	node := pod.Spec.NodeName
	if node == "" {
		// The pod may be assumed on a node that it does not show yet.
		node = s.members[pod.UID].node
	}
	s.put(pod.UID, shareMember{workload, nodeAndGroup{node, group}})
}

// setNode records the node that a pending pod is assumed on, or with "" that it is on none.
func (s *spotShares) setNode(uid types.UID, node string) {
	if m, known := s.members[uid]; known {
		m.node = node
		s.put(uid, m)
	}
}

func (s *spotShares) put(uid types.UID, m shareMember) {
	s.remove(uid)
	if s.counts[m.workload] == nil {
		s.counts[m.workload] = map[nodeAndGroup]int{}
	}
	s.members[uid] = m
	s.counts[m.workload][m.nodeAndGroup]++
}

func (s *spotShares) remove(uid types.UID) {
	m, known := s.members[uid]
	if !known {
		return
	}
	delete(s.members, uid)
	counts := s.counts[m.workload]
	if counts[m.nodeAndGroup]--; counts[m.nodeAndGroup] == 0 {
		delete(counts, m.nodeAndGroup)
	}
	if len(counts) == 0 {
		delete(s.counts, m.workload)
	}
}

// count returns how many of the workload's pods are of each capacity type. Pending pods count as being
// where their group has open slots, except for those of the ignored group.
func (s *spotShares) count(workload spotshare.Workload, typeOf CapacityTypeOfNode, slots *Slots, ignored nodeless.Key) spotshare.Counts {
	var total spotshare.Counts
	pods := s.counts[workload]
	for at, count := range pods {
		if at.node == "" {
			total.Unplaced += count
		} else if capacityType := typeOf(at.node); capacityType != "" {
			total.Add(capacityType, count)
		}
	}
	for _, onNode := range slots.Nodes {
		for i := range onNode.Slots {
			slot := &onNode.Slots[i]
			// The pods of a move are counted where they still run.
			if slot.Purpose == ForMove || slot.Group == ignored || pods[nodeAndGroup{group: slot.Group}] == 0 {
				continue
			}
			open := min(max(slot.Count-pods[nodeAndGroup{onNode.Node.Name, slot.Group}], 0), total.Unplaced)
			total.Unplaced -= open
			total.Add(spotshare.CapacityTypeOf(onNode.Node), open)
		}
	}
	return total
}
