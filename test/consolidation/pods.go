package consolidation

import (
	"cmp"
	"context"
	"math"
	"math/bits"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

func (c *Cluster) create(w *Workload) *Pod {
	object := *w.Template
	object.Name, object.CreationTimestamp = c.name(w.Template.Name), metav1.NewTime(c.Now)
	object.UID = types.UID(object.Name)
	pod := &Pod{Pod: &object, workload: w, successor: w.missingSuccessors > 0}
	w.pods, w.missingSuccessors = append(w.pods, pod), max(w.missingSuccessors-1, 0)
	if c.byUID == nil {
		c.byUID = map[types.UID]*Pod{}
	}
	c.byUID[pod.UID] = pod
	return pod
}

func (c *Cluster) bind(pod *Pod, n *Node) {
	pod.Spec.NodeName, pod.node, pod.readyAt = n.Name, n, c.Now.Add(podStartTime)
	n.pods, n.lastEvent = append(n.pods, pod), c.Now
	if i := slices.IndexFunc(n.slots, func(s slot) bool { return s.workload == pod.workload }); i >= 0 {
		n.slots = slices.Delete(n.slots, i, i+1)
	}
}

func (c *Cluster) remove(pod *Pod) {
	is := func(other *Pod) bool { return other == pod }
	pod.workload.pods, c.pending = slices.DeleteFunc(pod.workload.pods, is), slices.DeleteFunc(c.pending, is)
	if n := pod.node; n != nil {
		pod.DeletionTimestamp = new(metav1.NewTime(c.Now.Add(podStopTime)))
		n.pods, n.stopping, n.lastEvent = slices.DeleteFunc(n.pods, is), append(n.stopping, pod.Pod), c.Now
	}
}

// start is the kubelet, which makes a bound pod Ready in time.
func (c *Cluster) start(pod *Pod) {
	if !pod.readyAt.After(c.Now) && !pod.workload.NeverReady && !cluster.PodReady(pod.Pod) {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(c.Now)}}
	}
}

// scale is the ReplicaSet controller.
func (c *Cluster) scale() {
	for _, w := range c.Workloads {
		if w.Replicas > w.lastReplicas {
			w.grown = c.Now
		}
		w.lastReplicas = w.Replicas
		for len(w.pods) < w.Replicas {
			c.pending = append(c.pending, c.create(w))
		}
		if len(w.pods) == w.Replicas {
			continue
		}
		together := map[*Node]int{}
		for _, pod := range w.pods {
			together[pod.node]++
		}
		// The unready go first, then the cheap, the doubled up, and the young by order of magnitude.
		rank := func(pod *Pod) []int {
			if !cluster.PodReady(pod.Pod) {
				return []int{0, min(len(pod.Spec.NodeName), 1)}
			}
			return []int{1, int(c.costs[pod.node.Name]), -together[pod.node], bits.Len64(uint64(c.Now.Sub(pod.readyAt)))}
		}
		sorted := slices.SortedFunc(slices.Values(w.pods), func(a, b *Pod) int { return cmp.Or(slices.Compare(rank(a), rank(b)), cmp.Compare(a.Name, b.Name)) })
		for _, pod := range sorted[:len(sorted)-w.Replicas] {
			c.remove(pod)
		}
	}
}

// schedule binds what it can, and buys nodes for the pods that have neither a node nor a slot.
func (c *Cluster) schedule(ctx context.Context) error {
	for progress := true; progress && len(c.pending) > 0; {
		progress = false
		stuck := map[*Workload]bool{}
		for _, pod := range slices.Clone(c.pending) {
			if stuck[pod.workload] {
				continue
			}
			n, err := c.choose(ctx, pod)
			if err != nil {
				return err
			}
			if stuck[pod.workload] = n == nil; n != nil {
				c.bind(pod, n)
				c.pending, progress = slices.DeleteFunc(c.pending, func(other *Pod) bool { return other == pod }), true
			}
		}
	}
	var groups []nodeless.Group
	for _, w := range c.Workloads {
		if unserved := c.balance(w); len(unserved) > 0 {
			groups = append(groups, nodeless.Group{Key: w.key, Pod: w.Template, Names: unserved})
		}
	}
	if len(groups) == 0 {
		return nil
	}
	in := c.snapshot()
	in.Groups = groups
	plan, err := planner.Solve(ctx, in)
	if err == nil {
		c.Bought += len(plan.Nodes)
		c.reserve(plan, false)
	}
	return err
}

