package provisioning

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/snapshot"
)

// pinnedReplica is a pod of a move that has a required spread, and a volume that keeps it in one zone.
type pinnedReplica struct {
	// to names where it is to go, and standIn is the pod that holds its room there.
	to      string
	standIn *corev1.Pod
	destination
}

// checkPinned asks the filters again about such pods, on the whole cluster as it is now. Their workload may have been scaled down
// in another zone while the replacements booted. Any other pod would then be given room elsewhere, but these could never run again.
func (m *move) checkPinned(ctx context.Context, destinations []destination) error {
	now, replicas := m.pinnedReplicas(destinations)
	for _, replica := range replicas {
		// The other slots count as filled. If the pod cannot be the last to come, no order lets them all come.
		last := now.Fork()
		last.Evict(replica.to, func(pod *corev1.Pod) bool { return pod == replica.standIn })
		refusals, err := last.Filters.Verify(ctx, last.Cluster.Nodes, []planner.Assignment{{Pod: m.state.ForFilters(replica.pod), Node: last.Index(replica.to), Count: replica.pods}})
		if name := replica.pod.Namespace + "/" + replica.pod.Name; err != nil {
			return fmt.Errorf("asking whether pod %s could run again: %w", name, err)
		} else if len(refusals) > 0 {
			return fmt.Errorf("pod %s could no longer run in the zone of its volume: %s", name, refusals[0].Reason)
		}
	}
	return nil
}

// pinnedReplicas returns the cluster without the leaving pods and with all slots filled, and the destinations of pinned replicas in it.
func (m *move) pinnedReplicas(destinations []destination) (now *snapshot.Snapshot, replicas []pinnedReplica) {
	locked := m.state.Lock()
	defer locked.Unlock()
	now = snapshot.New(locked.NewRequest(locked.AllNodes(time.Now())).Input)
	for _, d := range destinations {
		node, held := d.snapshot.Node.Name, d.node.SlotOf(d.group)
		if held != nil && now.Index(node) >= 0 && now.Cluster.MayBePinnedAgainstSpread(d.pod) && now.Cluster.OwnVolume(d.pod) != nil {
			replicas = append(replicas, pinnedReplica{node, held.Pod, d})
		}
	}
	return now, replicas
}
