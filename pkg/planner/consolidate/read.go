package consolidate

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
)

// reading is an input, read for one pass.
type reading struct {
	Input
	// nodes are in order of name, as are the snapshot's.
	nodes      []*node
	byName     map[string]*node
	pools      map[string]*pool
	candidates []*node
	residents  []*resident
	groups     []*group
	terrain    *planner.Model
	// balanced are the pools in which no zone is to hold over half of the replicas.
	balanced []*pool
	// spreads is how many spread constraints the groups have in all.
	spreads int
	// cpu and memory are dimensions of the terrain. One that no pod asks for is stood in for by the pod count.
	cpu, memory int
	movable     int
	// wanted is what demand has counted.
	wanted int
	// unasked has, by scheduler name, what unaskedFilter has found.
	unasked map[string]string
}

type pool struct {
	planner.Pool
	types map[string]*offering.InstanceType
	// These are sums over its nodes.
	price, burden float64
	pods          int
	// replicas counts those of the default spread, and zones is nil unless the pool balances them.
	replicas int
	zones    *poolZones
	// hindered is set once the default spread has kept one of its pods from a place.
	hindered bool
	waiver   waiver
}

// node is a node of the snapshot.
type node struct {
	Managed
	index int
	name  string
	pool  *pool
	// ground is the node on the terrain, without its residents.
	ground planner.ExistingNode
	// size has its allocatable processors and memory, and spare the part that an unsteered pod must leave.
	size, spare pack.Vector

	// stay is why it cannot go now. A candidate that has one is expected to be free soon.
	stay      *Blocked
	candidate bool
	// A verdict has taken a pinned candidate out of the search, and lets an unreplaceable one only be deleted.
	pinned, unreplaceable bool
	// welcoming nodes take pods in the goal, and open ones take them now.
	welcoming, open bool
	goesAsEmpty     bool

	// residents are a candidate's movable pods.
	residents []*resident
	spot      bool
	// burden is 1 and its pods' weights.
	price, burden, toll, balancedToll float64
	// steppedToll is the toll with time passing in steps, the same for all nodes of one lifetime. Going
	// by the toll itself, a large cluster would always have a node that has changed.
	steppedToll float64
}

// resident is a pod that may be moved.
type resident struct {
	*corev1.Pod
	index  int
	home   *node
	group  *group
	weight float64
	// replica is set if it counts towards its pool's zones, and set if its moves could gather a workload.
	replica bool
	set     *replicaSet
}

func (r *resident) String() string {
	if buffer, spare := headroom.Of(r.Pod); spare {
		return buffer + " (spare room of a CapacityBuffer)"
	}
	return r.Namespace + "/" + r.Name
}

type group struct {
	planner.GroupConstraints
	key nodeless.Key
	// side is set for pods with a spot share, which keep to the side that they are on.
	side spotshare.CapacityType
	// judged stands for the successors of its pods.
	judged    *corev1.Pod
	residents []*resident
	unsteered bool
	// firstSpread numbers the first of its spreads among those of all groups.
	firstSpread int
}

func newReading(in Input) *reading {
	in.Cluster.Nodes = slices.SortedFunc(slices.Values(in.Cluster.Nodes), func(a, b cluster.Node) int { return cmp.Compare(a.Node.Name, b.Node.Name) })
	r := &reading{Input: in, byName: make(map[string]*node, len(in.Cluster.Nodes)), pools: map[string]*pool{}, unasked: map[string]string{}}
	for _, p := range in.Pools {
		types := make(map[string]*offering.InstanceType, len(p.InstanceTypes))
		for i := range p.InstanceTypes {
			types[p.InstanceTypes[i].Name] = &p.InstanceTypes[i]
		}
		r.pools[p.NodePool.Name] = &pool{Pool: p, types: types}
	}
	for i := range in.Cluster.Nodes {
		view := &in.Cluster.Nodes[i]
		view.Node = withoutOurTaint(view.Node)
		n := &node{Managed: in.Managed[view.Node.Name], index: i, name: view.Node.Name}
		if n.Claim != nil {
			n.pool = r.pools[n.Claim.Labels[karpv1.LabelNodePool]]
		}
		r.nodes, r.byName[n.name] = append(r.nodes, n), n
	}
	return r
}

// withoutOurTaint keeps the last goal from deciding the next.
func withoutOurTaint(node *corev1.Node) *corev1.Node {
	ours := func(t corev1.Taint) bool { return t.MatchTaint(&TaintConsolidating) }
	if !slices.ContainsFunc(node.Spec.Taints, ours) {
		return node
	}
	without := *node
	without.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), ours)
	return &without
}

