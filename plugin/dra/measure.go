package dra

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/device"
)

// maxCopies ends the count for pods that take only a sliver of a device.
const maxCopies = 128

// Measure finds how many pods of each demand fit on each node that is not closed, by allocating for one after the other.
// Nodes whose devices differ in nothing that a demand reads are measured once.
func (a *Allocator) Measure(ctx context.Context, demands []*device.Demand, nodes []cluster.Node) (*device.Measurement, error) {
	s := a.Begin(nodes)
	s.settleRemote(ctx)
	m := &device.Measurement{SupplyOf: slices.Repeat([]int{-1}, len(nodes))}
	signer := signer{resources: sets.New[corev1.ResourceName](), tied: sets.New[string](), read: map[resourceapi.QualifiedName]bool{}}
	shapes, texts := make([]string, len(demands)), sets.New[string]()
	for i, d := range demands {
		shapes[i] = d.Shape
		for _, claim := range d.Claims {
			if claim.Shared != nil && s.allocationOf(ctx, claim) != nil {
				shapes[i] = d.ID
				signer.tied.Insert(device.NodeOf(s.allocationOf(ctx, claim)))
			}
		}
		signer.resources.Insert(slices.Collect(maps.Keys(d.Resources))...)
		texts.Insert(d.Selectors, d.Constraints)
		m.Reach = append(m.Reach, s.view.Reach(ctx, d))
	}
	signer.text = fmt.Sprint(texts.UnsortedList())
	s.reachEverywhere()

	known := map[string]int{}
	for n := range nodes {
		if nodes[n].Closed {
			continue
		}
		signature := signer.sign(s.state(ctx, n))
		if _, measured := known[signature]; !measured {
			known[signature] = len(m.Supplies)
			m.Supplies = append(m.Supplies, s.measureNode(ctx, demands, shapes, s.settled(ctx, n)))
		}
		m.SupplyOf[n] = known[signature]
		if err := ctx.Err(); err != nil {
			return nil, err
		}
	}
	return m, nil
}

// reachEverywhere lets every node use the remote devices, since one node stands for its instance type in all zones.
func (s *Simulation) reachEverywhere() {
	for i, remote := range s.outside.slices {
		open := remote.DeepCopy()
		open.Spec.AllNodes, open.Spec.NodeSelector, open.Spec.PerDeviceNodeSelection = new(true), nil, nil
		for d := range open.Spec.Devices {
			open.Spec.Devices[d].AllNodes, open.Spec.Devices[d].NodeSelector, open.Spec.Devices[d].NodeName = nil, nil, nil
		}
		s.outside.slices[i].ResourceSlice = open
	}
	for key, allocation := range s.shared {
		if allocation != nil && device.NodeOf(allocation) == "" {
			s.shared[key] = &resourceapi.AllocationResult{Devices: allocation.Devices}
		}
	}
}

// measureNode measures once for demands of equal shapes.
func (s *Simulation) measureNode(ctx context.Context, demands []*device.Demand, shapes []string, node *nodeState) device.Supply {
	supply, byShape := device.Supply{Free: map[string]int64{}}, map[string]*device.Fit{}
	for driver, count := range node.slices.Count() {
		supply.Free[driver] = int64(count)
	}
	for _, result := range node.taken {
		if result.ShareID == nil && supply.Free[result.Driver] > 0 {
			supply.Free[result.Driver]--
		}
	}
	for i, d := range demands {
		if byShape[shapes[i]] == nil {
			byShape[shapes[i]] = s.measureDemand(ctx, d, *node, supply.Free)
		}
		supply.Fits = append(supply.Fits, byShape[shapes[i]])
	}
	return supply
}

