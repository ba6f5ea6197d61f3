package provisioner

import (
	"time"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

const longestPace = 30 * time.Second

// Pace is how long work that reads every claim is put off, so that it gathers more changes on a
// larger cluster. There the changes are more too, and a fixed delay would cost the square of its size.
func (e *Env) Pace(least, perClaim time.Duration) time.Duration {
	return max(least, min(time.Duration(e.claimCount.Load())*perClaim, longestPace))
}

func (e *Env) countClaim(old, claim *karpv1.NodeClaim) {
	if old == nil {
		e.claimCount.Add(1)
	} else if claim == nil {
		e.claimCount.Add(-1)
	}
}
