package gang

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
)

// KeyFunc returns a pod's group.
type KeyFunc func(*corev1.Pod) nodeless.Key

// Members are a gang's pods, the oldest first.
type Members struct {
	// Bound have a node, Binding are assumed on one or nominated for one, and Pending are the rest.
	Bound, Binding, Pending []*corev1.Pod
}

// Placed counts the members that need no room.
func (m Members) Placed() int { return len(m.Bound) + len(m.Binding) }

// Runs reports whether so many members are bound that any further ones are ordinary pods.
func (g *Gang) Runs(members Members) bool { return len(members.Bound) >= g.Min }

// Need is pods that are to have room.
type Need struct {
	// Required is how many of them must have room for any to be of use. If it is more than there are, the gang
	// waits for more pods.
	Required int
	// keys has the groups in the order of their oldest pods.
	keys []nodeless.Key
	pods map[nodeless.Key][]*corev1.Pod
	// standIns has, for a group of a request's pods, the group of the stand-ins that hold their room.
	standIns map[nodeless.Key]nodeless.Key
}

// Need returns the pending members. Those that have a node count towards the minimum, so a gang that loses
// one member needs room for one. A request that is still booked asks its Booking instead.
func (g *Gang) Need(members Members, keyOf KeyFunc) Need {
	need := Need{Required: max(g.Min-members.Placed(), 0)}
	if g.ID.Kind == cluster.GangOfRequest {
		// A request does not say that its pods exist at the same time. A LeaderWorkerSet may create its workers only once the leader runs.
		need.Required = min(need.Required, len(members.Pending))
	}
	for _, pod := range members.Pending {
		need.add(keyOf(pod), pod)
	}
	return need
}

func (n *Need) add(key nodeless.Key, pods ...*corev1.Pod) {
	if len(pods) == 0 {
		return
	}
	if n.pods == nil {
		n.pods = map[nodeless.Key][]*corev1.Pod{}
	}
	if n.pods[key] == nil {
		n.keys = append(n.keys, key)
	}
	n.pods[key] = append(n.pods[key], pods...)
}

// Pods counts the pods.
func (n Need) Pods() (count int) {
	for _, pods := range n.pods {
		count += len(pods)
	}
	return count
}

// Of returns the pods of one group.
func (n Need) Of(key nodeless.Key) []*corev1.Pod { return n.pods[key] }

// Groups yields each group with its pods, that of the oldest pod first.
func (n Need) Groups(yield func(nodeless.Key, []*corev1.Pod) bool) {
	for _, key := range n.keys {
		if !yield(key, n.pods[key]) {
			return
		}
	}
}

// Beyond returns what is left of the need if room is held for so many pods of each group.
func (n Need) Beyond(held map[nodeless.Key]int) Need {
	rest := Need{Required: n.Required, standIns: n.standIns}
	for key, pods := range n.Groups {
		served := min(held[key], len(pods))
		rest.Required = max(rest.Required-served, 0)
		rest.add(key, pods[served:]...)
	}
	return rest
}
