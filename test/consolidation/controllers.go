package consolidation

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// Restart has the workload replace all of its pods, as a Deployment does by default: with a quarter more pods, and a
// quarter unavailable.
func (w *Workload) Restart() {
	for _, pod := range w.pods {
		pod.outdated = true
	}
}

// scale is the controllers of Deployments, ReplicaSets and Jobs.
func (c *Cluster) scale() {
	for _, w := range c.Workloads {
		if w.Replicas > w.lastReplicas {
			w.grown = c.Now
		}
		c.finish(w)
		w.lastReplicas = w.Replicas
		outdated := c.rollOut(w)
		for len(w.pods)-outdated < w.Replicas && len(w.pods) < w.Replicas+(w.Replicas+3)/4 {
			c.pending = append(c.pending, c.create(w))
		}
		if surplus := len(w.pods) - w.Replicas; surplus > 0 && outdated == 0 {
			for _, pod := range c.inDeletionOrder(w)[:surplus] {
				c.remove(pod)
			}
		}
	}
}

// finish ends the pods of a Job that have run for long enough.
func (c *Cluster) finish(w *Workload) {
	if w.RunFor == 0 {
		return
	}
	for _, pod := range slices.Clone(w.pods) {
		if pod.node != nil && c.Now.Sub(pod.readyAt) >= w.RunFor {
			c.remove(pod)
			w.Replicas--
		}
	}
}

// rollOut deletes as many outdated pods as may be unavailable, and returns how many are left.
func (c *Cluster) rollOut(w *Workload) (left int) {
	if !slices.ContainsFunc(w.pods, func(pod *Pod) bool { return pod.outdated }) {
		return 0
	}
	spare := w.Replicas/4 - w.Replicas
	for _, pod := range w.pods {
		if cluster.PodReady(pod.Pod) {
			spare++
		}
	}
	for _, pod := range c.inDeletionOrder(w) {
		switch ready := cluster.PodReady(pod.Pod); {
		case !pod.outdated:
		case !ready:
			c.remove(pod)
		case spare > 0:
			c.remove(pod)
			spare--
		default:
			left++
		}
	}
	return left
}

// inDeletionOrder has the unready pods first, then those of a low deletion cost, those that share their node with more
// replicas, and the young by order of magnitude.
func (c *Cluster) inDeletionOrder(w *Workload) []*Pod {
	together := map[*Node]int{}
	for _, pod := range w.pods {
		together[pod.node]++
	}
	rank := func(pod *Pod) []int {
		if !cluster.PodReady(pod.Pod) {
			return []int{0, min(len(pod.Spec.NodeName), 1)}
		}
		return []int{1, int(w.costs[pod.UID]), -together[pod.node], bits.Len64(uint64(c.Now.Sub(pod.readyAt)))}
	}
	return slices.SortedFunc(slices.Values(w.pods), func(a, b *Pod) int { return cmp.Or(slices.Compare(rank(a), rank(b)), cmp.Compare(a.Name, b.Name)) })
}
