package dra

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/device"
)

// Simulation is the devices of a snapshot's nodes while pods are placed on them.
//
// A node's devices are taken by the pods that the snapshot lists on it: a bound pod has those of its claims, and any
// other is allocated some. So a pod that has been taken off its node leaves its devices free, and a claim that several
// pods share is free only once all of them have gone.
type Simulation struct {
	allocator *Allocator
	view      *device.View
	nodes     []cluster.Node

	demands map[*corev1.Pod]*device.Demand
	states  map[int]*nodeState
	// shared has the allocation of each shared claim that has been asked about, which may be nil.
	shared map[string]*resourceapi.AllocationResult
	// consumerNodes has, by shared claim, a node with one of its pods. It and outside are made on first use.
	consumerNodes map[string]consumerNode
	outside       *outside
}

// nodeState is one node's own devices.
type nodeState struct {
	// object does not advertise the extended resources that DRA will serve.
	object *corev1.Node
	slices device.Slices
	taken  []resourceapi.DeviceRequestAllocationResult
	// awaited are the demands of the node's pods that are yet to be allocated.
	awaited []*device.Demand
}

// Begin starts a simulation, and ends the last one. It reads a node only once a pod with devices is put to it.
func (a *Allocator) Begin(nodes []cluster.Node) *Simulation {
	a.manager.view = a.Inventory.View()
	return &Simulation{allocator: a, view: a.manager.view, nodes: nodes, demands: map[*corev1.Pod]*device.Demand{},
		states: map[int]*nodeState{}, shared: map[string]*resourceapi.AllocationResult{}}
}

// Node returns the nth node as the other filters are to see it. An instance type lists its GPUs as a resource, but its
// node does not advertise them if DRA serves that resource.
func (s *Simulation) Node(ctx context.Context, n int) *corev1.Node {
	node := &s.nodes[n]
	object := node.Node
	if len(s.view.Classes) == 0 || !node.AwaitsDrivers() {
		return object
	}
	for name := range node.Node.Status.Allocatable {
		if s.view.ClassFor(name) != nil && s.view.Serving(ctx, slices.Concat(s.view.Local(node.Node, true), s.view.Remote()), name) > 0 {
			served := *object
			served.Status.Allocatable = maps.Clone(object.Status.Allocatable)
			delete(served.Status.Allocatable, name)
			object = &served
		}
	}
	return object
}

// Allocate gives one more pod its devices on the nth node. It returns why it cannot, or "".
func (s *Simulation) Allocate(ctx context.Context, pod *corev1.Pod, n int) string {
	d := s.demandOf(pod)
	if d == nil {
		return ""
	}
	s.settleRemote(ctx)
	_, refusal := s.allocate(ctx, d, s.settled(ctx, n))
	return refusal
}

func (s *Simulation) demandOf(pod *corev1.Pod) *device.Demand {
	if len(s.view.Classes)+len(pod.Spec.ResourceClaims) == 0 {
		return nil
	}
	d, known := s.demands[pod]
	if !known {
		d = s.view.Demand(pod)
		s.demands[pod] = d
	}
	return d
}

// allocate runs the plugin, and records what it grants.
func (s *Simulation) allocate(ctx context.Context, d *device.Demand, node *nodeState) (grant, string) {
	if d.Missing != "" {
		return grant{}, d.Missing
	}
	at := attempt{demand: d, allocated: make([]*resourceapi.AllocationResult, len(d.Claims))}
	for i, claim := range d.Claims {
		if claim.Shared != nil {
			at.allocated[i] = s.allocationOf(ctx, claim)
			if refusal := tiedElsewhere(claim, at.allocated[i], node); refusal != "" {
				return grant{}, refusal
			}
		}
	}
	info, outside := framework.NewNodeInfo(), s.outsideNodes()
	info.SetNode(node.object)
	at.node, at.slices, at.taken = info, slices.Concat(node.slices, outside.slices), slices.Concat(node.taken, outside.taken)
	granted, refusal := s.allocator.try(ctx, at)
	for i, allocation := range granted.claims {
		if allocation != nil && d.Claims[i].Shared != nil {
			s.shared[d.Claims[i].Key()] = allocation
		}
	}
	for _, allocation := range append(slices.Clip(granted.claims), granted.resources) {
		local, remote := outside.split(allocation)
		node.taken, outside.taken = append(node.taken, local...), append(outside.taken, remote...)
	}
	return granted, refusal
}

func tiedElsewhere(claim device.Claim, allocation *resourceapi.AllocationResult, node *nodeState) string {
	if tied := device.NodeOf(allocation); tied != "" && tied != node.object.Name {
		return fmt.Sprintf("it shares the ResourceClaim %s with pods on node %s, and can run only where that claim's devices are", claim.Shared.Name, tied)
	}
	return ""
}

// state returns the nth node with the devices of its bound pods taken.
func (s *Simulation) state(ctx context.Context, n int) *nodeState {
	if s.states[n] != nil {
		return s.states[n]
	}
	node, outside := &s.nodes[n], s.outsideNodes()
	state := &nodeState{object: s.Node(ctx, n), slices: s.view.Local(node.Node, node.AwaitsDrivers())}
	s.states[n] = state
	if len(state.slices)+len(outside.slices) == 0 {
		return state
	}
	claims := slices.Clone(outside.heldOn[node.Node.Name])
	for _, pod := range node.Pods {
		allocated, all := s.allocatedClaims(pod, state.object)
		if all {
			claims = append(claims, allocated...)
		} else if d := s.demandOf(pod); d != nil {
			state.awaited = append(state.awaited, d)
		}
	}
	for i, claim := range claims {
		if !slices.Contains(claims[:i], claim) {
			local, _ := outside.split(claim.Status.Allocation) // The remote ones are taken already.
			state.taken = append(state.taken, local...)
		}
	}
	return state
}

// allocatedClaims returns the claims of a bound pod. It reports false for a pod that has no node, and for one that is
// being bound, whose allocations the API server may not have yet.
func (s *Simulation) allocatedClaims(pod *corev1.Pod, node *corev1.Node) (claims []*resourceapi.ResourceClaim, all bool) {
	if pod.Spec.NodeName == "" {
		return nil, false
	}
	var names []*string
	for _, entry := range pod.Spec.ResourceClaims {
		names = append(names, entry.ResourceClaimName)
	}
	for _, status := range pod.Status.ResourceClaimStatuses {
		names = append(names, status.ResourceClaimName)
	}
	if status := pod.Status.ExtendedResourceClaimStatus; status != nil {
		names = append(names, &status.ResourceClaimName)
	} else if device.MayAsk(pod) {
		for name := range cluster.Requests(pod) {
			if s.view.ClassFor(name) != nil && !device.Advertises(node, name) {
				return nil, false
			}
		}
	}
	for _, name := range names {
		if name == nil {
			continue
		}
		claim := s.view.Claim(pod.Namespace, *name)
		if claim == nil || claim.Status.Allocation == nil {
			return nil, false
		}
		claims = append(claims, claim)
	}
	return claims, len(claims) > 0 || len(pod.Spec.ResourceClaims) == 0
}

// settled returns the nth node with the devices of all its pods taken.
func (s *Simulation) settled(ctx context.Context, n int) *nodeState {
	state := s.state(ctx, n)
	for len(state.awaited) > 0 {
		d := state.awaited[0]
		state.awaited = state.awaited[1:]
		// A refusal is ignored: a pod for which room is held may have lost its devices, but only new pods are judged here.
		s.allocate(ctx, d, state)
	}
	return state
}
