package dra

import (
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/structured"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/device"
)

// manager implements fwk.SharedDRAManager.
type manager struct {
	// view is that of the latest Simulation. It is nil before the first.
	view *device.View
	cycle
}

// cycle is the claims and devices that the plugin sees while it judges one pod on one node.
type cycle struct {
	// ResourceClaimTracker is nil. It stands in for the methods that only binding calls.
	fwk.ResourceClaimTracker
	claims []*resourceapi.ResourceClaim
	slices device.Slices
	taken  []resourceapi.DeviceRequestAllocationResult
	// reserved has what Reserve has allocated, by the claim's name.
	reserved map[string]*resourceapi.AllocationResult
}

func (m *manager) ResourceClaims() fwk.ResourceClaimTracker     { return &m.cycle }
func (m *manager) ResourceSlices() fwk.ResourceSliceLister      { return &m.cycle }
func (m *manager) DeviceClasses() fwk.DeviceClassLister         { return classLister{m.view} }
func (m *manager) DeviceClassResolver() fwk.DeviceClassResolver { return classLister{m.view} }

func (c *cycle) ListWithDeviceTaintRules() ([]*resourceapi.ResourceSlice, error) {
	listed := make([]*resourceapi.ResourceSlice, len(c.slices))
	for i, s := range c.slices {
		listed[i] = s.ResourceSlice
	}
	return listed, nil
}

func (c *cycle) List() ([]*resourceapi.ResourceClaim, error) { return c.claims, nil }

func (c *cycle) Get(_, name string) (*resourceapi.ResourceClaim, error) {
	for _, claim := range c.claims {
		if claim.Name == name {
			return claim, nil
		}
	}
	return nil, apierrors.NewNotFound(resourceapi.Resource("resourceclaims"), name)
}

func (c *cycle) ListAllAllocatedDevices() (sets.Set[structured.DeviceID], error) {
	ids := sets.New[structured.DeviceID]()
	for _, result := range c.taken {
		ids.Insert(structured.MakeDeviceID(result.Driver, result.Pool, result.Device))
	}
	return ids, nil
}

func (c *cycle) GatherAllocatedState() (*structured.AllocatedState, error) {
	state := &structured.AllocatedState{
		AllocatedDevices: sets.New[structured.DeviceID](), AllocatedSharedDeviceIDs: sets.New[structured.SharedDeviceID](),
		AggregatedCapacity: structured.NewConsumedCapacityCollection(),
	}
	for _, result := range c.taken {
		id := structured.MakeDeviceID(result.Driver, result.Pool, result.Device)
		if result.ShareID == nil {
			state.AllocatedDevices.Insert(id)
			continue
		}
		state.AllocatedSharedDeviceIDs.Insert(structured.MakeSharedDeviceID(id, result.ShareID))
		state.AggregatedCapacity.Insert(structured.NewDeviceConsumedCapacity(id, result.ConsumedCapacity))
	}
	return state, nil
}

func (*cycle) GetPendingAllocation(types.UID) *resourceapi.AllocationResult { return nil }

func (c *cycle) SignalClaimPendingAllocation(_ types.UID, claim *resourceapi.ResourceClaim) error {
	c.reserved[claim.Name] = claim.Status.Allocation
	return nil
}

type classLister struct{ view *device.View }

func (l classLister) List() ([]*resourceapi.DeviceClass, error) { return l.view.Classes, nil }

func (l classLister) Get(name string) (*resourceapi.DeviceClass, error) {
	if class := l.view.Class(name); class != nil {
		return class, nil
	}
	return nil, apierrors.NewNotFound(resourceapi.Resource("deviceclasses"), name)
}

func (l classLister) GetDeviceClass(name corev1.ResourceName) *resourceapi.DeviceClass {
	if l.view == nil {
		return nil
	}
	return l.view.ClassFor(name)
}
