package planning

import (
	"maps"
	"testing"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
)

func spotPercent(text string) podOption {
	return func(p *corev1.Pod) { p.Annotations = map[string]string{spotshare.Annotation: text} }
}

func onSpot(n cluster.Node) cluster.Node {
	n.Node.Labels[capacityType] = karpv1.CapacityTypeSpot
	return n
}

func (w world) capacityTypesOf(plan *planner.Plan) (counts spotshare.Counts) {
	count := func(on spotshare.CapacityType, shares ...planner.Share) {
		for _, share := range shares {
			counts.Add(on, len(share.Names))
		}
	}
	for _, n := range plan.Nodes {
		count(spotshare.CapacityTypeOf(planner.ExpectedNode("", n.Labels, nil, n.InstanceType, n.Offering)), n.Pods...)
	}
	for _, placement := range plan.Existing {
		for _, n := range w.nodes {
			if n.Node.Name == placement.NodeName {
				count(spotshare.CapacityTypeOf(n.Node), placement.Pods...)
			}
		}
	}
	for _, u := range plan.Unplaced {
		count("", u.Share)
	}
	return counts
}

func TestSpotShare(t *testing.T) {
	sixty := spotPercent("60")
	both := func(options ...poolOption) []planner.Pool {
		return pools(pool("p", append([]poolOption{general, allowing(capacityType, karpv1.CapacityTypeSpot, karpv1.CapacityTypeOnDemand)}, options...)...))
	}
	lacking := func(lacks func(o *offering.Offering) bool) poolOption {
		return offerings(func(_ string, o *offering.Offering) {
			if lacks(o) {
				o.Unavailable = "sold out"
			}
		})
	}
	spotInB := lacking(func(o *offering.Offering) bool { return o.CapacityType == offering.Spot && o.Zone == zoneB })
	threeZones := allowing(zone, zoneA, zoneB, zoneC)
	ten, twenty := pods(replicas("web", 10, "1", sixty)), replicas("web", 20, "1", sixty)
	volumes := replicas("db", 5, "1", sixty)
	for _, pod := range volumes {
		pod.Labels = maps.Clone(pod.Labels)
		pod.Labels["member"] = pod.Name
	}
	for name, c := range map[string]struct {
		world
		want spotshare.Counts
	}{
		"six of ten":                   {world{pools: both(), pods: ten}, spotshare.Counts{Spot: 6, OnDemand: 4}},
		"none":                         {world{pools: both(), pods: pods(replicas("web", 3, "1", spotPercent("0")))}, spotshare.Counts{OnDemand: 3}},
		"all":                          {world{pools: both(), pods: pods(replicas("web", 3, "1", spotPercent("100")))}, spotshare.Counts{Spot: 3}},
		"a lone pod is on demand":      {world{pools: both(), pods: pods(replicas("web", 1, "1", spotPercent("99")))}, spotshare.Counts{OnDemand: 1}},
		"a bad value is none":          {world{pools: both(), pods: pods(replicas("web", 3, "1", spotPercent("60%")))}, spotshare.Counts{Spot: 3}},
		"a share is no preference":     {world{pools: both(), pods: ten, options: planner.Options{IgnorePreferences: true}}, spotshare.Counts{Spot: 6, OnDemand: 4}},
		"a workload of several groups": {world{pools: both(), pods: pods(volumes)}, spotshare.Counts{Spot: 3, OnDemand: 2}},
		"a spread":                     {world{pools: both(threeZones), pods: pods(replicas("web", 10, "1", sixty, spreading(zone)))}, spotshare.Counts{Spot: 6, OnDemand: 4}},
		"one to a node":                {world{pools: both(), pods: pods(replicas("web", 10, "1", sixty, apart(ofApp("web", hostname))))}, spotshare.Counts{Spot: 6, OnDemand: 4}},
		"two pools, whatever their weights": {world{pools: pools(pool("spot", general, weight(10), allowing(capacityType, karpv1.CapacityTypeSpot)), pool("steady", general)), pods: ten},
			spotshare.Counts{Spot: 6, OnDemand: 4}},
		"free room is taken only up to the share": {world{pools: both(), pods: ten, nodes: nodes(node("big", "m6i.8xlarge", zoneA))}, spotshare.Counts{Spot: 6, OnDemand: 4}},
		"pods that run count": {world{pools: both(), pods: pods(twenty[10:]), nodes: nodes(onSpot(node("a", "m6i.8xlarge", zoneA, twenty[:10])))},
			spotshare.Counts{Spot: 2, OnDemand: 8}},
		"spot sold out":     {world{pools: both(lacking(func(o *offering.Offering) bool { return o.CapacityType == offering.Spot })), pods: ten}, spotshare.Counts{OnDemand: 10}},
		"only spot on sale": {world{pools: both(allowing(capacityType, karpv1.CapacityTypeSpot)), pods: ten}, spotshare.Counts{Spot: 10}},
		"the pod's own selector wins": {world{pools: both(), pods: pods(replicas("web", 10, "1", sixty, selecting(capacityType, karpv1.CapacityTypeOnDemand)))},
			spotshare.Counts{OnDemand: 10}},
		"a preferred spread comes before spot": {world{pools: both(threeZones, spotInB), pods: pods(replicas("web", 3, "1", spotPercent("100"), spreading(zone, anyway)))},
			spotshare.Counts{Spot: 2, OnDemand: 1}},
		"a low limit goes to on-demand first": {world{pools: both(only("c6i.xlarge"), limits("nodes", "3")), pods: pods(replicas("web", 5, "3", sixty))},
			spotshare.Counts{Spot: 1, OnDemand: 2, Unplaced: 2}},
		"even if that is all there is": {world{pools: both(only("c6i.xlarge"), limits("nodes", "3")), pods: pods(replicas("web", 10, "3", sixty))},
			spotshare.Counts{OnDemand: 3, Unplaced: 7}},
		"a full spot pool overflows": {world{pools: pools(pool("spot", only("c6i.xlarge"), limits("nodes", "2"), allowing(capacityType, karpv1.CapacityTypeSpot)),
			pool("steady", only("c6i.xlarge"))), pods: pods(replicas("web", 10, "3", sixty))}, spotshare.Counts{Spot: 2, OnDemand: 8}},
		"and so does a full on-demand pool": {world{pools: pools(pool("spot", only("c6i.xlarge"), allowing(capacityType, karpv1.CapacityTypeSpot)),
			pool("steady", only("c6i.xlarge"), limits("nodes", "2"))), pods: pods(replicas("web", 10, "3", sixty))}, spotshare.Counts{Spot: 8, OnDemand: 2}},
	} {
		t.Run(name, func(t *testing.T) {
			r := c.solve(t)
			if got := c.capacityTypesOf(r.Plan); got != c.want || len(r.refusals) > 0 {
				t.Errorf("the pods are %+v, want %+v, after %d refusals: %v", got, c.want, len(r.refusals), describe(r.Plan, capacityType, zone))
			}
			c.replay(t, r, func(choices int) int { return choices - 1 })
		})
	}
}