func (r *reading) view(n *node) *cluster.Node { return &r.Cluster.Nodes[n.index] }

// sortOut decides which nodes may go and which may take pods.
func (r *reading) sortOut(s *Search) {
	type groupID struct {
		key  nodeless.Key
		side spotshare.CapacityType
	}
	groups := map[groupID]*group{}
	for _, n := range r.nodes {
		pods := slices.DeleteFunc(slices.Clone(r.view(n).Pods), func(pod *corev1.Pod) bool { return !r.Pods.Movable(pod) })
		r.movable += len(pods)
		r.assess(n, pods, s)
		if !n.candidate {
			continue
		}
		slices.SortFunc(pods, func(a, b *corev1.Pod) int {
			return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Namespace, b.Namespace))
		})
		for _, pod := range pods {
			id := groupID{key: r.Pods.Key(pod)}
			if _, asks := spotshare.Of(pod); asks {
				id.side = spotshare.CapacityTypeOf(r.view(n).Node)
			}
			if groups[id] == nil {
				groups[id] = &group{key: id.key, side: id.side, judged: r.Pods.AsJudged(pod), unsteered: !r.Pods.Schedules(pod)}
				r.groups = append(r.groups, groups[id])
			}
			one := &resident{Pod: pod, index: len(r.residents), home: n, group: groups[id]}
			r.residents, n.residents, one.group.residents = append(r.residents, one), append(n.residents, one), append(one.group.residents, one)
		}
		r.candidates = append(r.candidates, n)
	}
	r.setTolls(&s.history)
}

func (r *reading) assess(n *node, pods []*corev1.Pod, s *Search) {
	view := r.view(n)
	if n.pool == nil {
		n.stay, n.open, n.welcoming = because(Unmanaged, "it belongs to no NodePool"), !view.Closed, !view.Closed
		return
	}
	var priced bool
	n.price, priced = n.pool.priceOf(view.Node.Labels)
	n.spot = view.Node.Labels[karpv1.LabelCapacityType] == karpv1.CapacityTypeSpot
	n.burden = 1
	for _, pod := range pods {
		n.burden += weightOf(pod)
	}
	if !view.Closed {
		n.pool.price, n.pool.burden, n.pool.pods = n.pool.price+n.price, n.pool.burden+n.burden, n.pool.pods+realPods(pods)
	}

	moved := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return !s.history.movedWithin(pod, leftAlone, r.Now) })
	quiet, soon := !n.QuietAt.After(r.Now), s.expectsQuiet(n, r.Now)
	n.goesAsEmpty = !view.Closed && goesAsEmpty(n, pods)
	if !view.Closed && !cluster.DueForReplacement(n.Claim, r.Now) && !n.goesAsEmpty {
		// The pods that consolidation itself brings do not close a node to more of them.
		ours, initialized := len(moved) > 0 || s.history.receives(n.Claim.Name), condition.IsTrue(n.Claim, karpv1.ConditionInitialized)
		n.open, n.welcoming = initialized && (quiet || ours), ours || initialized && (quiet || soon)
	}

	if n.stay = r.bar(n, pods, s); n.stay != nil {
		return
	}
	switch {
	case len(moved) > 0:
		last := &resident{Pod: slices.MaxFunc(moved, func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })}
		n.stay = because(JustMoved, "pod %s was moved here less than %s ago", last, leftAlone).about(last).until(last.CreationTimestamp.Add(leftAlone))
	case !priced:
		n.stay = because(PriceUnknown, "its price is not known, so no saving can be shown")
	case n.Obstacle != nil:
		// Other nodes' drains make replicas unavailable for a moment, which is no reason for a new goal.
		n.stay, n.candidate = n.Obstacle, n.Obstacle.Cause.awaitsReplicas() && s.bearsWith(n, r.Now)
	case !quiet:
		n.stay, n.candidate = because(ConsolidateAfter, "a pod came or went within its NodePool's consolidateAfter").until(n.QuietAt), soon
	default:
		n.candidate = true
	}
}

// goesAsEmpty reports whether the node is about to be removed for being empty. Its room is not free: pods
// that moved there would only keep it in place of their own node.
func goesAsEmpty(n *node, pods []*corev1.Pod) bool {
	spec := &n.pool.NodePool.Spec
	return len(pods) == 0 && spec.Replicas == nil && spec.Disruption.ConsolidateAfter != karpv1.Never && (n.Obstacle == nil || n.Obstacle.Cause != DoNotDisrupt)
}

