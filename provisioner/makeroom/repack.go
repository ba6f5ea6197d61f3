package makeroom

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/room"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

const (
	// turnTimeout is how long room is held for nodes of which none gets its turn.
	turnTimeout  = 15 * time.Minute
	whyOverLimit = "its share of its NodePool's limits has passed to a larger node"
)

// repacker replaces several nodes of a pool that is at its limits. The new nodes are bought, and room is held for all
// pods, at once. The old nodes then go in turns, as many at a time as the budgets allow. Only the loop calls it.
type repacker struct {
	env      *provisioner.Env
	executor *disruption.Executor
	replacer movePlanner
	byPool   map[string]*repack
}

func newRepacker(env *provisioner.Env, executor *disruption.Executor, replacer movePlanner) *repacker {
	return &repacker{env: env, executor: executor, replacer: replacer, byPool: map[string]*repack{}}
}

// repack is the nodes that are yet to be deleted, and the room that is held for their pods.
type repack struct {
	held   *sharedReplacement
	claims []*karpv1.NodeClaim
	// planned are the pods that room is held for.
	planned sets.Set[types.UID]
	// inTurn is set from the start of a turn's move until its nodes are deleted or it fails.
	inTurn   atomic.Bool
	lastTurn time.Time
}

func (r *repacker) underWay(pool string) bool { return r.byPool[pool] != nil }

// start begins the first turn of a move that may have more nodes than the budgets allow.
func (r *repacker) start(ctx context.Context, pool string, move disruption.Move, held *sharedReplacement) error {
	left, err := budgetLeft(r.env, r.executor, pool)
	if err != nil {
		return err
	}
	for _, claim := range move.Claims {
		if err := r.setOverLimit(ctx, claim, true); err != nil {
			return err
		}
	}
	rp := r.newRepack(held, move.Claims)
	move.Claims = move.Claims[:min(left, len(move.Claims))]
	if err := r.startTurn(ctx, rp, move); err != nil {
		return err
	}
	r.byPool[pool] = rp
	return nil
}

// resume goes on with the repacks of an earlier leader, on the room that it has reserved.
func (r *repacker) resume(ctx context.Context, inherit func([]*karpv1.NodeClaim) (renewable, error)) error {
	for _, pool := range r.env.Cache.Pools() {
		annotated := r.overLimitClaims(pool)
		if len(annotated) == 0 {
			continue
		}
		inherited, err := inherit(annotated)
		if err != nil {
			return err
		}
		if r.isOverLimit(pool) {
			r.byPool[pool.Name] = r.newRepack(&sharedReplacement{renewable: inherited, env: r.env}, annotated)
		} else if err := inherited.Release(ctx); err != nil {
			klog.FromContext(ctx).Error(err, "Room held for an abandoned disruption stays held until it expires")
		}
	}
	return nil
}

func (r *repacker) newRepack(held *sharedReplacement, claims []*karpv1.NodeClaim) *repack {
	rp := &repack{held: held, claims: slices.Clone(claims), planned: sets.New[types.UID](), lastTurn: time.Now()}
	for _, claim := range claims {
		rp.planned = rp.planned.Union(uids(r.env.Cache.PodsOn(claim.Status.NodeName)))
	}
	return rp
}

// overLimitClaims returns the pool's claims that have state.AnnotationOverLimit, and are not deleted.
func (r *repacker) overLimitClaims(pool *karpv1.NodePool) []*karpv1.NodeClaim {
	annotated := slices.DeleteFunc(r.env.Cache.ClaimsOf(pool.Name), func(claim *karpv1.NodeClaim) bool {
		return claim.DeletionTimestamp != nil || claim.Annotations[state.AnnotationOverLimit] == ""
	})
	slices.SortFunc(annotated, compare.Objects)
	return annotated
}

// isOverLimit reports whether the claims that are not deleted put the pool over its limits.
func (r *repacker) isOverLimit(pool *karpv1.NodePool) bool {
	used := []planner.Pool{{NodePool: pool}}
	for _, claim := range r.env.Cache.ClaimsOf(pool.Name) {
		if claim.DeletionTimestamp == nil {
			planner.Charge(used, pool.Name, claim.Status.Capacity, 1)
		}
	}
	return room.Exceeds(used[0])
}

func (r *repacker) startTurn(ctx context.Context, rp *repack, move disruption.Move) error {
	done := move.Done
	move.Done = func(failure error) {
		defer rp.inTurn.Store(false)
		if done != nil {
			done(failure)
		}
	}
	rp.inTurn.Store(true)
	err := r.executor.Start(ctx, move)
	if err != nil {
		rp.inTurn.Store(false)
		return err
	}
	rp.lastTurn = time.Now()
	return nil
}

