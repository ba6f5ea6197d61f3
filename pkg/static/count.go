package static

import (
	"errors"
	"fmt"
	"math"

	"k8s.io/utils/ptr"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// Counts compares a static pool's claims with its replicas and its limits.nodes.
//
// To replace a node, the old claim is given the condition DisruptionReason, a new one is created with the annotation of
// the move, that annotation is removed, and the old claim is deleted. The pool is neither short nor over at any of these steps.
type Counts struct {
	pool            string
	replicas, limit int
	// all includes the claims that are being deleted, and live does not.
	all, live int
	// Of the live claims, disrupted are being replaced, and replacements are to replace them.
	disrupted, replacements int
	// Ready counts the live claims that are initialised.
	Ready int
}

// Count takes all the claims of a pool that has spec.replicas.
func Count(pool *karpv1.NodePool, claims []*karpv1.NodeClaim) Counts {
	c := Counts{pool: pool.Name, replicas: clamp(ptr.Deref(pool.Spec.Replicas, 0)), limit: math.MaxInt32, all: len(claims)}
	if limit, limited := pool.Spec.Limits[karpv1.ResourceNodes]; limited {
		c.limit = clamp(int64(min(limit.AsApproximateFloat64(), math.MaxInt32)))
	}
	for _, claim := range claims {
		if claim.DeletionTimestamp != nil {
			continue
		}
		c.live++
		if isDisrupted(claim) {
			c.disrupted++
		} else if isReplacement(claim) {
			c.replacements++
		}
		if condition.IsTrue(claim, karpv1.ConditionInitialized) {
			c.Ready++
		}
	}
	return c
}

func clamp(count int64) int { return int(min(max(count, 0), math.MaxInt32)) }

func isDisrupted(claim *karpv1.NodeClaim) bool {
	return condition.IsTrue(claim, karpv1.ConditionDisruptionReason)
}

func isReplacement(claim *karpv1.NodeClaim) bool {
	return claim.Annotations[cluster.AnnotationMove] != ""
}

// current is how many replicas the pool has. A node and its replacement count as one.
func (c Counts) current() int { return c.live - min(c.disrupted, c.replacements) }

// belowLimit is how many more claims limits.nodes allows.
func (c Counts) belowLimit() int { return max(c.limit-c.all, 0) }

// Deficit is how many nodes the pool lacks.
func (c Counts) Deficit() int { return max(c.replicas-c.current(), 0) }

// Launchable is how much of its Deficit limits.nodes allows the pool to launch now.
func (c Counts) Launchable() int { return min(c.Deficit(), c.belowLimit()) }

// Surplus is how many nodes the pool is to remove. A replacement whose move has ended is not one of them:
// the disruption executor deletes it, gives it to another move, or makes it an ordinary claim.
func (c Counts) Surplus() int { return max(c.live-max(c.disrupted, c.replacements)-c.replicas, 0) }

// Live is how many of the pool's claims are not being deleted.
func (c Counts) Live() int { return c.live }

// OverLimit reports whether the pool has more claims than limits.nodes allows, so that losing one lets it launch none.
func (c Counts) OverLimit() bool { return c.all > c.limit }

// ErrAtLimit is in the error of CheckReplacement.
var ErrAtLimit = errors.New("at its limits.nodes")

// CheckReplacement says why the pool cannot launch a node ahead of removing one, if it cannot.
func (c Counts) CheckReplacement() error {
	if c.belowLimit() == 0 {
		return fmt.Errorf("its replacement comes first, and static NodePool %s is %w of %d", c.pool, ErrAtLimit, c.limit)
	}
	return nil
}

// String describes the pool to its owner.
func (c Counts) String() string {
	text := fmt.Sprintf("static NodePool %s has %d of its %d replicas", c.pool, c.current(), c.replicas)
	if c.Launchable() < c.Deficit() {
		text += fmt.Sprintf("; limits.nodes allows %d, those being removed included", c.limit)
	}
	return text
}