// balance releases the slots that no pod needs or takes, and returns the names of the pods that lack one.
func (c *Cluster) balance(w *Workload) (unserved []string) {
	var pending []string
	var moving, open, inFlight int
	for _, pod := range w.pods {
		if pod.node == nil {
			pending = append(pending, pod.Name)
		} else if pod.node.leaving {
			moving++
		}
	}
	for _, n := range c.Nodes {
		for _, s := range n.slots {
			if s.workload == w {
				if open++; !c.ready(n) {
					inFlight++
				}
			}
		}
	}
	surplus := open - len(pending) - moving
	if surplus == 0 && inFlight == 0 && moving == 0 {
		surplus = open
	}
	switch {
	case surplus <= 0:
		w.surplusSince = time.Time{}
	case w.surplusSince.IsZero():
		w.surplusSince = c.Now
	case c.Now.Sub(w.surplusSince) >= slotGrace:
		for _, n := range slices.Backward(c.Nodes) {
			n.slots = slices.DeleteFunc(n.slots, func(s slot) bool {
				if s.workload != w || surplus == 0 {
					return false
				}
				surplus--
				return true
			})
		}
		w.surplusSince = time.Time{}
	}
	return pending[:min(max(len(pending)+moving-open, 0), len(pending))]
}

// reserve launches a plan's nodes and holds its slots. It returns the nodes that the pods go to.
func (c *Cluster) reserve(plan *planner.Plan, move bool) (destinations []*Node) {
	hold := func(n *Node, shares []planner.Share) {
		for _, share := range shares {
			w := c.Workloads[slices.IndexFunc(c.Workloads, func(w *Workload) bool { return w.key == share.Group.Key })]
			n.slots = append(n.slots, slices.Repeat([]slot{{w, move}}, len(share.Names))...)
		}
		destinations = append(destinations, n)
	}
	for i := range plan.Nodes {
		hold(c.launch(&plan.Nodes[i]), plan.Nodes[i].Pods)
	}
	for _, placement := range plan.Existing {
		hold(c.node(placement.NodeName), placement.Pods)
	}
	return destinations
}

// choose is the scheduler: ours, which keeps to the slots, or the default scheduler.
func (c *Cluster) choose(ctx context.Context, pod *Pod) (*Node, error) {
	w := pod.workload
	var nodes []*Node
	var views []cluster.Node
	var waits, covered int
	scores := map[*Node]float64{}
	for _, n := range c.Nodes {
		held := !c.OtherScheduler && slices.ContainsFunc(n.slots, func(s slot) bool { return s.workload == w })
		for _, s := range n.slots {
			if s.workload == w && !s.move && !c.OtherScheduler {
				covered++
			}
		}
		if !c.ready(n) {
			continue
		}
		view := n.view(false)
		if !held && !c.OtherScheduler {
			for _, s := range n.slots {
				view.Pods = append(view.Pods, s.workload.Template)
			}
		}
		if score, room := c.score(pod, n, view); held {
			scores[n] = 1000
		} else if room && !n.leaving {
			scores[n] = score
		}
		nodes, views = append(nodes, n), append(views, view)
	}
	for _, other := range w.pods {
		if other.node == nil {
			waits++
		}
	}
	order := slices.DeleteFunc(slices.Clone(nodes), func(n *Node) bool {
		score, possible := scores[n]
		return !possible || waits <= covered && score < 1000
	})
	slices.SortStableFunc(order, func(a, b *Node) int { return cmp.Compare(scores[b], scores[a]) })
	for _, n := range order {
		refusals, err := c.filters.Verify(ctx, views, []planner.Assignment{{Pod: w.Template, Node: slices.Index(nodes, n), Count: 1}})
		if err != nil || len(refusals) == 0 {
			return n, err
		}
	}
	return nil, nil
}

// score follows the default profile: least allocated, balanced, spread over nodes, and off PreferNoSchedule
// taints. Ours adds a liking for full nodes.
func (c *Cluster) score(pod *Pod, n *Node, view cluster.Node) (score float64, room bool) {
	var use [2]float64
	for i, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		var requested int64
		for _, other := range append(view.Pods, pod.Pod) {
			for _, container := range other.Spec.Containers {
				requested += cluster.Amount(name, container.Resources.Requests[name])
			}
		}
		use[i] = float64(requested) / float64(cluster.Amount(name, n.Status.Allocatable[name]))
	}
	score = 100*(1-(use[0]+use[1])/2) + 100*(1-math.Abs(use[0]-use[1])/2)
	for _, other := range n.pods {
		if other.workload == pod.workload && len(pod.Spec.TopologySpreadConstraints) == 0 {
			score -= 30
		}
	}
	if n.tainted {
		score -= 300
	}
	if !c.OtherScheduler {
		score += 100 * max(use[0], use[1])
	}
	return score, max(use[0], use[1]) <= 1
}
