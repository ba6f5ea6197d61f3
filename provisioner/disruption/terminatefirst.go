package disruption

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

// recountTime is how long after an instance has gone its capacity reservation may still seem full. The cloud is asked
// about once a minute, and nothing tells a count that lags from one that somebody else's launch has kept at zero.
const recountTime = 90 * time.Second

// turnError means that a pool's nodes wait for another node's replacement, which passes by itself.
type turnError struct{ message string }

func (e *turnError) Error() string { return e.message }

// AwaitsReplacement reports whether a node was refused because another, which is terminated first, is not replaced yet.
func AwaitsReplacement(err error) bool {
	_, turn := errors.AsType[*turnError](err)
	return turn
}

// releasedReservations remembers when each capacity reservation last lost a node.
type releasedReservations struct{ at sync.Map }

func (r *releasedReservations) claimChanged(old, claim *karpv1.NodeClaim) {
	if claim == nil && reservationOf(old) != "" {
		r.at.Store(reservationOf(old), time.Now())
	}
}

func (r *releasedReservations) recently(reservation string) bool {
	at, released := r.at.Load(reservation)
	return released && time.Since(at.(time.Time)) < recountTime
}

func reservationOf(claim *karpv1.NodeClaim) string {
	return claim.Labels[awsv1.LabelCapacityReservationID]
}

func (o Options) terminatesFirst(reason karpv1.DisruptionReason) bool {
	return reason == karpv1.DisruptionReasonDrifted && o.TerminateFirstDrift || reason == karpv1.DisruptionReasonUnhealthy && o.TerminateFirstRepair
}

// startTerminatingFirst is start for a node that cannot be replaced while it runs, for the given cause.
func (c *Controller) startTerminatingFirst(ctx context.Context, view *workload.View, move Move, cause error) error {
	move, err := c.planTerminatingFirst(ctx, view, move, cause)
	if err == nil {
		return c.executor.Start(ctx, move)
	}
	if !waitsItsTurn(err) {
		c.executor.BackOff(move.Claims...)
	}
	return err
}

func waitsItsTurn(err error) bool {
	_, budget := errors.AsType[*BudgetError](err)
	return AwaitsReplacement(err) || budget || errors.Is(err, ErrBusy)
}

// CheckTerminatingFirst says whether a node that cannot be replaced while it runs could be terminated first just now,
// whatever the gates say. The error is provisioner.ErrTerminationFreesNothing if that would be of no use. It changes nothing.
func (c *Controller) CheckTerminatingFirst(ctx context.Context, reason karpv1.DisruptionReason, claim *karpv1.NodeClaim) (*provisioner.LateReplacement, error) {
	return c.lateReplacement(ctx, c.env.Workloads.View(), reason, claim)
}

func (c *Controller) planTerminatingFirst(ctx context.Context, view *workload.View, move Move, cause error) (Move, error) {
	late, err := c.lateReplacement(ctx, view, move.Reason, move.Claims[0])
	switch {
	case err == nil:
		move.Late, move.Why = late, fmt.Sprintf("%s. It goes before its replacement comes, since %s", move.Why, late.Cause.Describe())
		return move, nil
	case errors.Is(err, provisioner.ErrTerminationFreesNothing):
		return move, cause
	case waitsItsTurn(err):
		return move, err
	}
	return move, fmt.Errorf("%w; nor is it terminated first: %w", cause, err)
}

func (c *Controller) lateReplacement(ctx context.Context, view *workload.View, reason karpv1.DisruptionReason, claim *karpv1.NodeClaim) (*provisioner.LateReplacement, error) {
	if reservationOf(claim) == "" && !isStatic(c.env.Cache.PoolOf(claim)) {
		return nil, provisioner.ErrTerminationFreesNothing
	}
	// The checks come first, since they cost far less than the plans.
	if err := c.executor.check(view, Move{Reason: reason, Claims: []*karpv1.NodeClaim{claim}, Late: &provisioner.LateReplacement{}}); err != nil {
		return nil, err
	}
	late, err := c.room.PlanAfterTermination(ctx, reason, claim)
	if err != nil {
		return nil, err
	}
	// A broken node is of no use to its pods, whoever gets the next one.
	if late.Rival != nil && reason != karpv1.DisruptionReasonUnhealthy {
		return nil, fmt.Errorf("pending pod %s/%s could take the room that its pods need", late.Rival.Namespace, late.Rival.Name)
	}
	return late, c.executor.checkStranded(view, reason, claim, c.env.Cache.PodsOn(claim.Status.NodeName), late.Stranded)
}

// checkTurn fails while another node is on its way out or has only just gone, so that a pool lacks one node at a
// time, and so that no node is terminated for room that is about to be free anyway.
func (e *Executor) checkTurn(claim *karpv1.NodeClaim) error {
	pool, reservation, now := claim.Labels[karpv1.LabelNodePool], reservationOf(claim), time.Now()
	if e.released.recently(reservation) {
		return &turnError{fmt.Sprintf("no node is terminated first until capacity reservation %s, which has just lost a node, has been counted again", reservation)}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, other := range e.env.Cache.Claims() {
		related := other.Labels[karpv1.LabelNodePool] == pool || reservation != "" && reservationOf(other) == reservation
		if related && other.UID != claim.UID && e.leaving(other) && (other.DeletionTimestamp == nil || !stuck(other, now)) {
			return &turnError{fmt.Sprintf("no node of NodePool %s is terminated first while NodeClaim %s is being disrupted", pool, other.Name)}
		}
	}
	return nil
}

// checkStranded says why a node cannot be drained while the successors of the stranded pods have no room, if it cannot.
// Whatever holds up such a drain keeps the pods that have been evicted down, so it must be able to evict all at once.
func (e *Executor) checkStranded(view *workload.View, reason karpv1.DisruptionReason, claim *karpv1.NodeClaim, pods, stranded []*corev1.Pod) error {
	if len(stranded) == 0 || reason == karpv1.DisruptionReasonUnhealthy && ignoresPodProtection(reason, claim) {
		return nil
	}
	slices.SortFunc(pods, compare.Objects)
	motive := workload.MotiveOf(reason)
	// A protected pod stays until the grace period ends, and so is down no longer than it must be.
	early := slices.DeleteFunc(slices.Clone(stranded), func(pod *corev1.Pod) bool { return view.Protection(pod, motive) != nil })
	for _, pod := range early {
		if e.surge.WouldSurge(pod) {
			return fmt.Errorf("pod %s/%s asks for a surge, and its successor would have no room", pod.Namespace, pod.Name)
		}
	}
	for _, pod := range pods {
		if len(early) == 0 || !workload.Evictable(pod) {
			continue
		}
		err := view.Protection(pod, motive)
		if err == nil {
			err = e.surge.CheckPDBs(pod)
		}
		if err != nil {
			return fmt.Errorf("pod %s/%s would be down for as long as the drain waits, and %w", early[0].Namespace, early[0].Name, err)
		}
	}
	return view.CheckStranded(pods, stranded)
}
