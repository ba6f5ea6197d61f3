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

// repacks replaces several nodes of a pool that is at its limits. The new nodes are bought, and room is held for all
// pods, at once. The old nodes then go in turns, as many at a time as the budgets allow. Only the loop calls it.
type repacks struct {
	env      *provisioner.Env
	executor *disruption.Executor
	replacer movePlanner
	byPool   map[string]*repack
}

func newRepacks(env *provisioner.Env, executor *disruption.Executor, replacer movePlanner) *repacks {
	return &repacks{env: env, executor: executor, replacer: replacer, byPool: map[string]*repack{}}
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

func (r *repacks) underWay(pool string) bool { return r.byPool[pool] != nil }

// start begins the first turn of a move that may have more nodes than the budgets allow.
func (r *repacks) start(ctx context.Context, pool string, move disruption.Move, held *sharedReplacement) error {
	left, err := budgetLeft(r.env, r.executor, pool)
	if err != nil {
		return err
	}
	for _, claim := range move.Claims {
		if err := r.setOverLimit(ctx, claim, true); err != nil {
			return err
		}
	}
	job := r.newRepack(held, move.Claims)
	move.Claims = move.Claims[:min(left, len(move.Claims))]
	if err := r.startTurn(ctx, job, move); err != nil {
		return err
	}
	r.byPool[pool] = job
	return nil
}

// resume goes on with the repacks of an earlier leader, on the room that it has reserved.
func (r *repacks) resume(ctx context.Context, inherit func([]*karpv1.NodeClaim) (renewable, error)) error {
	for _, pool := range r.env.Cache.Pools() {
		marked, over := r.marked(pool)
		if len(marked) == 0 {
			continue
		}
		inherited, err := inherit(marked)
		if err != nil {
			return err
		}
		if over {
			r.byPool[pool.Name] = r.newRepack(&sharedReplacement{renewable: inherited, env: r.env}, marked)
		} else if err := inherited.Release(ctx); err != nil {
			klog.FromContext(ctx).Error(err, "Room held for an abandoned disruption stays held until it expires")
		}
	}
	return nil
}

func (r *repacks) newRepack(held *sharedReplacement, claims []*karpv1.NodeClaim) *repack {
	job := &repack{held: held, claims: slices.Clone(claims), planned: sets.New[types.UID](), lastTurn: time.Now()}
	for _, claim := range claims {
		job.planned = job.planned.Union(uids(r.env.Cache.PodsOn(claim.Status.NodeName)))
	}
	return job
}

// marked returns the pool's claims that have the annotation, and whether the pool is over its limits. Deleted claims count for neither.
func (r *repacks) marked(pool *karpv1.NodePool) (marked []*karpv1.NodeClaim, over bool) {
	used := []planner.Pool{{NodePool: pool}}
	for _, claim := range r.env.Cache.ClaimsOf(pool.Name) {
		if claim.DeletionTimestamp != nil {
			continue
		}
		if claim.Annotations[state.AnnotationOverLimit] != "" {
			marked = append(marked, claim)
		}
		planner.Charge(used, pool.Name, claim.Status.Capacity, 1)
	}
	slices.SortFunc(marked, compare.Objects)
	return marked, room.Exceeds(used[0])
}

func (r *repacks) startTurn(ctx context.Context, job *repack, move disruption.Move) error {
	done := move.Done
	move.Done = func(failure error) {
		defer job.inTurn.Store(false)
		if done != nil {
			done(failure)
		}
	}
	job.inTurn.Store(true)
	err := r.executor.Start(ctx, move)
	if err != nil {
		job.inTurn.Store(false)
		return err
	}
	job.lastTurn = time.Now()
	return nil
}

// advance starts the turns that are due, and looks after the marked nodes that no repack holds room for any more.
func (r *repacks) advance(ctx context.Context) {
	logger := klog.FromContext(ctx)
	for pool, job := range r.byPool {
		over, err := r.nextTurn(ctx, pool, job)
		if err != nil {
			logger.Info("Planning afresh for the nodes that keep a pool over its limits", "nodePool", pool, "cause", err)
			if err := job.held.Release(ctx); err != nil {
				logger.Error(err, "Room held for them stays held until it expires")
			}
		}
		if over || err != nil {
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

// nextTurn reports whether the repack is over. An error means that the room which it holds is of no more use.
func (r *repacks) nextTurn(ctx context.Context, pool string, job *repack) (over bool, err error) {
	job.held.Renew()
	if job.inTurn.Load() {
		job.lastTurn = time.Now()
		return false, nil
	}
	job.claims = slices.DeleteFunc(job.claims, func(was *karpv1.NodeClaim) bool {
		claim := r.env.Cache.Claim(was.Name)
		return claim == nil || claim.UID != was.UID || claim.DeletionTimestamp != nil
	})
	if len(job.claims) == 0 || job.held.released.Load() {
		return true, nil
	}
	if err := r.checkHeld(job); err != nil {
		return false, err
	}
	left, _ := budgetLeft(r.env, r.executor, pool) // With none left, the nodes wait.
	view := r.env.Workloads.View()
	due := slices.DeleteFunc(slices.Clone(job.claims), func(claim *karpv1.NodeClaim) bool { return r.executor.Obstacle(view, reason, claim) != nil })
	if due = due[:min(left, len(due))]; len(due) > 0 {
		if err := r.startTurn(ctx, job, disruption.Move{Reason: reason, Why: whyOverLimit, Claims: due, Replacement: job.held}); err != nil {
			klog.FromContext(ctx).V(2).Info("A turn did not start", "nodePool", pool, "cause", err)
		}
	}
	return false, nil
}

// checkHeld fails unless room is still held for every pod of the nodes that wait.
func (r *repacks) checkHeld(job *repack) error {
	if time.Since(job.lastTurn) > turnTimeout {
		return fmt.Errorf("none has had its turn for %s", turnTimeout)
	}
	for _, claim := range job.claims {
		for _, pod := range r.env.Cache.PodsOn(claim.Status.NodeName) {
			if workload.Movable(pod) && !job.planned.Has(pod.UID) {
				return fmt.Errorf("pod %s/%s has arrived on node %s", pod.Namespace, pod.Name, pod.Spec.NodeName)
			}
		}
	}
	return job.held.Holds()
}

// restoreLimits removes one marked node of a pool that is over its limits, and unmarks those of a pool that is not.
func (r *repacks) restoreLimits(ctx context.Context, pool *karpv1.NodePool) error {
	marked, over := r.marked(pool)
	if len(marked) == 0 || slices.ContainsFunc(r.env.Cache.ClaimsOf(pool.Name), func(claim *karpv1.NodeClaim) bool {
		return claim.DeletionTimestamp == nil && (provisioner.ChosenFor(claim) == reason || provisioner.WhyBought(claim) == reasonLabel)
	}) {
		// What the pool will have is not known until such a move has been made or rolled back.
		return nil
	}
	var errs []error
	for _, claim := range marked {
		if !over {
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

func (r *repacks) remove(ctx context.Context, claim *karpv1.NodeClaim) error {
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

func (r *repacks) setOverLimit(ctx context.Context, claim *karpv1.NodeClaim, over bool) error {
	_, err := r.env.Writer.EditClaim(ctx, claim, func(claim *karpv1.NodeClaim) {
		if delete(claim.Annotations, state.AnnotationOverLimit); over {
			metav1.SetMetaDataAnnotation(&claim.ObjectMeta, state.AnnotationOverLimit, "true")
		}
	})
	if err != nil {
		return fmt.Errorf("changing the annotation %s of NodeClaim %s: %w", state.AnnotationOverLimit, claim.Name, err)
	}
	return nil
}
