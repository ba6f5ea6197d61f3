// Package slots looks after the room that is held on nodes for pods. It closes the slots that are
// filled, releases those that no pod needs, expires those whose pods do not come, has doubtful ones
// checked by the planner, and publishes the rest to the scheduler's plugin.
//
// It never adds a slot. Pods that have none go to the Queue, and package provisioning plans for them.
package slots

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

const (
	// A pass follows every change. Without one it follows after syncPeriod, or after idleSyncPeriod
	// while no pod needs a node and no room is held.
	syncPeriod, idleSyncPeriod = 500 * time.Millisecond, 5 * time.Second
	// A pass is followed by a pause pauseFactor times as long, which bounds the loop's share of a core.
	pauseFactor = 4
	minPause    = 10 * time.Millisecond
	retryDelay  = time.Second

	// persistDelay gathers the changes to a node's slots into one write.
	persistDelay = time.Second
	writers      = 16

	// More pending pods than burstSize are a burst, not counting those that nothing can be bought for.
	burstSize = 500
)

// Queue takes the groups that need more room than their slots hold. Its methods are called with the state lock held.
type Queue interface {
	// Update is given the outcome of each pass. It returns the groups that the next batch will plan for.
	Update(nodes []*state.Node, groups state.Groups, now time.Time) map[nodeless.Key]bool
	// UnschedulableReason returns why no node can be bought for the group, or "".
	UnschedulableReason(key nodeless.Key, now time.Time) string
	// BackOff keeps the group out of batches for a while.
	BackOff(key nodeless.Key, reason string, now time.Time, delay time.Duration)
	// Wake makes the provisioning loop run, which begins by calling Revalidate.
	Wake()
}

// Controller runs the passes. Whatever it remembers between them is guarded by the state lock.
type Controller struct {
	*surpluses
	*validator

	kube  *kube.Cluster
	state *state.Cluster
	queue Queue

	history      history
	reservations *reservations
	persister    *reconcile.Loop
	inBurst      atomic.Bool
}

// New starts nothing. The reservation timeout is how long a new node that is Ready may be kept from
// other schedulers. Zero is never.
func New(connection *kube.Cluster, cluster *state.Cluster, observer NodeObserver, queue Queue, reservationTimeout time.Duration) *Controller {
	history := history{}
	return &Controller{
		surpluses: &surpluses{since: map[nodeless.Key]time.Time{}},
		validator: &validator{kube: connection, state: cluster, observer: observer, queue: queue, history: history,
			failures: map[nodeless.Key]state.FailedScaleUps{}},
		kube:         connection,
		state:        cluster,
		queue:        queue,
		history:      history,
		reservations: newReservations(connection, cluster.PendingPods, reservationTimeout),
		persister: reconcile.NewLoop("slots", func(ctx context.Context, id string) (time.Duration, error) {
			return 0, cluster.Persist(ctx, state.NodeID(id))
		}),
	}
}

// Run works until the context ends. Only the leader calls it.
func (c *Controller) Run(ctx context.Context) {
	ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithName("provision"))
	if c.state.WaitForSync(ctx) != nil {
		return
	}
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { c.persister.Run(ctx, writers) })
	running.Go(func() { c.reservations.loop.Run(ctx, writers) })
	for ctx.Err() == nil {
		began, idle := time.Now(), false
		if err := reconcile.Safely(func() error { idle = c.sync(ctx); return nil }); err != nil {
			klog.FromContext(ctx).Error(err, "Could not review the slots")
			reconcile.Sleep(ctx, retryDelay)
		}
		c.waitForNextPass(ctx, time.Since(began), idle)
	}
}

// waitForNextPass first pauses, and then waits for a change. A node that begins to take pods cuts both short.
func (c *Controller) waitForNextPass(ctx context.Context, worked time.Duration, idle bool) {
	period := syncPeriod
	if idle {
		period = idleSyncPeriod
	}
	firmPause := min(max(minPause, worked), syncPeriod/2)
	reconcile.Sleep(ctx, firmPause)
	select {
	case <-ctx.Done():
	case <-c.state.NodeInitialized():
		return
	case <-time.After(min(pauseFactor*worked, syncPeriod/2) - firmPause):
	}
	select {
	case <-ctx.Done():
	case <-c.state.NodeInitialized():
	case <-c.state.Changed():
	case <-c.state.PendingPods.Changed():
	case <-time.After(period):
	}
}

