package simulator

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/device"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// UseDevices tells the filters of the cluster's devices, before they are first used. Without it they know of none.
func (f *Filters) UseDevices(inventory *device.Inventory) { f.allocator.Inventory = inventory }

// withDevices adds to a view what its pod asks of Dynamic Resource Allocation.
func (f *Filters) withDevices(view planner.View, pod *corev1.Pod) planner.View {
	if device.MayAsk(pod) {
		view.Devices, view.Meter = f.allocator.Inventory.View().Demand(pod), f
	}
	return view
}

// MeasureDevices implements planner.DeviceMeter.
func (f *Filters) MeasureDevices(ctx context.Context, demands []*device.Demand, nodes []cluster.Node) (*device.Measurement, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.allocator.Measure(ctx, demands, nodes)
}
