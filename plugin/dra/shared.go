package dra

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/device"
)

// outside has the devices that belong to no one node, and the claims that stay allocated without their pods.
type outside struct {
	// slices belong to no one node. taken has their devices that are allocated, all of which are taken to stay so.
	slices device.Slices
	taken  []resourceapi.DeviceRequestAllocationResult
	// settled is set once the pods that await such devices, on any node, have them.
	settled bool
	// heldOn has, by node, the claims that keep their devices whichever pods go.
	heldOn map[string][]*resourceapi.ResourceClaim
}

func (s *Simulation) outsideNodes() *outside {
	if s.outside != nil {
		return s.outside
	}
	s.outside = &outside{slices: s.view.Remote(), heldOn: map[string][]*resourceapi.ResourceClaim{}}
	for _, claim := range s.view.Claims() {
		if len(s.outside.slices) > 0 {
			_, remote := s.outside.split(claim.Status.Allocation)
			s.outside.taken = append(s.outside.taken, remote...)
		}
		if node := device.NodeOf(claim.Status.Allocation); node != "" && outlastsPods(claim) {
			s.outside.heldOn[node] = append(s.outside.heldOn[node], claim)
		}
	}
	return s.outside
}

// outlastsPods reports whether a claim stays allocated without its pods: something else has reserved it, or it was
// not allocated by a scheduler, whose finalizer has the claim controller free it.
func outlastsPods(claim *resourceapi.ResourceClaim) bool {
	return !slices.Contains(claim.Finalizers, resourceapi.Finalizer) ||
		slices.ContainsFunc(claim.Status.ReservedFor, func(c resourceapi.ResourceClaimConsumerReference) bool {
			return c.APIGroup != "" || c.Resource != "pods"
		})
}

// split divides what an allocation takes into a node's own devices and the remote ones.
func (o *outside) split(allocation *resourceapi.AllocationResult) (local, remote []resourceapi.DeviceRequestAllocationResult) {
	for _, result := range device.Consumed(allocation) {
		if slices.ContainsFunc(o.slices, func(s device.Slice) bool { return s.Spec.Driver == result.Driver && s.Spec.Pool.Name == result.Pool }) {
			remote = append(remote, result)
		} else {
			local = append(local, result)
		}
	}
	return local, remote
}

// settleRemote allocates for the waiting pods of all nodes if there are remote devices, since any of them may take one.
func (s *Simulation) settleRemote(ctx context.Context) {
	outside := s.outsideNodes()
	if outside.settled || len(outside.slices) == 0 {
		return
	}
	outside.settled = true
	for n := range s.nodes {
		if slices.ContainsFunc(s.nodes[n].Pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" && s.demandOf(pod) != nil }) {
			s.settled(ctx, n)
		}
	}
}

// consumerNode is a node that lists a pod of a shared claim.
type consumerNode struct {
	node  int
	bound bool
}

// allocationOf returns where a shared claim is in the simulation, or nil if its next pod may have it allocated anew.
func (s *Simulation) allocationOf(ctx context.Context, claim device.Claim) *resourceapi.AllocationResult {
	key, stored := claim.Key(), claim.Shared.Status.Allocation
	if allocation, known := s.shared[key]; known {
		return allocation
	}
	s.shared[key] = nil
	switch consumer, found := s.consumerNodeOf(key); {
	case stored != nil && (consumer.bound || device.NodeOf(stored) == "" || outlastsPods(claim.Shared)):
		s.shared[key] = stored
	case found:
		s.settled(ctx, consumer.node)
	}
	return s.shared[key]
}

// consumerNodeOf prefers a node to which such a pod is bound.
func (s *Simulation) consumerNodeOf(key string) (consumerNode, bool) {
	if s.consumerNodes == nil {
		s.consumerNodes = map[string]consumerNode{}
		for n := range s.nodes {
			for _, pod := range s.nodes[n].Pods {
				for _, entry := range pod.Spec.ResourceClaims {
					if entry.ResourceClaimName == nil {
						continue
					}
					if named := pod.Namespace + "/" + *entry.ResourceClaimName; !s.consumerNodes[named].bound {
						s.consumerNodes[named] = consumerNode{n, pod.Spec.NodeName != ""}
					}
				}
			}
		}
	}
	consumer, found := s.consumerNodes[key]
	return consumer, found
}
