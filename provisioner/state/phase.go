package state

import (
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

const (
	// NewNodeTime is how long after a node's initialisation its DaemonSets and storage drivers are awaited.
	NewNodeTime = 3 * time.Minute
	// StallTimeout is how long a registered node may take to initialise before its pods get another.
	StallTimeout = 15 * time.Minute
	// initializedLabelTimeout is how long a Node's label is awaited once its claim says that it is
	// initialised. The label ends the wait. The timeout is for a node that has lost the label, which
	// nothing tells apart from a Node informer that is behind the claims' informer.
	initializedLabelTimeout = 10 * time.Second
)

// Phase is where a node is in its life. It is worked out afresh whenever the nodes are listed.
//
//	Starting ----- initialised -----> Ready
//	   |                                ^
//	   +-- StallTimeout --> Stalled ----+ initialised after all
//
//	any of those three
//	   |   ^
//	   v   | rolled back
//	Marked ---- room is reserved ----> Moving
//	   |                                 |
//	   +---- the claim is deleted -------+----> Draining
//
// A node can skip Marked and Moving, as it does when a user deletes its claim. A Moving node whose move
// is dropped goes back the way it came. A node without a claim is only ever Ready or Marked.
type Phase int

const (
	// Starting is from when a claim is planned until its node takes pods.
	Starting Phase = iota
	// Stalled is a registered node that has not initialised in time. Its pods get room elsewhere, unless a move can wait for it.
	Stalled
	// Ready is a node that takes pods.
	Ready
	// Marked is a node that takes no more pods, and has no room reserved for those that it runs. It was
	// chosen for disruption, is tainted for removal, was cancelled, or has lost its Node object.
	Marked
	// Moving is a node whose pods have slots on other nodes. It may yet stay.
	Moving
	// Draining is a node whose claim has been deleted. It goes for certain.
	Draining
)

// Leaving reports whether the node is on its way out, for certain or not.
func (p Phase) Leaving() bool { return p >= Marked }

// setPhase fills in the node's Phase, and the facts that go with it.
func (n *Node) setPhase(now time.Time) {
	if n.Claim == nil {
		n.SinceReady = now.Sub(n.Node.CreationTimestamp.Time)
	} else {
		n.Move.observe(provisioner.Leaving(n.Claim))
		if provisioner.Initialized(n.Claim) {
			n.SinceReady = now.Sub(initializedAt(n.Claim))
		}
	}
	n.Startup = n.startupPhase(now)
	switch {
	case n.Claim != nil && n.Claim.DeletionTimestamp != nil:
		n.Phase = Draining
	case n.Move.Active():
		n.Phase = Moving
	case n.isMarked():
		n.Phase = Marked
	default:
		n.Phase = n.Startup
	}
	n.IsNew = n.Claim != nil && (n.Phase == Starting || n.Phase == Ready) && n.SinceReady < NewNodeTime
	if n.Startup == Stalled {
		pool := n.cluster.env.Cache.PoolOf(n.Claim)
		n.Outdated = pool == nil || condition.IsTrue(n.Claim, karpv1.ConditionDrifted) || provisioner.TemplateChanged(pool, n.Claim)
		// The zone must be marked before the plan that gives this node's pods another.
		if !n.Outdated && n.HasSlots() {
			n.cluster.env.Zones.Delayed(n.Claim, n.Node.CreationTimestamp.Add(StallTimeout))
		}
	}
}

func (n *Node) startupPhase(now time.Time) Phase {
	switch {
	case n.Node == nil:
		return Starting
	case n.Claim == nil || n.SinceReady > initializedLabelTimeout || n.Node.Labels[karpv1.LabelInitialized] == "true":
		return Ready
	case now.Sub(n.Node.CreationTimestamp.Time) > StallTimeout:
		return Stalled
	default:
		return Starting
	}
}

func (n *Node) isMarked() bool {
	if n.Node != nil && (n.Node.DeletionTimestamp != nil || cluster.MarkedForRemoval(n.Node)) {
		return true
	}
	if n.Claim == nil {
		return false
	}
	// A claim whose Node was there and is gone is about to be deleted.
	lostNode := n.Node == nil && provisioner.Initialized(n.Claim)
	overLimit := n.Move.inherited && n.Claim.Annotations[AnnotationOverLimit] != ""
	return provisioner.Leaving(n.Claim) || n.Cancelled || lostNode || overLimit
}

func initializedAt(claim *karpv1.NodeClaim) time.Time {
	return condition.Get(claim, karpv1.ConditionInitialized).LastTransitionTime.Time
}
