package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

const (
	// A claim's name stands for its hostname label in plans, so it keeps to 63 characters.
	nameSuffixLength    = 5
	maxNamePrefixLength = 63 - 1 - nameSuffixLength

	// A claim that the informer does not show is counted on for assumeCreatedFor if it was created, and
	// for assumeUnknownFor if the request to create it had no clear outcome. The informer ends the wait,
	// but it never tells of a claim that was not created, or that came and went while its watch was down.
	assumeCreatedFor = 5 * time.Minute
	assumeUnknownFor = 30 * time.Second
)

// CommittedPlan is a plan whose room the state holds.
type CommittedPlan struct {
	Request *Request
	Plan    *planner.Plan
	// NewNodes has one for each of the plan's new nodes.
	NewNodes []*AssumedNode
}

// AssumedNode is a new node of a plan. The state counts on it, and its claim is yet to be created.
type AssumedNode struct {
	*Node
	Planned *planner.Node
	// SparePods counts the buffers' pods that it is bought for.
	SparePods int
	// Created is set by ClaimCreated.
	Created bool
}

// ClaimBuilder returns the claim for a new node, whose slots are in place. Commit adds the state's own annotations.
type ClaimBuilder func(name string, planned *planner.Node, node *Node) *karpv1.NodeClaim

// Commit holds slots for the plan's pods, and adds its new nodes to the state and to the request. The caller
// must have held the planning lock since it made the request. For each new node, it must then try to
// create the claim, and call ClaimCreated, ClaimRejected or ClaimUnknown.
func (l Locked) Commit(r *Request, plan *planner.Plan, build ClaimBuilder) (*CommittedPlan, error) {
	now := time.Now()
	assumed := make([]*AssumedNode, len(plan.Nodes))
	for i := range plan.Nodes {
		var err error
		if assumed[i], err = l.assume(r, &plan.Nodes[i], build, now); err != nil {
			return nil, err
		}
	}
	for _, n := range assumed {
		l.add(n.NodeState)
	}
	for _, placement := range plan.Existing {
		n := r.Nodes[placement.NodeName]
		present := l.c.PendingPods.CountPods(slices.Values(n.Pods)).Groups
		for _, share := range placement.Pods {
			r.hold(n.NodeState, share, present[share.Group.Key], now)
		}
		n.ExtendedBeforeLaunch = n.ExtendedBeforeLaunch || !n.Launched()
	}
	return &CommittedPlan{Request: r, Plan: plan, NewNodes: assumed}, nil
}

func (l Locked) assume(r *Request, planned *planner.Node, build ClaimBuilder, now time.Time) (*AssumedNode, error) {
	name := l.unusedName(planned.Pool.Name, r)
	s := &NodeState{ID: ClaimID(name), changedNodes: &l.c.changedNodes, Purchase: newPurchase(planned)}
	n := &Node{NodeState: s, cluster: l.c, Phase: Starting, Startup: Starting}
	for _, share := range planned.Pods {
		r.hold(n.NodeState, share, 0, now)
	}
	slots, slotsErr := n.encodeSlots()
	purchase, purchaseErr := json.Marshal(n.Purchase)
	if err := errors.Join(slotsErr, purchaseErr); err != nil {
		return nil, fmt.Errorf("describing a claim of pool %s: %w", planned.Pool.Name, err)
	}
	n.Claim = build(name, planned, n)
	maps.Copy(n.Claim.Annotations, slots)
	for _, key := range []string{slot.HeadroomAnnotation, slot.GangAnnotation} {
		if slots[key] == "" {
			delete(n.Claim.Annotations, key)
		}
	}
	if gangClaim, isForGang := r.GangClaims[planned]; isForGang {
		n.Claim.Annotations[cluster.AnnotationGang] = gangClaim.Encode()
	}
	n.Claim.Annotations[AnnotationPurchase] = string(purchase)
	n.assumed, n.dirty = n.Claim, false
	r.Nodes[name] = n
	return &AssumedNode{Node: n, Planned: planned, SparePods: n.Headroom().Total()}, nil
}

// unusedName picks a claim's name here and not in the API server, so that its creation can be retried.
func (l Locked) unusedName(pool string, r *Request) string {
	prefix := strings.TrimRight(pool[:min(len(pool), maxNamePrefixLength)], ".")
	for {
		if name := prefix + "-" + rand.String(nameSuffixLength); l.State(ClaimID(name)) == nil && r.Nodes[name] == nil {
			return name
		}
	}
}

// hold keeps room on a node for some of the request's pods, of whose group some are present there already.
func (r *Request) hold(s *NodeState, share planner.Share, present int, now time.Time) {
	more := slot.Slot{Group: share.Group.Key, Purpose: r.purposeOf(share), Gang: r.gang, Count: len(share.Names), Since: now}
	if held := s.extendSlot(more, present); !held.isForBuffer() {
		held.setStandIn(r.Pods[held.Group][share.Names[0]])
	}
}

func (r *Request) purposeOf(share planner.Share) slot.Purpose {
	isPending := func(name string) bool { return r.Pods[share.Group.Key][name].Spec.NodeName == "" }
	switch _, spare := headroom.BufferOf(share.Group.Key); {
	case spare:
		return slot.ForBuffer
	case !r.gang.IsZero():
		return slot.ForGang
	case slices.ContainsFunc(share.Names, isPending):
		return slot.ForPending
	default:
		return slot.ForMove
	}
}

// ClaimCreated records that the node's claim exists.
func (l Locked) ClaimCreated(n *AssumedNode) {
	n.Created, n.assumedUntil = true, time.Now().Add(assumeCreatedFor)
}

// ClaimUnknown records that the node's claim may or may not have been created.
func (l Locked) ClaimUnknown(n *AssumedNode) {
	n.assumedUntil = time.Now().Add(assumeUnknownFor)
}

// ClaimRejected drops a node whose claim the API server would not create, and backs off from its pool.
func (l Locked) ClaimRejected(n *AssumedNode, err error) {
	pool := n.Planned.Pool
	n.assumed = nil
	// Without the claim's name the cause reads the same each time, so the pool's pods get one event for it.
	cause := strings.ReplaceAll(err.Error(), n.Claim.Name, pool.Name+"-*")
	l.c.createErrors[pool.Name] = createError{cause: cause, generation: pool.Generation, until: time.Now().Add(createErrorBackoff)}
	l.c.NotifyChanged()
}
