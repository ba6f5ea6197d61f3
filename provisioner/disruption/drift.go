package disruption

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

// drift replaces the nodes whose claims have the condition Drifted.
type drift struct{}

func (drift) reason() karpv1.DisruptionReason { return karpv1.DisruptionReasonDrifted }

func (drift) propose(candidates []candidate, _ time.Time) (proposals []proposal, next time.Duration) {
	for _, candidate := range candidates {
		if provisioner.Initialized(candidate.claim) && isDrifted(candidate.claim) {
			drifted := condition.Get(candidate.claim, karpv1.ConditionDrifted)
			proposals = append(proposals, proposal{candidate, fmt.Sprintf("%s: %s", drifted.Reason, drifted.Message), drifted.LastTransitionTime.Time})
		}
	}
	return proposals, 0
}

func (drift) recheck(claim *karpv1.NodeClaim) error {
	if !isDrifted(claim) {
		return errors.New("the node is no longer drifted")
	}
	return nil
}

// PoolNotReadyError means that a pool cannot start a sound node, so that its drifted nodes stay.
type PoolNotReadyError struct{ message string }

func (e *PoolNotReadyError) Error() string { return e.message }

func (e *Executor) checkPoolStarts(reason karpv1.DisruptionReason, claim *karpv1.NodeClaim) error {
	pool := e.env.Cache.PoolOf(claim)
	if _, mustGo := provisioner.MaintenanceOf(claim); mustGo || pool == nil || reason != karpv1.DisruptionReasonDrifted {
		return nil
	}
	return e.CheckPoolStarts(pool, isDrifted)
}

// CheckPoolStarts stops the drift of a pool that cannot start a sound node, which a mistake in an edit may cause. Maintenance
// cannot wait for that to be mended. These are the signs:
//
//   - Its class is not ready. Its pods would all be moved to other pools.
//   - Its newest node never initialised, and stays because it runs pods. A replacement would be made in the same way.
//     Whatever mends the pool or its class drifts that node too.
//
// A preview of an edit gives the pool as it would be, and says which claims would then be drifted.
func (e *Executor) CheckPoolStarts(pool *karpv1.NodePool, drifted func(*karpv1.NodeClaim) bool) error {
	name := pool.Spec.Template.Spec.NodeClassRef.Name
	if class := e.env.Cloud.Class(name); !class.Ready {
		return &PoolNotReadyError{fmt.Sprintf("EC2NodeClass %s of its pool is not ready: %s", name, class.Message)}
	}
	var newest *karpv1.NodeClaim
	for _, other := range e.env.Cache.ClaimsOf(pool.Name) {
		hasOutcome := !provisioner.MayStillInitialize(other, time.Now())
		if hasOutcome && !drifted(other) && other.DeletionTimestamp == nil && (newest == nil || newest.CreationTimestamp.Before(&other.CreationTimestamp)) {
			newest = other
		}
	}
	if newest == nil || provisioner.Initialized(newest) {
		return nil
	}
	return &PoolNotReadyError{fmt.Sprintf("NodeClaim %s of its pool has not initialised within %s, and a replacement might not either",
		newest.Name, provisioner.MaxInitializationTime)}
}

func isDrifted(claim *karpv1.NodeClaim) bool { return condition.IsTrue(claim, karpv1.ConditionDrifted) }

// driftedZone returns the drifted claims that share the candidate's pool and zone, if the pool no longer
// allows that zone and there are several.
//
// A zone counts for a topology spread as long as one node is left in it. So pods that are spread over
// zones can leave it only if all of its nodes go together.
func driftedZone(of candidate, claims []*karpv1.NodeClaim) []*karpv1.NodeClaim {
	zone := of.claim.Labels[corev1.LabelTopologyZone]
	allowed := !slices.ContainsFunc(of.pool.Spec.Template.Spec.Requirements, func(r karpv1.Requirement) bool {
		return karpv1.CanonicalLabel(r.Key) == corev1.LabelTopologyZone && !requirement.Allows(r, zone, true)
	})
	if drifted := condition.Get(of.claim, karpv1.ConditionDrifted); allowed && (drifted == nil || drifted.Reason != cloud.DriftSubnet) {
		return nil
	}
	claims = slices.DeleteFunc(slices.Clone(claims), func(claim *karpv1.NodeClaim) bool {
		return claim.Labels[corev1.LabelTopologyZone] != zone || !isDrifted(claim) || provisioner.Leaving(claim)
	})
	if len(claims) < 2 {
		return nil
	}
	slices.SortFunc(claims, compare.Objects)
	return claims
}

// startWithZone is start for a drifted node whose pods cannot move while the other nodes of its zone stay.
// The error that the node met alone stands unless they can all go together.
func (c *Controller) startWithZone(ctx context.Context, move Move, of candidate, alone error) error {
	if move.Claims = driftedZone(of, c.env.Cache.ClaimsOf(of.pool.Name)); move.Claims == nil || isStatic(of.pool) {
		return alone
	}
	// The checks come first, since they cost far less than a plan for a whole zone.
	err := c.executor.Check(move.Reason, move.Claims...)
	if err == nil {
		if move.Replacement, err = c.room.PlanWithout(ctx, move.Reason, move.Claims); err != nil {
			return alone
		}
		err = c.executor.Start(ctx, move)
	}
	if err != nil {
		// The second is not wrapped, because the pool's other nodes may well fit into its budgets.
		return fmt.Errorf("%w; pods that are spread over zones can leave %s only if all %d nodes there go at once, and %s",
			alone, of.claim.Labels[corev1.LabelTopologyZone], len(move.Claims), err.Error())
	}
	return nil
}
