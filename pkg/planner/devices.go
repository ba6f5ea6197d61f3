package planner

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/device"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
)

// The stages know nothing of Dynamic Resource Allocation. Before them, withDevices rewrites the input so that devices
// are resources like any other (see devices_resources.go). After them, restore takes those resources out of the plan
// (see devices_restore.go).

// DeviceMeter runs the scheduler's own allocator.
type DeviceMeter interface {
	// MeasureDevices finds how many pods of each demand would get their devices on each node.
	MeasureDevices(ctx context.Context, demands []*device.Demand, nodes []cluster.Node) (*device.Measurement, error)
}

// deviceInput is what withDevices has found out. As Filters, it shows the stages the pods with their devices as requests.
type deviceInput struct {
	Filters
	groups  map[*corev1.Pod]*groupDevices
	samples map[typeInPool]typeSample
	// nodes has the input's own, by their copies.
	nodes map[*corev1.Node]*corev1.Node
}

type typeInPool struct{ pool, instanceType string }

// groupDevices is what the pods of a group ask for.
type groupDevices struct {
	input *deviceInput
	// refusal, if set, is why the pods are not planned for. The other fields are then empty.
	refusal string
	// demand is an index into the Fits of a supply.
	demand   int
	requests cluster.Resources
	reach    []*corev1.NodeSelector
	// together are the shared claims that will tie the pods to one node.
	together []string
}

// withDevices returns the input with its devices as resources. If no group asks for any, it returns the input as it is, and nil.
func withDevices(ctx context.Context, in Input) (Input, *deviceInput, error) {
	d, demands, meter := readDemands(in)
	if d == nil {
		return in, nil, nil
	}
	if len(demands.list) > 0 {
		samples, types := sampleNodes(in)
		measured, err := meter.MeasureDevices(ctx, demands.list, samples)
		if err != nil {
			return in, nil, err
		}
		resources := newDeviceResources(demands, measured)
		for _, g := range d.groups {
			if g.refusal == "" {
				g.requests, g.reach = resources.requests[g.demand], measured.Reach[g.demand]
				g.together = demands.tying(g.demand, measured)
			}
		}
		in.Pools = d.addToPools(in.Pools, types, measured, resources)
		in.Cluster.Nodes = slices.Clone(in.Cluster.Nodes)
		for i, supply := range measured.SupplyOf[len(types):] {
			if supply >= 0 && len(resources.rooms[supply]) > 0 {
				node := *in.Cluster.Nodes[i].Node
				node.Status.Allocatable = mergedResources(node.Status.Allocatable, resources.rooms[supply])
				d.nodes[&node], in.Cluster.Nodes[i].Node = in.Cluster.Nodes[i].Node, &node
			}
		}
	}
	in.Filters = d
	return in, d, nil
}

// demandSet is the distinct demands of the groups.
type demandSet struct {
	list []*device.Demand
	// sharers counts the pods that name each shared claim.
	sharers map[string]int64
}

// readDemands returns nil if no group has a demand.
func readDemands(in Input) (d *deviceInput, demands demandSet, meter DeviceMeter) {
	var ids numbering
	for i := range in.Groups {
		group := &in.Groups[i]
		if !device.MayAsk(group.Pod) {
			continue
		}
		view := in.Filters.View(group.Pod)
		if view.Devices == nil {
			continue
		}
		if d == nil {
			d = &deviceInput{Filters: in.Filters, groups: map[*corev1.Pod]*groupDevices{}, samples: map[typeInPool]typeSample{},
				nodes: map[*corev1.Node]*corev1.Node{}}
			ids, demands.sharers, meter = numbering{}, map[string]int64{}, view.Meter
		}
		g := &groupDevices{input: d, refusal: view.Devices.Missing}
		if in.IgnoreDRARequests && len(group.Pod.Spec.ResourceClaims) > 0 {
			g.refusal = "the pod has resourceClaims, and --ignore-dra-requests is set"
		}
		if d.groups[group.Pod] = g; g.refusal != "" {
			continue
		}
		if g.demand = ids.of(view.Devices.ID); g.demand == len(demands.list) {
			demands.list = append(demands.list, view.Devices)
		}
		for _, claim := range view.Devices.Claims {
			if claim.Shared != nil {
				demands.sharers[claim.Key()] += int64(len(group.Names))
			}
		}
	}
	return d, demands, meter
}

// tying returns the claims that several pods share, if the demand's shared claims are yet to get some node's own devices.
func (s demandSet) tying(demand int, measured *device.Measurement) (claims []string) {
	if !slices.ContainsFunc(measured.Supplies, func(supply device.Supply) bool { return len(supply.Fits[demand].Once) > 0 }) {
		return nil
	}
	for _, claim := range s.list[demand].Claims {
		if claim.Shared != nil && s.sharers[claim.Key()] > 1 {
			claims = append(claims, claim.Shared.Name)
		}
	}
	return claims
}

