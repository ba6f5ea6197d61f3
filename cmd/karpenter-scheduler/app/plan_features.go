package app

import (
	"cmp"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/forecast"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/manifest"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/overlay"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/static"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/explain"
)

// featureReport is the part of plan's output that is there only if the manifests ask for a feature.
type featureReport struct {
	Overlays    []overlay.Status    `json:"overlays,omitempty"`
	StaticPools []staticPool        `json:"staticPools,omitempty"`
	Buffers     []plannedBuffer     `json:"buffers,omitempty"`
	SpotShares  []explain.SpotShare `json:"spotShares,omitempty"`
	Surges      []plannedSurge      `json:"surges,omitempty"`
}

type staticPool struct {
	NodePool   string  `json:"nodePool"`
	Replicas   int64   `json:"replicas"`
	Nodes      int     `json:"nodes"`
	HourlyCost float64 `json:"hourlyCost"`
	// Reason says why Nodes is less than Replicas.
	Reason string `json:"reason,omitempty"`
}

type plannedBuffer struct {
	Name     string `json:"name"`
	Replicas int    `json:"replicas"`
	Placed   int    `json:"placed"`
	// Reason says why Placed is less than Replicas, or why the buffer is of no use.
	Reason string `json:"reason,omitempty"`
}

type plannedSurge struct {
	Workload string `json:"workload"`
	Surges   bool   `json:"surges"`
	Reason   string `json:"reason,omitempty"`
}

// planQuestion is a planner's input with what the features add to it.
type planQuestion struct {
	planner.Input
	growths []forecast.Growth
	buffers []headroom.Buffer
	// report has what is known before the plan is made.
	report featureReport
	notes  []string
}

func newPlanQuestion(in planner.Input, manifests *manifest.Set, on explain.Features) *planQuestion {
	q := &planQuestion{Input: in}
	if on.NodeOverlay {
		q.applyOverlays(manifests)
	}
	if on.StaticCapacity {
		q.addStaticPools()
	}
	if on.CapacityBuffer {
		q.addBuffers(manifests)
	}
	if on.Surge {
		q.judgeSurges(manifests)
	}
	return q
}

func (q *planQuestion) applyOverlays(manifests *manifest.Set) {
	var markets []overlay.PoolTypes
	for _, pool := range q.Pools {
		markets = append(markets, overlay.PoolTypes{Pool: pool.NodePool, Types: pool.InstanceTypes})
	}
	set := overlay.Resolve(manifests.NodeOverlays, markets)
	for i := range q.Pools {
		pool := &q.Pools[i]
		pool.InstanceTypes = set.Layer(pool.NodePool.OwnLabels()).Apply(pool.NodePool.Spec.Template.Spec.NodeClassRef.Name, pool.InstanceTypes)
	}
	q.report.Overlays = set.Statuses
}

func (q *planQuestion) addStaticPools() {
	for _, pool := range q.Pools {
		if pool.NodePool.Spec.Replicas == nil {
			continue
		}
		tally, planned := static.Count(pool.NodePool, nil), staticPool{NodePool: pool.NodePool.Name, Replicas: *pool.NodePool.Spec.Replicas}
		if tally.Missing() < tally.Short() {
			planned.Reason = fmt.Sprintf("limits.nodes allows %d", tally.Missing())
		}
		q.growths, q.report.StaticPools = append(q.growths, forecast.Growth{Pool: pool, Nodes: tally.Missing()}), append(q.report.StaticPools, planned)
	}
}

func (q *planQuestion) addBuffers(manifests *manifest.Set) {
	find := func(kind, namespace, name string) (runtime.Object, error) {
		return manifests.Find(kind, namespace, name), nil
	}
	for _, object := range manifests.CapacityBuffers {
		b, err := headroom.Resolve(object, find)
		planned := plannedBuffer{Name: object.Namespace + "/" + object.Name, Replicas: b.Replicas}
		if err != nil {
			planned.Reason = err.Error()
		} else {
			q.buffers = append(q.buffers, b)
		}
		for _, note := range b.Notes {
			q.notes = append(q.notes, fmt.Sprintf("CapacityBuffer %s: %s", b.Name, note))
		}
		q.report.Buffers = append(q.report.Buffers, planned)
	}
}

