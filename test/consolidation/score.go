package consolidation

import (
	"context"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// asPlannedTime is how long after a node's start a pod that has a slot elsewhere keeps off it.
const asPlannedTime = 2 * time.Second

// option is a ready node that has room for a pod.
type option struct {
	*Node
	// index is its place among the nodes that the filters are given.
	index int
	// before and after are the shares of its CPU and memory that are requested, without and with the pod.
	before, after [2]float64
}

// choose is the scheduler: ours, which tries a pod's slots first, or the default scheduler. It returns nil if no node takes the pod.
func (c *Cluster) choose(ctx context.Context, pod *Pod) (*Node, error) {
	views, inSlots, others := c.optionsFor(pod)
	for len(inSlots)+len(others) > 0 {
		var next option
		if len(inSlots) > 0 {
			next, inSlots = inSlots[0], inSlots[1:]
		} else {
			i := c.highestScoring(pod, others)
			next = others[i]
			others = slices.Delete(others, i, i+1)
		}
		refusals, err := c.filters.Verify(ctx, views, []planner.Assignment{{Pod: pod.workload.Template, Node: next.index, Count: 1}})
		if err != nil || len(refusals) == 0 {
			return next.Node, err
		}
	}
	return nil, nil
}

// optionsFor returns the ready nodes as the pod's scheduler sees them, those that have a slot for it, and the others that have room.
func (c *Cluster) optionsFor(pod *Pod) (views []cluster.Node, inSlots, others []option) {
	w, ours := pod.workload, !c.OtherScheduler
	hasSlot := ours && c.allHaveSlots(w)
	for _, n := range c.Nodes {
		if !c.ready(n) {
			continue
		}
		view := n.view(false)
		if ours && slices.ContainsFunc(n.slots, func(s slot) bool { return s.workload == w }) {
			inSlots, views = append(inSlots, option{Node: n, index: len(views)}), append(views, view)
			continue
		}
		for _, s := range n.slots {
			if ours {
				view.Pods = append(view.Pods, s.workload.Template)
			}
		}
		o := option{Node: n, index: len(views), before: c.usage(n, view.Pods), after: c.usage(n, append(view.Pods, pod.Pod))}
		if max(o.after[0], o.after[1]) <= 1 && !n.leaving && (!hasSlot || c.Now.Sub(n.readyAt) >= asPlannedTime) {
			others = append(others, o)
		}
		views = append(views, view)
	}
	return views, inSlots, others
}

// allHaveSlots reports whether room has been planned for each of the workload's pending pods.
func (c *Cluster) allHaveSlots(w *Workload) bool {
	var missing int
	for _, pod := range w.pods {
		if pod.node == nil {
			missing++
		}
	}
	for _, n := range c.Nodes {
		for _, s := range n.slots {
			if s.workload == w && !s.move {
				missing--
			}
		}
	}
	return missing <= 0
}

func (c *Cluster) usage(n *Node, pods []*corev1.Pod) (shares [2]float64) {
	for i, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		for _, pod := range pods {
			shares[i] += float64(c.requests(pod)[name])
		}
		shares[i] /= float64(cluster.Amount(name, n.Status.Allocatable[name]))
	}
	return shares
}

// highestScoring returns the index of the best option. It follows the default profile: balanced, spread by default, off
// PreferNoSchedule taints, and least allocated. Our scheduler has the score of package plugin in place of the last.
func (c *Cluster) highestScoring(pod *Pod, options []option) (best int) {
	spreads := pod.workload.RunFor == 0 && len(pod.Spec.TopologySpreadConstraints) == 0
	emptying, spread := c.emptyingFor(options, spreads), spreadScores(pod.workload, options)
	least, most, leastStaying := slices.Min(spread), slices.Max(spread), math.Inf(1)
	for i, o := range options {
		if !emptying.Has(o.Name) {
			leastStaying = min(leastStaying, spread[i])
		}
	}
	highest := math.Inf(-1)
	for i, o := range options {
		score := 100 * (1 - math.Abs(o.after[0]-o.after[1])/2)
		if spreads {
			score += 200 * (most + least - spread[i]) / most
		}
		if o.tainted {
			score -= 300
		}
		percent := 100 * max(o.before[0], o.before[1])
		packing := 50 + percent/2
		if percent < 25 {
			packing = 10 + percent
		}
		switch {
		case c.OtherScheduler:
			score += 100 * (1 - (o.after[0]+o.after[1])/2)
		case emptying.Has(o.Name):
			score += 2 * percent / 10
		case !spreads:
			score += 2 * packing
		case spread[i] > leastStaying:
			score += 2 * 60
		default:
			score += 2 * (70 + 0.3*packing)
		}
		if score > highest {
			best, highest = i, score
		}
	}
	return best
}

// emptyingFor returns the nodes that a pod keeps off. One that is spread does so only if the others are in two zones.
func (c *Cluster) emptyingFor(options []option, spreads bool) sets.Set[string] {
	if c.Report == nil {
		return nil
	}
	emptying, zones := sets.New(c.Report.Emptying...), sets.New[string]()
	for _, o := range options {
		if !emptying.Has(o.Name) {
			zones.Insert(o.Labels[corev1.LabelTopologyZone])
		}
	}
	if spreads && len(zones) < 2 {
		return nil
	}
	return emptying
}

// spreadScores returns the raw scores of the stock default spread over nodes and three zones. Lower is better.
func spreadScores(w *Workload, options []option) []float64 {
	onNode, inZone := map[*Node]float64{}, map[string]float64{}
	for _, pod := range w.pods {
		if pod.node != nil {
			onNode[pod.node]++
			inZone[pod.node.Labels[corev1.LabelTopologyZone]]++
		}
	}
	scores := make([]float64, len(options))
	for i, o := range options {
		scores[i] = math.Round(onNode[o.Node]*math.Log(float64(len(options)+2)) + inZone[o.Labels[corev1.LabelTopologyZone]]*math.Log(3+2) + 6)
	}
	return scores
}