// sampleNodes returns a new node of each of the types, followed by the cluster's nodes. All have the pods of those
// DaemonSets that take devices.
func sampleNodes(in Input) (nodes []cluster.Node, types []typeInPool) {
	daemons := slices.DeleteFunc(in.Cluster.DaemonPods(), func(pod *corev1.Pod) bool { return !device.MayAsk(pod) })
	for _, pool := range in.Pools {
		labels := pool.NodePool.OwnLabels()
		for i := range pool.InstanceTypes {
			if t := &pool.InstanceTypes[i]; len(t.Offerings) > 0 && pool.Unusable == "" {
				node := ExpectedNode(plannedNodeName, labels, pool.NodePool.Spec.Template.Spec.Taints, t, t.Offerings[0])
				nodes, types = append(nodes, cluster.Node{Node: node, AwaitsDaemons: true}), append(types, typeInPool{pool.NodePool.Name, t.Name})
			}
		}
	}
	nodes = append(nodes, in.Cluster.Nodes...)
	for i := range nodes {
		if node := &nodes[i]; node.AwaitsDaemons && len(daemons) > 0 {
			node.Pods = slices.Concat(node.Pods, node.MissingDaemons(daemons))
		}
	}
	return nodes, types
}

// addToPools returns the pools with copies of their instance types, each with the room of its sample.
func (d *deviceInput) addToPools(pools []Pool, sampled []typeInPool, measured *device.Measurement, resources deviceResources) []Pool {
	supplyOf := make(map[typeInPool]int, len(sampled))
	for i, key := range sampled {
		supplyOf[key] = measured.SupplyOf[i]
	}
	pools = slices.Clone(pools)
	for p := range pools {
		own := pools[p].InstanceTypes
		pools[p].InstanceTypes = slices.Clone(own)
		for i := range own {
			t := &pools[p].InstanceTypes[i]
			key := typeInPool{pools[p].NodePool.Name, t.Name}
			if supply, known := supplyOf[key]; known {
				d.samples[key] = typeSample{&own[i], &measured.Supplies[supply]}
				if room := resources.rooms[supply]; len(room) > 0 {
					t.Allocatable = mergedResources(t.Allocatable, room)
				}
			}
		}
	}
	return pools
}

func mergedResources(base, over corev1.ResourceList) corev1.ResourceList {
	merged := make(corev1.ResourceList, len(base)+len(over))
	maps.Copy(merged, base)
	maps.Copy(merged, over)
	return merged
}

// View implements Filters.
func (d *deviceInput) View(pod *corev1.Pod) View {
	view := d.Filters.View(pod)
	if view.devices = d.groups[pod]; view.devices == nil {
		return view
	}
	view.Requests = maps.Clone(view.Requests)
	view.Requests.Add(view.devices.requests, 1)
	for _, selector := range view.devices.reach {
		view.Added = slices.Concat(view.Added, requirement.InSelector(selector))
	}
	if claims := view.devices.together; len(claims) > 0 {
		view.Pod = keptTogether(view.Pod, claims)
	}
	return view
}

// Screen implements Filters.
func (d *deviceInput) Screen(ctx context.Context, pod *corev1.Pod, nodes []*corev1.Node) ([]string, error) {
	objections, err := d.Filters.Screen(ctx, pod, nodes)
	if g := d.groups[pod]; g != nil && err == nil {
		for _, selector := range g.reach {
			parsed := nodeaffinity.NewLazyErrorNodeSelector(selector)
			for i, node := range nodes {
				if matches, _ := parsed.Match(node); !matches && objections[i] == "" { // A broken term matches nothing.
					objections[i] = "the devices that it claims cannot be reached from these nodes"
				}
			}
		}
	}
	return objections, err
}

// Verify implements Filters. They get the cluster's nodes as those really are.
func (d *deviceInput) Verify(ctx context.Context, nodes []cluster.Node, assignments []Assignment) ([]Refusal, error) {
	nodes = slices.Clone(nodes)
	for i := range nodes {
		if own := d.nodes[nodes[i].Node]; own != nil {
			nodes[i].Node = own
		}
	}
	return d.Filters.Verify(ctx, nodes, assignments)
}

// apply tells a group what its requests cannot. It does nothing if the group asks for no devices.
func (g *groupDevices) apply(reading *groupReading) {
	switch {
	case g == nil:
	case g.refusal != "":
		reading.restriction.MaxPods, reading.restriction.Reason = 0, g.refusal
	default:
		reading.WhyNoDevices = g.whyNoDevices
	}
}

// whyNoDevices returns the nearest miss among the templates' instance types, or "" if one of them has the devices.
func (g *groupDevices) whyNoDevices(templates []*model.Template) string {
	var nearest device.Objection
	for _, t := range templates {
		for i := range t.Offerings {
			fit := g.input.samples[typeInPool{t.Pool.Name(), t.Offerings[i].InstanceType.Name}].supply.Fits[g.demand]
			if fit.Copies > 0 {
				return ""
			}
			if nearest.Text == "" || fit.Objection.Nearer(nearest) {
				nearest = fit.Objection
			}
		}
	}
	return nearest.Text
}
