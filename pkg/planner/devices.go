package planner

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/device"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
)

// The stages know nothing of Dynamic Resource Allocation. Before them, withDevices rewrites the input so that devices
// are resources like any other (see devices_resources.go). After them, restore takes those resources out of the plan.

// DeviceMeter runs the scheduler's own allocator.
type DeviceMeter interface {
	// MeasureDevices finds how many pods of each demand would get their devices on each node.
	MeasureDevices(ctx context.Context, demands []*device.Demand, nodes []cluster.Node) (*device.Measurement, error)
}

// deviceInput is what withDevices has found out. As Filters, it shows the stages the pods with their devices as requests.
type deviceInput struct {
	Filters
	groups map[*corev1.Pod]*groupDevices
	// supplies has that of each instance type of each pool.
	supplies map[typeInPool]*device.Supply
	// types and nodes have the input's own, by their copies.
	types map[*offering.InstanceType]*offering.InstanceType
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
		for i, t := range types {
			d.supplies[t] = &measured.Supplies[measured.SupplyOf[i]]
		}
		in.Pools = d.addToPools(in.Pools, types, func(i int) corev1.ResourceList { return resources.rooms[measured.SupplyOf[i]] })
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
			d = &deviceInput{Filters: in.Filters, groups: map[*corev1.Pod]*groupDevices{}, supplies: map[typeInPool]*device.Supply{},
				types: map[*offering.InstanceType]*offering.InstanceType{}, nodes: map[*corev1.Node]*corev1.Node{}}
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
func (d *deviceInput) addToPools(pools []Pool, samples []typeInPool, roomOf func(sample int) corev1.ResourceList) []Pool {
	rooms := make(map[typeInPool]corev1.ResourceList, len(samples))
	for i, sample := range samples {
		rooms[sample] = roomOf(i)
	}
	pools = slices.Clone(pools)
	for p := range pools {
		own := pools[p].InstanceTypes
		pools[p].InstanceTypes = slices.Clone(own)
		for i := range own {
			t := &pools[p].InstanceTypes[i]
			if room := rooms[typeInPool{pools[p].NodePool.Name, t.Name}]; len(room) > 0 {
				t.Allocatable = mergedResources(t.Allocatable, room)
			}
			d.types[t] = &own[i]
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
			fit := g.input.supplies[typeInPool{t.Pool.Name(), t.Offerings[i].InstanceType.Name}].Fits[g.demand]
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

// restore makes a plan for the rewritten input one for the input itself, and says which devices its new nodes are bought for.
func (d *deviceInput) restore(plan *Plan) {
	if d == nil {
		return
	}
	for i := range plan.Nodes {
		node := &plan.Nodes[i]
		if own := d.types[node.InstanceType]; own != nil {
			node.InstanceType = own
		}
		maps.DeleteFunc(node.Requests, func(name corev1.ResourceName, _ resource.Quantity) bool { return model.IsDevice(name) })
		node.Devices, node.Drivers = d.devicesOn(node), d.driversOf(node, node.InstanceType.Name)
		// A node waits for its drivers, so only those count that any of Fleet's choices would run.
		for _, name := range node.InstanceTypes {
			drivers := d.driversOf(node, name)
			node.Drivers = slices.DeleteFunc(node.Drivers, func(driver string) bool { return !slices.Contains(drivers, driver) })
		}
		// An instance has adapters only if it is launched with them, which this request brings about.
		_, hasAdapters := node.InstanceType.Capacity[awsv1.ResourceEFA]
		if _, requested := node.Requests[awsv1.ResourceEFA]; hasAdapters && !requested && node.Devices[device.DriverEFA] > 0 {
			node.Requests[awsv1.ResourceEFA] = cluster.Quantity(awsv1.ResourceEFA, node.Devices[device.DriverEFA])
		}
	}
}

// fitOn returns nil for pods that ask for no devices.
func (d *deviceInput) fitOn(node *Node, instanceType string, share Share) *device.Fit {
	if g := d.groups[share.Group.Pod]; g != nil {
		return d.supplies[typeInPool{node.Pool.Name, instanceType}].Fits[g.demand]
	}
	return nil
}

func (d *deviceInput) driversOf(node *Node, instanceType string) (drivers []string) {
	for _, share := range node.Pods {
		if fit := d.fitOn(node, instanceType, share); fit != nil {
			drivers = append(drivers, fit.Drivers...)
		}
	}
	slices.Sort(drivers)
	return slices.Compact(drivers)
}

func (d *deviceInput) devicesOn(node *Node) map[string]int64 {
	devices, counted := map[string]int64{}, map[int]bool{}
	for _, share := range node.Pods {
		fit := d.fitOn(node, node.InstanceType.Name, share)
		if fit == nil {
			continue
		}
		for driver, use := range fit.Each {
			devices[driver] += use.Devices * int64(len(share.Names))
		}
		if demand := d.groups[share.Group.Pod].demand; !counted[demand] {
			counted[demand] = true
			for driver, use := range fit.Once {
				devices[driver] += use.Devices
			}
		}
	}
	// Pods that share a device have each counted it.
	for driver := range devices {
		devices[driver] = min(devices[driver], d.supplies[typeInPool{node.Pool.Name, node.InstanceType.Name}].Free[driver])
	}
	return devices
}
