package fake

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

// Room stands in for the loop that plans. It replaces each node by a new one of the same pool.
type Room struct {
	world *World
	// Busy makes every node await pods; Slow makes planning never finish.
	Busy, Slow atomic.Bool
	// Awaits names one claim whose node awaits pods.
	Awaits atomic.Pointer[string]
	// Spare gives every node the room of a buffer.
	Spare atomic.Bool
	// Refusal, if it holds an error, is why pods have nowhere to go.
	Refusal atomic.Pointer[error]
	// Full has no pod find room while its node exists. A node in a capacity reservation frees enough for its own pods.
	Full atomic.Bool
	// Rival, if set, is a pending pod that could take what a node frees.
	Rival atomic.Pointer[corev1.Pod]
	// FewestNodes is how many nodes must go together for their pods to have somewhere to go.
	FewestNodes atomic.Int32
	// Plans counts the plans asked for, and Held the reservations that have not been released.
	Plans, Held atomic.Int32
}

// ClassesPending implements provisioner.Room.
func (r *Room) ClassesPending() bool { return r.world.Cloud.now().Class.Pending }

// AwaitsPods implements provisioner.Room.
func (r *Room) AwaitsPods(claim *karpv1.NodeClaim) bool {
	name := r.Awaits.Load()
	return r.Busy.Load() || name != nil && *name == claim.Name
}

// HoldsHeadroom implements provisioner.Room.
func (r *Room) HoldsHeadroom(*karpv1.NodeClaim) bool { return r.Spare.Load() }

// Requested implements provisioner.Room. No scheduler counts the pods here.
func (*Room) Requested(string) cluster.Resources { return nil }

// Schedules implements provisioner.Room. The pods that name a scheduler are ours.
func (*Room) Schedules(pod *corev1.Pod) bool { return pod.Spec.SchedulerName != "" }

// DrainPlanned implements provisioner.Room.
func (r *Room) DrainPlanned(*karpv1.NodeClaim) bool { return !r.Slow.Load() }

// PodPlanned implements provisioner.Room.
func (r *Room) PodPlanned(*karpv1.NodeClaim, *corev1.Pod) bool { return !r.Slow.Load() }

// PlanWithout implements provisioner.Room.
func (r *Room) PlanWithout(_ context.Context, _ karpv1.DisruptionReason, claims []*karpv1.NodeClaim) (provisioner.Replacement, error) {
	r.Plans.Add(1)
	if refusal := r.Refusal.Load(); refusal != nil {
		return nil, *refusal
	}
	if r.Full.Load() {
		return nil, errors.New("the pods have nowhere to go")
	}
	if len(claims) < int(r.FewestNodes.Load()) {
		return nil, errors.New("the pods have nowhere to go while other nodes stay")
	}
	return r.Replacement(claims[0], len(claims)), nil
}

// PlanOnto implements provisioner.Room.
func (r *Room) PlanOnto(_ context.Context, _ karpv1.DisruptionReason, _, onto *karpv1.NodeClaim) (provisioner.Replacement, error) {
	r.Plans.Add(1)
	return &replacement{room: r, existing: []string{onto.Name}, release: sync.OnceFunc(func() { r.Held.Add(-1) })}, nil
}

// PlanAfterTermination implements provisioner.Room.
func (r *Room) PlanAfterTermination(ctx context.Context, reason karpv1.DisruptionReason, claim *karpv1.NodeClaim) (*provisioner.LateReplacement, error) {
	if r.Refusal.Load() != nil {
		return nil, provisioner.ErrTerminationFreesNothing
	}
	stranded, err := r.Stranded(ctx, reason, claim)
	late := &provisioner.LateReplacement{Cause: provisioner.StaticAtLimit, Stranded: stranded, Rival: r.Rival.Load()}
	if claim.Labels[awsv1.LabelCapacityReservationID] != "" {
		late.Cause = provisioner.NoReservedCapacity
	}
	return late, err
}

// Stranded implements provisioner.Room.
func (r *Room) Stranded(_ context.Context, _ karpv1.DisruptionReason, claim *karpv1.NodeClaim) ([]*corev1.Pod, error) {
	return slices.DeleteFunc(List[*corev1.Pod](r.world), func(pod *corev1.Pod) bool {
		return !r.Full.Load() || pod.Spec.NodeName != claim.Status.NodeName || !workload.Movable(pod)
	}), nil
}

// Replacement returns room on this many new nodes of a claim's pool.
func (r *Room) Replacement(like *karpv1.NodeClaim, nodes int) provisioner.Replacement {
	pool := &karpv1.NodePool{}
	pool.Name = like.Labels[karpv1.LabelNodePool]
	return &replacement{room: r, pool: pool, nodes: nodes, release: sync.OnceFunc(func() { r.Held.Add(-1) })}
}

type replacement struct {
	room     *Room
	pool     *karpv1.NodePool
	nodes    int
	existing []string
	release  func()
}

func (r *replacement) Reserve(ctx context.Context, annotations map[string]string) ([]string, error) {
	r.room.Held.Add(1)
	names := slices.Clone(r.existing)
	for range r.nodes {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		claim := r.room.world.Claim(r.pool, func(claim *karpv1.NodeClaim) { maps.Copy(claim.Annotations, annotations) })
		names = append(names, claim.Name)
	}
	return names, nil
}

func (r *replacement) Holds() error {
	if refusal := r.room.Refusal.Load(); refusal != nil {
		return *refusal
	}
	return nil
}

// Replan ends the Refusal, and adds as many nodes again, unless the room is Full.
func (r *replacement) Replan(ctx context.Context, annotations map[string]string) ([]string, error) {
	if r.room.Full.Load() {
		return nil, errors.New("the pods have nowhere to go")
	}
	r.room.Refusal.Store(nil)
	r.room.Held.Add(-1)
	return r.Reserve(ctx, annotations)
}

func (*replacement) Accepted(context.Context) error { return nil }

func (*replacement) Together() map[workload.ID]int { return nil }

func (*replacement) AdmitSuccessors(context.Context, []*corev1.Pod) {}

func (r *replacement) Release(context.Context) error {
	r.release()
	return nil
}