// advance starts the turns that are due, and looks after the over-limit nodes that no repack holds room for any more.
func (r *repacker) advance(ctx context.Context) {
	logger := klog.FromContext(ctx)
	for pool, rp := range r.byPool {
		finished, err := r.nextTurn(ctx, pool, rp)
		if err != nil {
			logger.Info("Planning afresh for the nodes that keep a pool over its limits", "nodePool", pool, "cause", err)
			if err := rp.held.Release(ctx); err != nil {
				logger.Error(err, "Room held for them stays held until it expires")
			}
		}
		if finished || err != nil {
			delete(r.byPool, pool)
		}
	}
	for _, pool := range r.env.Cache.Pools() {
		if r.underWay(pool.Name) {
			continue
		}
		if err := r.restoreLimits(ctx, pool); err != nil && ctx.Err() == nil {
			logger.Error(err, "Will retry")
		}
	}
}

// nextTurn reports whether the repack has finished. An error means that the room which it holds is of no more use.
func (r *repacker) nextTurn(ctx context.Context, pool string, rp *repack) (finished bool, err error) {
	rp.held.Renew()
	if rp.inTurn.Load() {
		rp.lastTurn = time.Now()
		return false, nil
	}
	rp.claims = slices.DeleteFunc(rp.claims, func(was *karpv1.NodeClaim) bool {
		claim := r.env.Cache.Claim(was.Name)
		return claim == nil || claim.UID != was.UID || claim.DeletionTimestamp != nil
	})
	if len(rp.claims) == 0 || rp.held.released.Load() {
		return true, nil
	}
	if err := r.checkHeld(rp); err != nil {
		return false, err
	}
	left, _ := budgetLeft(r.env, r.executor, pool) // With none left, the nodes wait.
	view := r.env.Workloads.View()
	due := slices.DeleteFunc(slices.Clone(rp.claims), func(claim *karpv1.NodeClaim) bool { return r.executor.Obstacle(view, reason, claim) != nil })
	if due = due[:min(left, len(due))]; len(due) > 0 {
		if err := r.startTurn(ctx, rp, disruption.Move{Reason: reason, Why: whyOverLimit, Claims: due, Replacement: rp.held}); err != nil {
			klog.FromContext(ctx).V(2).Info("A turn did not start", "nodePool", pool, "cause", err)
		}
	}
	return false, nil
}

// checkHeld fails unless room is still held for every pod of the nodes that wait.
func (r *repacker) checkHeld(rp *repack) error {
	if time.Since(rp.lastTurn) > turnTimeout {
		return fmt.Errorf("none has had its turn for %s", turnTimeout)
	}
	for _, claim := range rp.claims {
		for _, pod := range r.env.Cache.PodsOn(claim.Status.NodeName) {
			if workload.Movable(pod) && !rp.planned.Has(pod.UID) {
				return fmt.Errorf("pod %s/%s has arrived on node %s", pod.Namespace, pod.Name, pod.Spec.NodeName)
			}
		}
	}
	return rp.held.Holds()
}

// restoreLimits removes one over-limit node of a pool that is over its limits, and takes the annotation off
// those of a pool that is not.
func (r *repacker) restoreLimits(ctx context.Context, pool *karpv1.NodePool) error {
	annotated := r.overLimitClaims(pool)
	if len(annotated) == 0 || slices.ContainsFunc(r.env.Cache.ClaimsOf(pool.Name), func(claim *karpv1.NodeClaim) bool {
		return claim.DeletionTimestamp == nil && (provisioner.DisruptionReasonOf(claim) == reason || provisioner.WhyBought(claim) == reasonLabel)
	}) {
		// What the pool will have is not known until such a move has been made or rolled back.
		return nil
	}
	var errs []error
	overLimit := r.isOverLimit(pool)
	for _, claim := range annotated {
		if !overLimit {
			errs = append(errs, kube.IgnoreNotFound(r.setOverLimit(ctx, claim, false)))
			continue
		}
		err := r.remove(ctx, claim)
		if err == nil {
			break
		}
		if !errors.Is(err, disruption.ErrBusy) {
			r.env.Events.RemindClaimAndNode(claim, corev1.EventTypeNormal, "DisruptionBlocked", "The node keeps its NodePool over its limits, but stays: %v", err)
		}
	}
	return errors.Join(errs...)
}

func (r *repacker) remove(ctx context.Context, claim *karpv1.NodeClaim) error {
	if err := r.executor.Check(reason, claim); err != nil {
		return err
	}
	claims := []*karpv1.NodeClaim{claim}
	replacement, err := r.replacer.PlanWithout(ctx, reason, claims)
	if err != nil {
		r.executor.BackOff(claim)
		return err
	}
	return r.executor.Start(ctx, disruption.Move{Reason: reason, Why: whyOverLimit, Claims: claims, Replacement: replacement})
}

func (r *repacker) setOverLimit(ctx context.Context, claim *karpv1.NodeClaim, overLimit bool) error {
	_, err := r.env.Writer.EditClaim(ctx, claim, func(claim *karpv1.NodeClaim) {
		if delete(claim.Annotations, state.AnnotationOverLimit); overLimit {
			metav1.SetMetaDataAnnotation(&claim.ObjectMeta, state.AnnotationOverLimit, "true")
		}
	})
	if err != nil {
		return fmt.Errorf("changing the annotation %s of NodeClaim %s: %w", state.AnnotationOverLimit, claim.Name, err)
	}
	return nil
}
