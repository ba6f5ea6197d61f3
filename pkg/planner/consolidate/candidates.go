package consolidate

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
)

// A node that cannot go yet is still a candidate if it should be free soon, so that one target layout is made for all
// of the nodes of a scale-down, and not for the first few to be free.
const (
	// quietLookahead is how soon a node must be due to become quiet.
	quietLookahead = 45 * time.Second
	// maxWait is how long the search counts on something that should happen soon before it stops doing so.
	maxWait = 2 * time.Minute
)

// findCandidates decides which nodes may go and which may take pods, and groups the pods of the former.
func (s *Search) findCandidates(c *clusterState) {
	trackSince(s.unquietSince, c, func(n *node) bool { return n.QuietAt.After(c.Now) })
	trackSince(s.awaitsReplicasSince, c, func(n *node) bool { return n.Obstacle != nil && n.Obstacle.Cause.awaitsReplicas() })
	c.measureSpareRoom()
	for _, n := range c.nodes {
		s.classify(c, n)
	}
	c.keepNeededRoom()
	for _, n := range c.nodes {
		if n.candidate {
			c.candidates = append(c.candidates, n)
		}
	}
	c.groupPods()
}

// trackSince keeps in since, for each node of which something is true, the time of the pass that first found it so.
func trackSince(since map[string]time.Time, c *clusterState, applies func(*node) bool) {
	maps.DeleteFunc(since, func(name string, _ time.Time) bool { return c.byName[name] == nil || !applies(c.byName[name]) })
	for _, n := range c.nodes {
		if _, known := since[n.name]; !known && applies(n) {
			since[n.name] = c.Now
		}
	}
}

