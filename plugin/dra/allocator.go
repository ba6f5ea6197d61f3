// Package dra runs kube-scheduler's DynamicResources plugin over nodes that need not exist.
//
// The plugin is not run as part of a simulated profile. It takes a device only at Reserve, so it needs a cycle for
// each pod where other plugins share one, and a framework's Reserve would bind volumes too. It gets made-up claims and
// the slices of one node at a time, and has no client: nothing here reaches the scheduler's state or the API server.
package dra

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/dynamicresources"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/device"
)

// searchTimeout ends the allocator's search for one pod on one node, which can take time exponential in the number of devices.
const searchTimeout = 2 * time.Second

// HasTaintRules reports whether the scheduler reads DeviceTaintRules, which older API servers do not have.
func HasTaintRules() bool {
	return utilfeature.DefaultFeatureGate.Enabled(features.DRADeviceTaintRules)
}

// Allocator is the plugin and its private state. It is not safe for concurrent use. The zero value knows no devices.
type Allocator struct {
	Inventory *device.Inventory

	manager manager
	// plugin is made on first use.
	plugin *dynamicresources.DynamicResources
}

// Manager is for NodeResourcesFit, which leaves to DRA the extended resources that a DeviceClass names.
func (a *Allocator) Manager() fwk.SharedDRAManager { return &a.manager }

// handle is what the plugin uses of a framework until PreBind.
type handle struct {
	fwk.Handle
	manager *manager
}

func (handle) ProfileName() string                      { return "simulation" }
func (handle) ClientSet() kubernetes.Interface          { return nil }
func (h handle) SharedDRAManager() fwk.SharedDRAManager { return h.manager }

// SharedInformerFactory is never started. The plugin adds an index to it, for a scheduling queue.
func (handle) SharedInformerFactory() informers.SharedInformerFactory {
	return informers.NewSharedInformerFactory(nil, 0)
}

func (a *Allocator) start(ctx context.Context) error {
	if a.plugin != nil {
		return nil
	}
	gates, args := feature.NewSchedulerFeaturesFromGates(utilfeature.DefaultFeatureGate), &config.DynamicResourcesArgs{}
	if gates.EnableDRASchedulerFilterTimeout {
		args.FilterTimeout = &metav1.Duration{Duration: searchTimeout}
	}
	plugin, err := dynamicresources.New(ctx, args, handle{manager: &a.manager}, gates)
	if err != nil {
		return fmt.Errorf("simulating %s: %w", dynamicresources.Name, err)
	}
	a.plugin = plugin.(*dynamicresources.DynamicResources)
	return nil
}

// attempt is one pod's demand, put to one node.
type attempt struct {
	demand *device.Demand
	// allocated has, for each of the demand's claims, the allocation that it has already, or nil.
	allocated []*resourceapi.AllocationResult
	node      fwk.NodeInfo
	slices    device.Slices
	taken     []resourceapi.DeviceRequestAllocationResult
}

// grant is the allocations that an attempt has made.
type grant struct {
	// claims is indexed like the demand's, and is nil for those that were allocated already.
	claims []*resourceapi.AllocationResult
	// resources is that of the claim which the plugin makes for extended resources, or nil.
	resources *resourceapi.AllocationResult
}

// try runs a scheduling cycle of the plugin alone. It returns the plugin's objection if there is no grant.
func (a *Allocator) try(ctx context.Context, at attempt) (grant, string) {
	if err := a.start(ctx); err != nil {
		return grant{}, err.Error()
	}
	// The pod names all of its claims outright, so that none needs an owner or an entry in the pod's status.
	pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: at.demand.Resources.List()}}}}}
	claims := make([]*resourceapi.ResourceClaim, len(at.demand.Claims))
	for i, claim := range at.demand.Claims {
		claims[i] = &resourceapi.ResourceClaim{
			ObjectMeta: metav1.ObjectMeta{Name: claim.Name, UID: types.UID(claim.Name)},
			Spec:       *claim.Spec, Status: resourceapi.ResourceClaimStatus{Allocation: at.allocated[i]},
		}
		pod.Spec.ResourceClaims = append(pod.Spec.ResourceClaims, corev1.PodResourceClaim{Name: claim.Name, ResourceClaimName: &claims[i].Name})
	}
	a.manager.cycle = cycle{claims: claims, slices: at.slices.SeenBy(at.demand.Selectors), taken: at.taken, reserved: map[string]*resourceapi.AllocationResult{}}
	defer func() { a.manager.cycle = cycle{} }()

	state := framework.NewCycleState()
	_, status := a.plugin.PreFilter(ctx, state, pod, nil)
	if status.IsSuccess() {
		if status = a.plugin.Filter(ctx, state, pod, at.node); status.IsSuccess() {
			status = a.plugin.Reserve(ctx, state, pod, at.node.Node().Name)
		}
	}
	if !status.IsSuccess() && !status.IsSkip() {
		return grant{}, fmt.Sprintf("filter %s: %s", dynamicresources.Name, strings.Join(status.Reasons(), ", "))
	}
	granted, reserved := grant{claims: make([]*resourceapi.AllocationResult, len(claims))}, a.manager.reserved
	for i, claim := range claims {
		granted.claims[i] = reserved[claim.Name]
		delete(reserved, claim.Name)
	}
	for _, allocation := range reserved {
		granted.resources = allocation
	}
	return granted, ""
}
