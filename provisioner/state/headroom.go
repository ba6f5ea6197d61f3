package state

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// firstPlacementTimeout is how long a new leader removes no node as empty or underused while it has yet
// to place the buffers' spare pods. MarkPlaced ends the wait. The timeout is for buffers that are never all placed.
const firstPlacementTimeout = time.Minute

// Headroom is what the state knows of the CapacityBuffers. Their room is in the nodes' slots.
type Headroom struct {
	Buffers []headroom.Buffer
	// Version goes up whenever a replacement moves headroom. A placement that began before that is out of date.
	Version int

	// These are nil unless EnableHeadroom was called. placed is closed by MarkPlaced.
	placed   chan struct{}
	onChange func()
}

// EnableHeadroom announces that a loop keeps the buffers' room. The function asks that loop for a pass,
// and must not block. Call it before the informers start.
func (c *Cluster) EnableHeadroom(onChange func()) {
	c.headroom.placed, c.headroom.onChange = make(chan struct{}), onChange
}

// NotifyHeadroom says that a plan may have taken or moved some of the buffers' room.
func (c *Cluster) NotifyHeadroom() {
	if c.headroom.onChange != nil {
		c.headroom.onChange()
	}
}

// Headroom may be used until the lock is released.
func (l Locked) Headroom() *Headroom { return &l.c.headroom }

// MarkPlaced records that every spare pod has been considered at least once.
func (h *Headroom) MarkPlaced() {
	if !isClosed(h.placed) {
		close(h.placed)
	}
}

// Unused reports whether no buffer wants room, so that any that the nodes still hold can be dropped.
func (h *Headroom) Unused() bool { return h.placed == nil || isClosed(h.placed) && len(h.Buffers) == 0 }

// SetBuffers says which buffers there are, and so what the spare pods look like.
func (c *Cluster) SetBuffers(buffers []headroom.Buffer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.headroom.Buffers = buffers
}

// HoldsHeadroom implements provisioner.Room.
func (c *Cluster) HoldsHeadroom(claim *karpv1.NodeClaim) bool {
	l := c.Lock()
	defer l.Unlock()
	if c.headroom.Unused() {
		return false
	}
	// The claim's annotation must not be read before the informer has the previous leader's last writes.
	unknown := !isClosed(c.headroom.placed) && (c.syncedAt.IsZero() || time.Since(c.syncedAt) < firstPlacementTimeout)
	return unknown || len(l.stateOf(ClaimID(claim.Name), claim).Headroom()) > 0
}

// SnapshotWithHeadroom is Snapshot with the buffers' spare pods bound to their nodes. It also returns the
// buffers. A new leader answers once it has placed them, or after firstPlacementTimeout.
func (c *Cluster) SnapshotWithHeadroom(ctx context.Context) (planner.Input, []headroom.Buffer, error) {
	if err := c.WaitForSync(ctx); err != nil {
		return planner.Input{}, nil, err
	}
	if c.headroom.placed != nil {
		select {
		case <-c.headroom.placed:
		case <-time.After(time.Until(c.syncedAt.Add(firstPlacementTimeout))):
		case <-ctx.Done():
			return planner.Input{}, nil, ctx.Err()
		}
	}
	l := c.Lock()
	defer l.Unlock()
	r := l.snapshot(time.Now())
	l.BindSparePods(r)
	return r.Input, c.headroom.Buffers, nil
}

// BindSparePods adds the buffers' spare pods to the request's nodes, except to those that are stalled or leaving.
func (l Locked) BindSparePods(r *Request) {
	buffers := headroom.ByName(l.c.headroom.Buffers)
	for i := range r.Cluster.Nodes {
		snapshot := &r.Cluster.Nodes[i]
		if n := r.Nodes[snapshot.Node.Name]; len(n.Headroom()) > 0 && !n.Phase.Leaving() && n.Phase != Stalled {
			snapshot.Pods, snapshot.Requested = slices.Concat(snapshot.Pods, n.SparePods(buffers)), nil
		}
	}
}

// SparePods returns the node's headroom as pods that are bound to it.
func (n *Node) SparePods(buffers map[string]*headroom.Buffer) (pods []*corev1.Pod) {
	counts := n.Headroom()
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		if b := buffers[name]; b != nil {
			pods = append(pods, b.Bound(n.Name(), counts[name])...)
		}
	}
	return pods
}