// bar returns what keeps a managed node from going, for more than a moment.
func (r *reading) bar(n *node, pods []*corev1.Pod, s *Search) *Blocked {
	nodePool := n.pool.NodePool
	budget, limited := r.Budgets[nodePool.Name]
	switch {
	case n.Claim.DeletionTimestamp != nil || r.view(n).Closed && condition.IsTrue(n.Claim, karpv1.ConditionInitialized):
		return because(Leaving, "it is on its way out already")
	case nodePool.Spec.Replicas != nil:
		return because(Disabled, "NodePool %s has a fixed number of replicas", nodePool.Name)
	case nodePool.Spec.Disruption.ConsolidateAfter == karpv1.Never:
		return because(Disabled, "NodePool %s has consolidateAfter: Never", nodePool.Name)
	case !condition.IsTrue(n.Claim, karpv1.ConditionInitialized):
		return because(NotInitialized, "it is not initialised yet")
	case n.Obstacle != nil && n.Obstacle.Cause != Busy && !n.Obstacle.Cause.awaitsReplicas():
		return n.Obstacle
	case len(pods) > 0 && nodePool.Spec.Disruption.ConsolidationPolicy == karpv1.ConsolidationPolicyWhenEmpty:
		return because(Policy, "it is not empty, and NodePool %s has consolidationPolicy: WhenEmpty", nodePool.Name)
	case len(pods) > 0 && limited && budget.Limit == 0:
		return because(PoolBudget, "the disruption budgets of NodePool %s allow no node to go for being Underutilized just now", nodePool.Name)
	}
	for _, pod := range pods {
		if pod.Spec.NodeName == "" {
			return because(Busy, "pods are on their way to it")
		}
		if plugin := r.unaskedFilter(pod); plugin != "" {
			return because(UnaskedFilter, "the plugin %s filters the nodes for pod %s/%s, and cannot be asked about a move", plugin, pod.Namespace, pod.Name).about(&resident{Pod: pod})
		}
		if until := s.history.restsUntil(pod); until.After(r.Now) {
			return because(Backfired, "a node had to be bought when pods of %s were last moved, so they stay until %s",
				r.Pods.Workload(pod), until.UTC().Format(time.RFC3339)).about(&resident{Pod: pod}).until(until)
		}
	}
	return nil
}

// unaskedFilter names a plugin of the pod's profile that plans leave out, if there is one. Spare room is never evicted.
func (r *reading) unaskedFilter(pod *corev1.Pod) string {
	if headroom.IsSpare(pod) {
		return ""
	}
	plugin, known := r.unasked[pod.Spec.SchedulerName]
	if !known {
		plugin = r.Filters.View(pod).Unasked
		r.unasked[pod.Spec.SchedulerName] = plugin
	}
	return plugin
}

// survey has the planner read the cluster as though all residents were yet to be placed.
func (r *reading) survey(ctx context.Context) (err error) {
	in := r.Input.Input
	in.Cluster.Nodes, in.Groups = slices.Clone(in.Cluster.Nodes), groupsOf(r.residents)
	for _, n := range r.candidates {
		r.vacate(&in.Cluster.Nodes[n.index])
	}
	if r.terrain, err = planner.BuildModel(ctx, in); err != nil {
		return err
	}
	for i, g := range r.groups {
		g.GroupConstraints, g.firstSpread = r.terrain.Groups[i], r.spreads
		r.spreads += len(g.Spreads)
	}
	r.cpu, r.memory = max(slices.Index(r.terrain.Resources, corev1.ResourceCPU), 0), max(slices.Index(r.terrain.Resources, corev1.ResourceMemory), 0)
	for _, n := range r.nodes {
		n.ground = r.terrain.Nodes[n.name]
		n.size, n.spare = make(pack.Vector, len(n.ground.Room)), make(pack.Vector, len(n.ground.Room))
		for _, d := range []int{r.cpu, r.memory} {
			name := r.terrain.Resources[d]
			n.size[d] = cluster.Amount(name, r.view(n).Node.Status.Allocatable[name])
			n.spare[d] = int64(margin * float64(n.size[d]))
		}
	}
	r.readSpread()
	return nil
}

func (r *reading) vacate(view *cluster.Node) {
	view.Pods, view.Requested = slices.DeleteFunc(slices.Clone(view.Pods), r.Pods.Movable), nil
}

// groupsOf returns the residents' groups in order of first appearance.
func groupsOf(residents []*resident) []nodeless.Group {
	var groups []nodeless.Group
	index := map[*group]int{}
	for _, r := range residents {
		i, known := index[r.group]
		if !known {
			i, groups = len(groups), append(groups, nodeless.Group{Key: r.group.key, Pod: r.group.judged, CapacityType: r.group.side})
			index[r.group] = i
		}
		groups[i].Names = append(groups[i].Names, r.Name)
	}
	return groups
}