func (q *planQuestion) judgeSurges(manifests *manifest.Set) {
	for w := range manifests.Workloads() {
		deployment, _ := manifests.Find(w.Kind, w.Namespace, w.Name).(*appsv1.Deployment)
		asked, err := surge.Asked(w.Pod, deployment)
		if asked {
			err = surge.Check(surge.Subject{Pod: w.Pod, Deployment: deployment, VolumeClaims: q.Cluster.VolumeClaims})
		}
		if err != nil {
			q.report.Surges = append(q.report.Surges, plannedSurge{Workload: w.String(), Reason: err.Error()})
		} else if asked {
			q.report.Surges = append(q.report.Surges, plannedSurge{Workload: w.String(), Surges: true})
		}
	}
}

// complete adds what the plan came to.
func (r *featureReport) complete(f *forecast.Forecast, manifests *manifest.Set) {
	nodes, costs, placed, obstacles := map[string]int{}, map[string]float64{}, map[string]int{}, map[string]string{}
	for _, node := range f.Nodes {
		nodes[node.Pool.Name]++
		costs[node.Pool.Name] += node.Offering.Price
		_, spare := forecast.Split(node.Pods)
		for buffer, pods := range spare {
			placed[buffer] += pods
		}
	}
	for _, left := range f.Unplaced {
		if buffer, spare := headroom.Of(left.Group.Pod); spare {
			obstacles[buffer] = left.Reason
		}
	}
	for i := range r.StaticPools {
		p := &r.StaticPools[i]
		p.Nodes, p.HourlyCost, p.Reason = nodes[p.NodePool], roundCost(costs[p.NodePool]), cmp.Or(f.Shortfalls[p.NodePool], p.Reason)
	}
	for i := range r.Buffers {
		b := &r.Buffers[i]
		b.Placed, b.Reason = placed[b.Name], cmp.Or(b.Reason, obstacles[b.Name])
	}
	r.SpotShares = spotShares(&f.Plan, manifests)
}

func spotShares(plan *planner.Plan, manifests *manifest.Set) (shares []explain.SpotShare) {
	tallies := spotshare.WorkloadCounts{}
	for _, node := range plan.Nodes {
		side := spotshare.OnDemand
		if node.Offering.CapacityType == offering.Spot {
			side = spotshare.Spot
		}
		for _, share := range node.Pods {
			tallies.Add(share.Group.Pod, side, len(share.Names))
		}
	}
	for _, left := range plan.Unplaced {
		tallies.Add(left.Group.Pod, "", len(left.Names))
	}
	for w := range manifests.Workloads() {
		if err := spotshare.Check(w.Pod); err != nil {
			shares = append(shares, explain.SpotShare{Workload: w.String(), Error: err.Error()})
		}
		// Bare pods make up one share, which the first of them reports.
		if asked, _ := spotshare.Of(w.Pod); tallies[asked].Pods() > 0 {
			name := w.String()
			if w.Kind == "Pod" {
				name = asked.String()
			}
			shares = append(shares, explain.NewSpotShare(name, asked, tallies[asked]))
			delete(tallies, asked)
		}
	}
	return shares
}

// lines are the report for people.
func (r *featureReport) lines() (lines []string) {
	add := func(reason, format string, args ...any) {
		line := fmt.Sprintf(format, args...)
		if reason != "" {
			line += ": " + reason
		}
		lines = append(lines, line+".")
	}
	for _, o := range r.Overlays {
		if o.State == overlay.Applied {
			add("", "NodeOverlay %s is applied", o.Name)
		} else {
			add(o.Message, "NodeOverlay %s is not applied", o.Name)
		}
	}
	for _, p := range r.StaticPools {
		add(p.Reason, "Static NodePool %s gets %d of its %d nodes, for $%.4f an hour", p.NodePool, p.Nodes, p.Replicas, p.HourlyCost)
	}
	for _, b := range r.Buffers {
		if b.Replicas == 0 {
			add(b.Reason, "CapacityBuffer %s keeps no room", b.Name)
		} else {
			add(b.Reason, "CapacityBuffer %s gets room for %d of its %d pods", b.Name, b.Placed, b.Replicas)
		}
	}
	for _, s := range r.SpotShares {
		add("", "%s", s.Text())
	}
	for _, s := range r.Surges {
		if s.Surges {
			add("", "%s surges before an eviction", s.Workload)
		} else {
			add(s.Reason, "%s cannot surge", s.Workload)
		}
	}
	return lines
}
