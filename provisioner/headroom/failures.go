package headroom

import (
	"fmt"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// failures counts, by buffer, the new nodes that turned out to have no room for its spare pods.
type failures map[string]state.FailedScaleUps

// pausedBuffers returns the buffers that no node is to be bought for now, each with the reason.
func (f failures) pausedBuffers(nodes []*state.Node, now time.Time) map[string]string {
	paused, firstStalled := map[string]string{}, map[string]time.Time{}
	maps.DeleteFunc(f, func(_ string, failed state.FailedScaleUps) bool { return failed.Expired(now) })
	for buffer, failed := range f {
		if until := failed.Until(); now.Before(until) {
			paused[buffer] = fmt.Sprintf("%d nodes in a row were bought for it and did not hold it; the next is bought at %s", failed.Count, until.UTC().Format(time.RFC3339))
		}
	}
	for _, n := range nodes {
		if n.Phase != state.Stalled || n.Outdated {
			continue
		}
		for buffer := range n.Headroom() {
			created := n.Claim.CreationTimestamp.Time
			if other, again := firstStalled[buffer]; !again {
				firstStalled[buffer] = created
			} else if created.Sub(other).Abs() >= state.StallTimeout {
				paused[buffer] = "two nodes were bought for it, and neither initialised. Mend the cause that their NodeClaims give, then delete them or edit the pool's template or its node class"
			}
		}
	}
	return paused
}

// forgetAfterSuccess ends a buffer's run of failures at a node that was bought since the last of them. The
// node's headroom must have been taken by real pods, or have lasted until the node is no longer new.
func (f failures) forgetAfterSuccess(nodes map[string]*state.Node, layout headroom.Layout) {
	for name, n := range nodes {
		if n.Claim == nil || n.Purchase == nil || n.Phase != state.Ready {
			continue
		}
		for buffer := range n.Headroom() {
			failed, counted := f[buffer]
			if counted && failed.Precede(n.Claim) && (!n.IsNew && layout[name][buffer] > 0 || n.HasMovablePods()) {
				delete(f, buffer)
			}
		}
	}
}

// addUselessNode takes a node that has lost all of its headroom, although no pod took it. If the node is
// new, it counts against those of its buffers that are now buying another.
func (f failures) addUselessNode(n *state.Node, buying sets.Set[string], now time.Time) {
	if n.Purchase == nil || !n.IsNew || n.Node == nil {
		return
	}
	for buffer := range n.Headroom() {
		// Nodes that were bought together count once.
		if failed := f[buffer]; buying.Has(buffer) && failed.Precede(n.Claim) && !failed.Last.Equal(now) {
			f[buffer] = failed.Add(now)
		}
	}
}
