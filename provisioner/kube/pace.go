package kube

import (
	"time"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

const maxPace = 30 * time.Second

// Pace is how long work that reads every claim is put off, so that it gathers more changes on a
// larger cluster. There the changes are more too, and a fixed delay would cost the square of its size.
func (c *Cache) Pace(minimum, perClaim time.Duration) time.Duration {
	return max(minimum, min(time.Duration(c.claimCount.Load())*perClaim, maxPace))
}

func (c *Cache) countClaim(old, claim *karpv1.NodeClaim) {
	if old == nil {
		c.claimCount.Add(1)
	} else if claim == nil {
		c.claimCount.Add(-1)
	}
}
