package consolidation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/trend"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
)

// A pass follows the last after busyPause while there is more to do, and else after idlePause.
const busyPause, idlePause = time.Second, 10 * time.Second

type move struct {
	sources, destinations []*Node
	started               time.Time
}

func (c *Cluster) poolOf(n *Node) *karpv1.NodePool {
	return c.Pools[slices.IndexFunc(c.Pools, func(pool *karpv1.NodePool) bool { return pool.Name == n.Labels[karpv1.LabelNodePool] })]
}

func (c *Cluster) budget(pool *karpv1.NodePool, reason karpv1.DisruptionReason) consolidate.Budget {
	var nodes, leaving int
	for _, n := range c.Nodes {
		if n.Claim != nil && n.Labels[karpv1.LabelNodePool] == pool.Name && c.ready(n) {
			if nodes++; n.leaving {
				leaving++
			}
		}
	}
	limit, _ := disruption.Limit(pool.Spec.Disruption.Budgets, reason, nodes, c.Now) // A broken budget allows nothing.
	return consolidate.Budget{Limit: limit, Left: max(limit-leaving, 0)}
}

func (c *Cluster) quietAt(n *Node) (at time.Time, ever bool) {
	text := c.poolOf(n).Spec.Disruption.ConsolidateAfter
	after, finite := text.Get()
	if !finite {
		return time.Time{}, text == ""
	}
	return n.lastEvent.Add(after), true
}

func (c *Cluster) obstacle(view *workload.View, n *Node) *consolidate.Blocked {
	if n.Protected {
		return &consolidate.Blocked{Cause: consolidate.DoNotDisrupt, Message: "it is protected"}
	}
	if len(n.slots) > 0 {
		return &consolidate.Blocked{Cause: consolidate.Busy, Message: "pods are on their way to it"}
	}
	for _, pod := range n.pods {
		if blocked := podBlocked(view, pod); blocked != nil {
			return blocked
		}
	}
	return nil
}

func podBlocked(view *workload.View, pod *Pod) *consolidate.Blocked {
	err := cmp.Or(view.Protection(pod.Pod, workload.Saving), workload.CheckPDBs(view, pod.Pod),
		view.Brake(pod.Pod, workload.Drain{Motive: workload.Saving}))
	if blocked, is := errors.AsType[*workload.BlockedError](err); is {
		return consolidate.BlockedBy(blocked)
	}
	return nil
}

// Input returns the cluster as the search is given it.
func (c *Cluster) Input() consolidate.Input {
	c.current = c.workloads()
	in := consolidate.Input{Input: c.snapshot(), Managed: map[string]consolidate.Managed{}, Budgets: map[string]consolidate.Budget{},
		Forecasts: c.history.Forecasts(c.Now), Pods: c, SpotToSpot: c.SpotToSpot, Now: c.Now}
	for _, n := range c.Nodes {
		if n.Claim != nil {
			at, _ := c.quietAt(n)
			in.Managed[n.Name] = consolidate.Managed{Claim: n.Claim, QuietAt: at, Obstacle: c.obstacle(c.current, n)}
		}
	}
	for _, pool := range c.Pools {
		in.Budgets[pool.Name] = c.budget(pool, karpv1.DisruptionReasonUnderutilized)
	}
	return in
}

func (c *Cluster) consolidate(ctx context.Context) (err error) {
	if c.Now.Before(c.nextPass) {
		return nil
	}
	in, began := c.Input(), time.Now()
	if c.Report, err = c.search.Pass(ctx, in); err != nil {
		return err
	}
	c.Searching += time.Since(began)
	c.Backfires = append(c.Backfires, c.Report.Backfires...)
	for _, w := range c.Workloads {
		if c.DeletionCosts || !c.OtherScheduler {
			w.costs = consolidate.DeletionCosts(objects(w.pods), c.Report.ScaleDown)
		}
	}
	for _, n := range c.Nodes {
		n.tainted = slices.Contains(c.Report.ToTaint, n.Name)
	}
	for _, proposed := range c.Report.Moves {
		m := &move{destinations: c.reserve(proposed.Plan, true), started: c.Now}
		for _, name := range proposed.Nodes {
			m.sources = append(m.sources, c.node(name))
			c.node(name).leaving = true
		}
		var claims []string
		for _, n := range m.destinations {
			claims = append(claims, n.Name)
		}
		if c.Trace != nil {
			fmt.Fprintf(c.Trace, "%4.0f s, $%5.2f: %d+%d nodes for $%.3f -> %d for $%.3f, %2d evictions, $%.2f to follow\n", c.Now.Sub(Epoch).Seconds(), c.Cost(),
				len(proposed.Nodes), len(proposed.Next), proposed.Price, len(proposed.Plan.Nodes), proposed.ReplacementPrice, proposed.Evictions(), c.Report.Later)
		}
		c.search.Started(proposed, claims, c.Now)
		c.moves, c.Moves = append(c.moves, m), append(c.Moves, proposed)
	}
	if c.nextPass = c.Now.Add(idlePause); c.Report.Busy() {
		c.nextPass = c.Now.Add(busyPause)
	}
	return nil
}

func (c *Cluster) removeEmpty() {
	for _, n := range c.Nodes {
		if n.Claim == nil || n.leaving || len(n.pods) > 0 || c.obstacle(nil, n) != nil {
			continue
		}
		if at, ever := c.quietAt(n); ever && c.Now.Sub(n.lastEvent) >= confirmEmpty && c.Now.Sub(at) >= confirmEmpty &&
			c.budget(c.poolOf(n), karpv1.DisruptionReasonEmpty).Left > 0 &&
			!slices.Contains(trend.KeptNodes(c.history.Forecasts(c.Now), c.snapshot().Cluster.Nodes), n.Name) {
			n.leaving, c.moves = true, append(c.moves, &move{sources: []*Node{n}, started: c.Now})
		}
	}
}

// drain is the disruption executor's last check, and termination.
func (c *Cluster) drain() {
	view := c.workloads()
	c.records = view.Review(c.records, func(pod *corev1.Pod) bool { n := c.byUID[pod.UID].node; return n != nil && n.leaving })
	c.moves = slices.DeleteFunc(c.moves, func(m *move) bool {
		if c.Now.Sub(m.started) < leadTime || slices.ContainsFunc(m.destinations, func(n *Node) bool { return !c.ready(n) }) ||
			slices.ContainsFunc(m.sources, func(n *Node) bool { return c.obstacle(view, n) != nil }) {
			return false
		}
		for _, n := range m.sources {
			n.drainSince, c.records = c.Now, c.records.Merge(view.Record(objects(n.pods), nil))
		}
		return true
	})
	c.Nodes = slices.DeleteFunc(c.Nodes, func(n *Node) bool {
		return !n.drainSince.IsZero() && c.Now.Sub(n.drainSince) >= drainTime && len(n.pods)+len(n.stopping) == 0
	})
	for _, n := range c.Nodes {
		if n.drainSince.IsZero() {
			continue
		}
		for _, pod := range slices.Clone(n.pods) {
			if podBlocked(&workload.View{Source: source{c}, Now: c.Now, Records: c.records, Failing: view.Failing}, pod) != nil {
				continue
			}
			c.remove(pod)
			pod.workload.missingSuccessors++
			c.Evictions, c.LastEviction = c.Evictions+1, c.Now
			if pod.successor {
				c.Reevictions++
			}
		}
	}
}