// Sync makes a pass now, so that the scheduler knows of every slot when it returns. It does no I/O.
func (c *Controller) Sync(ctx context.Context) { c.sync(ctx) }

// PersistSoon has a node's slots written in the background, without the usual delay.
func (c *Controller) PersistSoon(id state.NodeID) { c.persister.Add(string(id)) }

// InBurst reports whether so many pods are on their way to nodes that other work had better wait.
func (c *Controller) InBurst() bool { return c.inBurst.Load() }

// sync is one pass. It reports whether no pod needs a node, no room is held, and no node is starting or leaving.
func (c *Controller) sync(ctx context.Context) (idle bool) {
	locked := c.state.Lock()
	defer locked.Unlock()
	now, pending := time.Now(), c.state.PendingPods
	placedElsewhere := pending.TakePlacedElsewhere()
	// The nodes are read before the pods. A pod that takes its slot in between then leaves a surplus, and not a shortage.
	nodes := locked.ActiveNodes(now)
	c.history.prune(nodes)
	for _, n := range nodes {
		c.noteFilled(n, n.CloseFinishedSlots())
	}
	groups := locked.Groups(nodes, pending.Demand())
	releasePlacedElsewhere(c.kube.Cache, groups, placedElsewhere)
	c.release(groups, surplusTimeoutFor(groups), now)

	published := &slot.Slots{
		Nodes:             map[string]*slot.NodeSlots{},
		Groups:            make(map[nodeless.Key]*slot.GroupSlots, len(groups)),
		DueForReplacement: map[string]bool{},
		Reserves:          c.reservations.timeout > 0,
	}
	for _, n := range nodes {
		if len(n.PodSlots()) > 0 && n.Phase != state.Stalled {
			c.check(ctx, n, groups, c.InBurst(), now)
		} else {
			c.history.stopWaiting(n)
		}
		if n.IsNew {
			c.history.of(n).countPods(n)
		}
		c.publishNode(published, n, len(groups) > 0, now)
		c.reservations.review(n, groups, now)
		if locked.Headroom().Unused() {
			n.SetHeadroom(nil)
		}
		if n.Dirty() {
			c.persister.AddAfter(string(n.ID), persistDelay)
		}
	}
	if c.history.anyToRevalidate() {
		c.queue.Wake()
	}
	due := c.queue.Update(nodes, groups, now)
	c.publishGroups(published, groups, now)
	c.inBurst.Store(podsOnTheirWay(groups, published) > burstSize)
	for _, n := range nodes {
		updateLeaving(n, groups, due)
	}
	pending.Publish(published)
	return len(groups)+len(published.Nodes) == 0 &&
		!slices.ContainsFunc(nodes, func(n *state.Node) bool { return n.Phase != state.Ready || n.Dirty() || n.HasReservedTaint() })
}

// podsOnTheirWay counts the pending pods that have a slot, or may yet find a node or have one bought.
func podsOnTheirWay(groups state.Groups, published *slot.Slots) (pods int) {
	for key, g := range groups {
		if published.OfGroup(key).Unschedulable == "" && !g.Pending.OfGang {
			pods += g.Pending.Count
		} else {
			pods += min(g.Pending.Count, g.Available())
		}
	}
	return pods
}

// updateLeaving records whether the pods of a leaving node have room elsewhere, or have at least been planned for.
func updateLeaving(n *state.Node, groups state.Groups, due map[nodeless.Key]bool) {
	if n.Move.Active() {
		n.Move.Stranded = strandedPod(n, groups)
	}
	if n.Phase != state.Draining {
		return
	}
	planned := sets.New[types.UID]()
	for _, d := range n.Displaced {
		// Other pods of its group may keep coming, and must not hold up a pod that has had its plan.
		if !due[d.Group] || n.PlannedPods.Has(d.Pod.UID) {
			planned.Insert(d.Pod.UID)
		}
	}
	n.PlannedPods, n.DrainPlanned = planned, n.DrainPlanned || len(planned) == len(n.Displaced)
}

// strandedPod goes by a group's totals, since the successors of one move may take the slots of another.
func strandedPod(n *state.Node, groups state.Groups) *corev1.Pod {
	for _, displaced := range n.Displaced {
		if !groups[displaced.Group].HoldsMoves() {
			return displaced.Pod
		}
	}
	return nil
}