// measureDemand leaves the simulation as it was.
func (s *Simulation) measureDemand(ctx context.Context, d *device.Demand, node nodeState, free map[string]int64) *device.Fit {
	remote, shared := s.outside.taken, maps.Clone(s.shared)
	defer func() { s.outside.taken, s.shared = remote, shared }()
	node.taken, s.outside.taken = slices.Clip(node.taken), slices.Clip(remote)

	first, refusal := s.allocate(ctx, d, &node)
	if refusal != "" {
		return &device.Fit{Objection: s.objection(ctx, d, &node, refusal)}
	}
	fit := &device.Fit{Copies: 1}
	for ; fit.Copies < maxCopies; fit.Copies++ {
		before := len(node.taken) + len(s.outside.taken)
		if _, refusal := s.allocate(ctx, d, &node); refusal != "" {
			break
		} else if len(node.taken)+len(s.outside.taken) == before {
			fit.Copies = device.Unlimited
			break
		}
	}
	each, once, drivers := []*resourceapi.AllocationResult{first.resources}, []*resourceapi.AllocationResult{}, sets.New[string]()
	for i, allocation := range first.claims {
		if allocation == nil {
			continue
		}
		if d.Claims[i].Shared != nil {
			once = append(once, allocation)
		} else {
			each = append(each, allocation)
		}
		for _, result := range allocation.Devices.Results {
			if node.slices.Has(result.Driver) {
				drivers.Insert(result.Driver)
			}
		}
	}
	fit.Each, fit.Once, fit.Drivers = s.use(each, &node, free, fit.Copies), s.use(once, &node, free, device.Unlimited), sets.List(drivers)
	for _, name := range slices.Sorted(maps.Keys(d.Resources)) {
		if !device.Advertises(node.object, name) {
			fit.Served = append(fit.Served, name)
		}
	}
	return fit
}

func (s *Simulation) objection(ctx context.Context, d *device.Demand, node *nodeState, refusal string) device.Objection {
	for _, claim := range d.Claims {
		if claim.Shared != nil && tiedElsewhere(claim, s.allocationOf(ctx, claim), node) != "" {
			return device.Objection{Text: refusal}
		}
	}
	return s.view.Objection(ctx, d, slices.Concat(node.slices, s.outside.slices), refusal)
}

// use sums, by driver, what the allocations take of the node's own devices. So many copies of them fit.
func (s *Simulation) use(allocations []*resourceapi.AllocationResult, node *nodeState, free map[string]int64, copies int64) map[string]device.Use {
	uses, divided := map[string]device.Use{}, sets.New[string]()
	for slice, d := range node.slices.Devices() {
		if len(d.ConsumesCounters) > 0 || d.AllowMultipleAllocations != nil && *d.AllowMultipleAllocations {
			divided.Insert(slice.Driver)
		}
	}
	for _, allocation := range allocations {
		local, _ := s.outside.split(allocation)
		for _, result := range local {
			use := uses[result.Driver]
			use.Devices++
			if use.Amount = use.Devices * device.Whole; divided.Has(result.Driver) {
				use.Amount = free[result.Driver] * device.Whole / copies
			}
			uses[result.Driver] = use
		}
	}
	return uses
}

// signer tells nodes apart by what some demands can see of their devices.
type signer struct {
	// text has the demands' selectors and constraints, and read caches which attributes it mentions.
	text string
	read map[resourceapi.QualifiedName]bool
	// resources are the demands' extended resources, and tied the nodes on which their shared claims are.
	resources sets.Set[corev1.ResourceName]
	tied      sets.Set[string]
}

func (s signer) sign(node *nodeState) string {
	var signature []byte
	if s.tied.Has(node.object.Name) {
		signature = append(signature, node.object.Name...)
	}
	for _, name := range sets.List(s.resources) {
		signature = fmt.Append(signature, device.Advertises(node.object, name))
	}
	for _, d := range node.awaited {
		signature = append(signature, d.ID...)
	}
	for _, slice := range node.slices {
		seen := resourceapi.ResourceSliceSpec{Driver: slice.Spec.Driver, SharedCounters: slice.Spec.SharedCounters}
		signature = fmt.Append(signature, slice.Placeholders)
		for _, d := range slice.Spec.Devices {
			d.Attributes = maps.Clone(d.Attributes)
			maps.DeleteFunc(d.Attributes, func(name resourceapi.QualifiedName, _ resourceapi.DeviceAttribute) bool { return !s.reads(name) })
			seen.Devices = append(seen.Devices, d)
			for _, result := range node.taken {
				if result.Device == d.Name && result.Driver == seen.Driver && result.Pool == slice.Spec.Pool.Name {
					taken, _ := (&resourceapi.DeviceRequestAllocationResult{Device: d.Name, ConsumedCapacity: result.ConsumedCapacity}).Marshal()
					signature = append(signature, taken...)
				}
			}
		}
		encoded, _ := seen.DeepCopy().Marshal() // It cannot fail, but writes to quantities, which the cache shares.
		signature = append(signature, encoded...)
	}
	return string(signature)
}

func (s signer) reads(name resourceapi.QualifiedName) bool {
	read, known := s.read[name]
	if !known {
		read = device.Mentions(s.text, name)
		s.read[name] = read
	}
	return read
}
