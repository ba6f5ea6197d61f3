// Package static decides what a NodePool with spec.replicas launches and removes. It does no I/O.
package static

import (
	"fmt"
	"math"

	"k8s.io/utils/ptr"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// Counts weighs a static pool's claims against its replicas and its limit.
//
// A replacement marks the old claim, creates the new one, makes that ordinary and deletes the old.
// The pool is neither short nor over at any of these steps.
type Counts struct {
	pool            string
	replicas, limit int
	// all includes the claims that are being deleted, and live does not.
	all, live int
	// Of the live claims, marked are being replaced, and provisional are to replace them.
	marked, provisional int
	// Ready counts the live claims that are initialised.
	Ready int
}

// Count tallies all the claims of a pool that has spec.replicas.
func Count(pool *karpv1.NodePool, claims []*karpv1.NodeClaim) Counts {
	t := Counts{pool: pool.Name, replicas: bounded(ptr.Deref(pool.Spec.Replicas, 0)), limit: math.MaxInt32, all: len(claims)}
	if limit, limited := pool.Spec.Limits[karpv1.ResourceNodes]; limited {
		t.limit = bounded(int64(min(limit.AsApproximateFloat64(), math.MaxInt32)))
	}
	for _, claim := range claims {
		if claim.DeletionTimestamp != nil {
			continue
		}
		t.live++
		if marked(claim) {
			t.marked++
		} else if provisional(claim) {
			t.provisional++
		}
		if condition.IsTrue(claim, karpv1.ConditionInitialized) {
			t.Ready++
		}
	}
	return t
}

func bounded(count int64) int { return int(min(max(count, 0), math.MaxInt32)) }

func marked(claim *karpv1.NodeClaim) bool {
	return condition.IsTrue(claim, karpv1.ConditionDisruptionReason)
}

func provisional(claim *karpv1.NodeClaim) bool {
	return claim.Annotations[cluster.AnnotationMove] != ""
}

// held counts a node and its replacement as one.
func (t Counts) held() int { return t.live - min(t.marked, t.provisional) }

func (t Counts) room() int { return max(t.limit-t.all, 0) }

// Short is how many nodes the pool lacks.
func (t Counts) Short() int { return max(t.replicas-t.held(), 0) }

// Missing is how many of those limits.nodes allows it to launch now.
func (t Counts) Missing() int { return min(t.Short(), t.room()) }

// Surplus is how many nodes the pool is to remove.
func (t Counts) Surplus() int { return max(t.live-t.marked-t.replicas, 0) }

// CheckReplacement says why the pool cannot launch a node ahead of removing one, if it cannot.
func (t Counts) CheckReplacement() error {
	if t.room() == 0 {
		return fmt.Errorf("its replacement comes first, and static NodePool %s is at its limits.nodes of %d", t.pool, t.limit)
	}
	return nil
}

// String describes the pool to its owner.
func (t Counts) String() string {
	text := fmt.Sprintf("static NodePool %s has %d of its %d replicas", t.pool, t.held(), t.replicas)
	if t.Missing() < t.Short() {
		text += fmt.Sprintf("; limits.nodes allows %d, those being removed included", t.limit)
	}
	return text
}
