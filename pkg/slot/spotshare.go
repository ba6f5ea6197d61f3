package slot

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
)

// spotShares is where the pods that ask for a spot share are, assumed ones included.
type spotShares struct {
	members map[types.UID]member
	counts  map[spotshare.Workload]map[berth]int
}

type member struct {
	workload spotshare.Workload
	berth
}

// berth has no node for pods that have none.
type berth struct {
	node  string
	group nodeless.Key
}

func (r *spotShares) enter(uid types.UID, m member) {
	r.strike(uid)
	if r.counts[m.workload] == nil {
		r.counts[m.workload] = map[berth]int{}
	}
	r.members[uid] = m
	r.counts[m.workload][m.berth]++
}

func (r *spotShares) strike(uid types.UID) {
	m, known := r.members[uid]
	if !known {
		return
	}
	delete(r.members, uid)
	counts := r.counts[m.workload]
	if counts[m.berth]--; counts[m.berth] == 0 {
		delete(counts, m.berth)
	}
	if len(counts) == 0 {
		delete(r.counts, m.workload)
	}
}

func (l *PendingPods) enrol(pod *corev1.Pod) {
	workload, asks := spotshare.Of(pod)
	if !asks || pod.DeletionTimestamp != nil {
		l.spotShares.strike(pod.UID)
		return
	}
	node := pod.Spec.NodeName
	if node == "" {
		node = l.spotShares.members[pod.UID].node
	}
	l.spotShares.enter(pod.UID, member{workload, berth{node, l.Key(pod)}})
}

// CountOnNode records the node that the scheduler has chosen for the pod, or with "" that it has taken that back.
func (l *PendingPods) CountOnNode(pod *corev1.Pod, node string) {
	if _, asks := spotshare.Of(pod); !asks {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	// A pod that is no longer pending shows its node, or has left the roll.
	if m, known := l.spotShares.members[pod.UID]; known && l.pending[pod.UID] != nil {
		m.node = node
		l.spotShares.enter(pod.UID, m)
	}
}

// CapacityTypeFor returns the side that the pod's spot share lacks, if only one does, and whether the pod should
// rather wait than go to the other. If so, it is woken when the wait is over. sideOf returns "" for
// a node that is gone.
func (l *PendingPods) CapacityTypeFor(pod *corev1.Pod, sideOf func(node string) spotshare.CapacityType) (capacityType spotshare.CapacityType, only bool) {
	workload, asks := spotshare.Of(pod)
	if !asks {
		return "", false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	p, counts := l.find(pod), l.spotShares.counts[workload]
	var tally spotshare.Counts
	for at, pods := range counts {
		if at.node == "" {
			tally.Add("", pods)
		} else if capacityType := sideOf(at.node); capacityType != "" {
			tally.Add(capacityType, pods)
		}
	}
	// A pod that has a slot gives it up if it finds other room, so its group's slots decide nothing for it.
	var own nodeless.Key
	if p != nil && p.covered {
		own = p.key
	}
	for _, hold := range l.Slots().Nodes {
		for i := range hold.Slots {
			// A move's pods are counted where they still run.
			if h := &hold.Slots[i]; !h.Move && h.Group != own && counts[berth{group: h.Group}] > 0 {
				open := min(max(h.Count-counts[berth{hold.Node.Name, h.Group}], 0), tally.Unplaced)
				tally.Add("", -open)
				tally.Add(spotshare.CapacityTypeOf(hold.Node), open)
			}
		}
	}
	switch spot, onDemand := workload.Lacks(spotshare.Spot, tally) > 0, workload.Lacks(spotshare.OnDemand, tally) > 0; {
	case spot == onDemand:
	case spot:
		capacityType = spotshare.Spot
	default:
		capacityType = spotshare.OnDemand
	}
	if p == nil {
		return capacityType, false
	}
	p.told.sided = capacityType != "" && l.keepsSide(p, time.Now())
	return capacityType, p.told.sided
}

// keepsSide reports whether the planner may yet find the pod room on its side.
func (l *PendingPods) keepsSide(p *pendingPod, now time.Time) bool {
	slots := l.board.Load()
	return slots != nil && !Critical(p.pod) && now.Sub(p.arrived) < l.Wait && slots.OfGroup(p.key).Unschedulable == ""
}
