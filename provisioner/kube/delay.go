package kube

import (
	"time"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

const maxScaledDelay = 30 * time.Second

// ScaledDelay is how long work that reads every claim is put off, which is longer in a
// larger cluster. Such a cluster also has more changes, so with a fixed delay the work would grow with the square of its size.
func (c *Cache) ScaledDelay(minimum, perClaim time.Duration) time.Duration {
	return max(minimum, min(time.Duration(c.claimCount.Load())*perClaim, maxScaledDelay))
}

func (c *Cache) countClaim(old, claim *karpv1.NodeClaim) {
	if old == nil {
		c.claimCount.Add(1)
	} else if claim == nil {
		c.claimCount.Add(-1)
	}
}
