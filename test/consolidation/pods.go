package consolidation

import (
	"context"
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
	c.place(pod.Name, pod.workload, n)
	if i := slices.IndexFunc(n.slots, func(s slot) bool { return s.workload == pod.workload }); i >= 0 {
		n.slots = slices.Delete(n.slots, i, i+1)
	}
}

func (c *Cluster) remove(pod *Pod) {
	is := func(other *Pod) bool { return other == pod }
	pod.workload.pods, c.pending = slices.DeleteFunc(pod.workload.pods, is), slices.DeleteFunc(c.pending, is)
	// As in the provisioner, a pod that stops on a node which stays counts in the history until it is gone.
	if pod.node == nil || pod.node.leaving {
		c.history.Remove(types.NamespacedName{Name: pod.Name}, pod.node != nil, c.Now)
	}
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
	c.history.SetBootTime(bootTime)
	forecasts := c.history.Forecasts(c.Now)
	for i := range in.Pools {
		in.Pools[i].Growth = forecasts[in.Pools[i].NodePool.Name].Expected(c.OtherScheduler)
	}
	plan, err := planner.Solve(ctx, in)
	if err != nil {
		return err
	}
	c.Bought += len(plan.Nodes)
	c.reserve(plan, false)
	for _, unplaced := range plan.Unplaced {
		for _, objection := range unplaced.Pools {
			if objection.OverLimit {
				c.history.Queue(objection.NodePool, c.Now)
			}
		}
	}
	return nil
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
			for _, name := range share.Names {
				if !move {
					c.place(name, w, n)
				}
			}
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
