package provisioner

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// Room is what the loops that remove nodes need from packages state and provisioning, which hold room for pods.
type Room interface {
	// ClassesPending reports whether it is too early to say what the pools can launch. A plan would then leave out pools that
	// are about to be usable.
	ClassesPending() bool
	// AwaitsPods reports whether pods are on their way to the claim's node: it has open slots, a
	// scheduler has nominated a pod for it, or ours is binding one to it.
	AwaitsPods(claim *karpv1.NodeClaim) bool
	// HoldsHeadroom reports whether the claim's node holds spare room of a CapacityBuffer. A new leader
	// says so of any node until it knows better. Such a node is not empty.
	HoldsHeadroom(claim *karpv1.NodeClaim) bool
	// Requested returns the sum of the requests of a node's pods, or nil if the scheduler has not counted them. Do not modify it.
	Requested(nodeName string) cluster.Resources
	// Schedules reports whether this scheduler binds the pod's successors.
	Schedules(pod *corev1.Pod) bool
	// DrainPlanned reports whether the planner has been asked about the pods of a claim that is being
	// deleted, whether or not it found room for them.
	DrainPlanned(claim *karpv1.NodeClaim) bool
	// PodPlanned is DrainPlanned for one pod. It is false while the pod is blocked, since no room is sought for it then.
	PodPlanned(claim *karpv1.NodeClaim, pod *corev1.Pod) bool
	// PlanWithout plans room elsewhere for the movable pods of the claims' nodes, as though the
	// claims no longer counted against their pools' limits. It changes nothing. If a pod has
	// nowhere to go, or the drain would get stuck, the error names the pod and says why. The plan leaves out
	// headroom, which its own loop restores, and pods that cannot be evicted until the node's deadline.
	PlanWithout(ctx context.Context, reason karpv1.DisruptionReason, claims []*karpv1.NodeClaim) (Replacement, error)
	// PlanOnto is PlanWithout for a node of a static pool whose replacement has been launched already. It buys nothing.
	PlanOnto(ctx context.Context, reason karpv1.DisruptionReason, claim, replacement *karpv1.NodeClaim) (Replacement, error)
	// PlanAfterTermination plans for a node that can be replaced only once it is gone. If that is not so, the
	// error is ErrTerminationFreesNothing. It changes nothing.
	PlanAfterTermination(ctx context.Context, reason karpv1.DisruptionReason, claim *karpv1.NodeClaim) (*LateReplacement, error)
	// Stranded returns the pods whose successors would find no room while the claim's node exists and takes no pods.
	Stranded(ctx context.Context, reason karpv1.DisruptionReason, claim *karpv1.NodeClaim) ([]*corev1.Pod, error)
}

// ErrTerminationFreesNothing means that a node's replacement would be no easier to come by if the node were gone.
var ErrTerminationFreesNothing = errors.New("terminating the node would not make its replacement possible")

// TerminateFirstCause is why a node's replacement cannot come first. It is also the value of a metric's label.
type TerminateFirstCause string

// The causes.
const (
	NoReservedCapacity TerminateFirstCause = "no-reserved-capacity"
	StaticAtLimit      TerminateFirstCause = "static-at-limit"
)

// Describe says it of the node.
func (c TerminateFirstCause) Describe() string {
	if c == StaticAtLimit {
		return "its static pool is at its limits.nodes"
	}
	return "its capacity reservation is full"
}

// LateReplacement shows that a node's pods will have room once it is gone. No room is held for them.
type LateReplacement struct {
	Cause TerminateFirstCause
	// Stranded are the pods whose successors have no room until then.
	Stranded []*corev1.Pod
	// Rival, if set, is a pending pod that could take their room.
	Rival *corev1.Pod
	// Together is as in a Replacement.
	Together map[workload.ID]int
}

// Replacement is room planned for the pods of nodes that are to go.
type Replacement interface {
	// Reserve creates the new claims, with these annotations among theirs, and holds slots for the
	// pods. It returns the names of all claims, new or not, that the pods are to move to. It fails
	// if the plan no longer holds.
	Reserve(ctx context.Context, annotations map[string]string) ([]string, error)
	// Holds fails if, since Reserve, a pod that is to move has lost its place. It does no I/O.
	Holds() error
	// Replan is Release and then Reserve, at any price, except that a move to save money buys nothing more. Call it after Holds has failed.
	Replan(ctx context.Context, annotations map[string]string) ([]string, error)
	// Accepted fails if a node that pods are to move to would refuse them, for a cause that plans do
	// not see. Call it once those nodes are ready. It may make requests.
	Accepted(ctx context.Context) error
	// Together returns, after Reserve, the workloads whose pods cannot move one by one, and how many must go at once.
	Together() map[workload.ID]int
	// AdmitSuccessors lets the successors of these pods take their slots although the nodes are not draining yet. It does no I/O.
	AdmitSuccessors(ctx context.Context, pods []*corev1.Pod)
	// Release gives up the slots that Reserve held, even if it failed. It deletes no claim.
	Release(ctx context.Context) error
}
