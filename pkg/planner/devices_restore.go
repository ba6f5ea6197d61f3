package planner

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/device"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
)

// restore makes a plan for the rewritten input one for the input itself, and says which devices its new nodes are bought for.
func (d *deviceInput) restore(plan *Plan) {
	if d == nil || len(d.samples) == 0 {
		return
	}
	for i := range plan.Nodes {
		node := &plan.Nodes[i]
		node.InstanceType = d.sampleOf(node, node.InstanceType.Name).own
		// A claim is launched only as a type that lists all that it requests. For the rest the node awaits its drivers.
		maps.DeleteFunc(node.Requests, func(name corev1.ResourceName, requested resource.Quantity) bool {
			return model.IsDevice(name) || slices.ContainsFunc(node.InstanceTypes, func(choice string) bool {
				return requested.Cmp(d.sampleOf(node, choice).own.Allocatable[name]) > 0
			})
		})
		node.Devices, node.Drivers = d.devicesOn(node), d.driversOf(node, node.InstanceType.Name)
		// A node waits for its drivers, so only those count that each of Fleet's choices would run.
		for _, choice := range node.InstanceTypes {
			drivers := d.driversOf(node, choice)
			node.Drivers = slices.DeleteFunc(node.Drivers, func(driver string) bool { return !slices.Contains(drivers, driver) })
		}
		// An instance has adapters only if it is launched with them, which any request for them brings about.
		_, hasAdapters := node.InstanceType.Allocatable[awsv1.ResourceEFA]
		if _, requested := node.Requests[awsv1.ResourceEFA]; hasAdapters && !requested && node.Devices[device.DriverEFA] > 0 {
			node.Requests[awsv1.ResourceEFA] = cluster.Quantity(awsv1.ResourceEFA, 1)
		}
	}
}

// typeSample is an instance type of the input, and the devices that it has in one pool.
type typeSample struct {
	own    *offering.InstanceType
	supply *device.Supply
}

func (d *deviceInput) sampleOf(node *Node, instanceType string) typeSample {
	return d.samples[typeInPool{node.Pool.Name, instanceType}]
}

// fitOn returns nil for pods that ask for no devices.
func (d *deviceInput) fitOn(node *Node, instanceType string, share Share) *device.Fit {
	if g := d.groups[share.Group.Pod]; g != nil {
		return d.sampleOf(node, instanceType).supply.Fits[g.demand]
	}
	return nil
}

// driversOf returns those whose devices the node's pods would get on an instance type. It leaves out those that only
// serve one of the node's Requests, which a device plugin may turn out to serve instead.
func (d *deviceInput) driversOf(node *Node, instanceType string) (drivers []string) {
	unrequested := func(name corev1.ResourceName) bool { _, requested := node.Requests[name]; return !requested }
	for _, share := range node.Pods {
		if fit := d.fitOn(node, instanceType, share); fit != nil {
			if drivers = append(drivers, fit.Drivers...); slices.ContainsFunc(fit.Served, unrequested) {
				drivers = slices.AppendSeq(drivers, maps.Keys(fit.Each))
			}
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
		devices[driver] = min(devices[driver], d.sampleOf(node, node.InstanceType.Name).supply.Free[driver])
	}
	return devices
}