// classify sets a node's price, whether it takes pods, and whether it is a candidate or why it is not.
func (s *Search) classify(c *clusterState, n *node) {
	info := c.info(n)
	if n.pool == nil {
		n.blocked = because(Unmanaged, "it belongs to no NodePool")
		n.openNow, n.openInTarget = !info.Closed, !info.Closed
		return
	}
	var priced bool
	n.price, priced = n.pool.priceOf(info.Node.Labels)
	n.spot = info.Node.Labels[karpv1.LabelCapacityType] == karpv1.CapacityTypeSpot
	n.disruptionCost = 1
	var ours int
	for _, pod := range n.movable {
		if n.disruptionCost += podDisruptionCost(pod); c.Pods.Schedules(pod) {
			ours++
		}
	}
	n.otherScheduler = 2*ours < len(n.movable)
	n.turnover = n.turnoverFactor(c.Now)
	n.small = len(n.movable) <= smallNodePods && info.Node.Status.Allocatable.Cpu().CmpInt64(smallNodeCPUs) <= 0 && n.turnover == 1
	if !info.Closed && n.small && len(n.movable) > 0 {
		n.pool.smallNodes++
	}
	if !info.Closed {
		n.pool.price += n.price
		n.pool.disruptionCost += n.disruptionCost
		n.pool.pods += countRealPods(n.movable)
	}

	justMoved := slices.DeleteFunc(slices.Clone(n.movable), func(pod *corev1.Pod) bool { return !s.history.movedWithin(pod, justMovedTime, c.Now) })
	quiet, quietSoon := !n.QuietAt.After(c.Now), s.expectsQuiet(n, c.Now)
	n.goesAsEmpty = !info.Closed && !n.Inherited && goesAsEmpty(n)
	n.dueForReplacement = cluster.DueForReplacement(n.Claim, n.pool.NodePool, c.Now)
	if !info.Closed && !n.dueForReplacement && !n.goesAsEmpty {
		// A node must be quiet to take pods, but those that consolidation itself brings do not close it to more.
		receiving := len(justMoved) > 0 || n.Inherited || s.history.receiving.Has(n.Claim.Name)
		initialized := condition.IsTrue(n.Claim, karpv1.ConditionInitialized)
		n.openNow = initialized && (quiet || receiving)
		n.openInTarget = receiving || initialized && (quiet || quietSoon)
	}

	if n.blocked = s.lastingBlock(c, n); n.blocked != nil {
		return
	}
	switch {
	case len(justMoved) > 0:
		last := slices.MaxFunc(justMoved, func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
		n.blocked = because(JustMoved, "pod %s was moved here less than %s ago", describe(last), justMovedTime).
			withPod(last).withUntil(last.CreationTimestamp.Add(justMovedTime))
	case !priced:
		n.blocked = because(PriceUnknown, "its price is not known, so no saving can be shown")
	case n.Obstacle != nil:
		n.blocked = n.Obstacle
		n.candidate = n.Obstacle.Cause.awaitsReplicas() && s.expectsReplicas(n, c.Now)
	case !quiet:
		n.blocked = because(ConsolidateAfter, "a pod came or went within its NodePool's consolidateAfter").withUntil(n.QuietAt)
		n.candidate = quietSoon
	default:
		n.candidate = true
	}
}

// expectsQuiet reports whether a node is about to be quiet, and has not kept putting that off with further pod events.
// That cannot be expected in a pool whose pods keep coming and going.
func (s *Search) expectsQuiet(n *node, now time.Time) bool {
	consolidateAfter, _ := n.pool.NodePool.Spec.Disruption.ConsolidateAfter.Get()
	return n.pool.forecast.Turnover == 0 && n.QuietAt.Sub(now) <= quietLookahead && now.Sub(s.unquietSince[n.name])-maxWait < consolidateAfter
}

// expectsReplicas reports whether the unavailable replicas that block a node are likely to be back soon. The drains of
// other nodes make replicas unavailable for a moment, which is no reason to change the target layout.
func (s *Search) expectsReplicas(n *node, now time.Time) bool {
	return (s.target.removed.Has(n.name) || s.history.movesUnderWay()) && now.Sub(s.awaitsReplicasSince[n.name]) < maxWait
}

// goesAsEmpty reports whether the node is about to be removed for being empty. Its room is not free: pods
// that moved there would only keep it in place of their own node.
func goesAsEmpty(n *node) bool {
	spec := &n.pool.NodePool.Spec
	protected := n.Obstacle != nil && n.Obstacle.Cause == DoNotDisrupt
	return len(n.movable) == 0 && spec.Replicas == nil && spec.Disruption.ConsolidateAfter != karpv1.Never && !protected
}

// lastingBlock returns what keeps a managed node from going for more than a moment, or nil.
func (s *Search) lastingBlock(c *clusterState, n *node) *Blocked {
	nodePool := n.pool.NodePool
	budget, limited := c.Budgets[nodePool.Name]
	switch {
	case n.Claim.DeletionTimestamp != nil || c.info(n).Closed && condition.IsTrue(n.Claim, karpv1.ConditionInitialized):
		return because(Leaving, "it is on its way out already")
	case nodePool.Spec.Replicas != nil:
		return because(Disabled, "NodePool %s has a fixed number of replicas", nodePool.Name)
	case nodePool.Spec.Disruption.ConsolidateAfter == karpv1.Never:
		return because(Disabled, "NodePool %s has consolidateAfter: Never", nodePool.Name)
	case !condition.IsTrue(n.Claim, karpv1.ConditionInitialized):
		return because(NotInitialized, "it is not initialised yet")
	case n.Obstacle != nil && n.Obstacle.Cause != Busy && !n.Obstacle.Cause.awaitsReplicas():
		return n.Obstacle
	case len(n.movable) > 0 && nodePool.Spec.Disruption.ConsolidationPolicy == karpv1.ConsolidationPolicyWhenEmpty:
		return because(Policy, "it is not empty, and NodePool %s has consolidationPolicy: WhenEmpty", nodePool.Name)
	case len(n.movable) > 0 && limited && budget.Limit == 0:
		return because(PoolBudget, "the disruption budgets of NodePool %s allow no node to go for being Underutilized just now", nodePool.Name)
	}
	for _, pod := range n.movable {
		if pod.Spec.NodeName == "" {
			return because(Busy, "pods are on their way to it")
		}
		if plugin := c.unaskedFilter(pod); plugin != "" {
			return because(UnaskedFilter, "the plugin %s filters the nodes for pod %s/%s, and cannot be asked about a move", plugin, pod.Namespace, pod.Name).withPod(pod)
		}
		if until := s.history.backoffUntil(pod); until.After(c.Now) {
			return because(Backfired, "a node had to be bought when pods of %s were last moved, so they stay until %s",
				c.Pods.Workload(pod), until.UTC().Format(time.RFC3339)).withPod(pod).withUntil(until)
		}
	}
	return nil
}

// unaskedFilter names a Filter plugin of the pod's profile that plans do not run, if there is one. That does not matter
// for a spare pod, which is never evicted.
func (c *clusterState) unaskedFilter(pod *corev1.Pod) string {
	if headroom.IsSpare(pod) {
		return ""
	}
	plugin, known := c.unaskedFilters[pod.Spec.SchedulerName]
	if !known {
		plugin = c.Filters.View(pod).Unasked
		c.unaskedFilters[pod.Spec.SchedulerName] = plugin
	}
	return plugin
}

// groupPods makes a movablePod of each movable pod of the candidates, and puts it in its group.
func (c *clusterState) groupPods() {
	type groupID struct {
		key          nodeless.Key
		capacityType spotshare.CapacityType
	}
	groups := map[groupID]*group{}
	for _, n := range c.candidates {
		slices.SortFunc(n.movable, func(a, b *corev1.Pod) int {
			return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Namespace, b.Namespace))
		})
		for _, object := range n.movable {
			id := groupID{key: c.Pods.Key(object)}
			if _, hasShare := spotshare.Of(object); hasShare {
				id.capacityType = spotshare.CapacityTypeOf(c.info(n).Node)
			}
			g := groups[id]
			if g == nil {
				g = &group{key: id.key, capacityType: id.capacityType, successor: c.Pods.AsJudged(object), otherScheduler: !c.Pods.Schedules(object)}
				groups[id] = g
				c.groups = append(c.groups, g)
			}
			pod := &movablePod{Pod: object, index: len(c.movablePods), origin: n, group: g}
			c.movablePods = append(c.movablePods, pod)
			n.ownPods = append(n.ownPods, pod)
			g.pods = append(g.pods, pod)
		}
	}
}
