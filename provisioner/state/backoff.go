package state

import (
	"time"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/backoff"
)

const (
	// freeFailures lets the planner learn from a node, such as its type's true memory, before any delay.
	freeFailures = 2
	// A pod or a buffer without room waits from minScaleUpBackoff to maxScaleUpBackoff for its next node.
	minScaleUpBackoff, maxScaleUpBackoff = time.Minute, 30 * time.Minute
	// A pod that still runs loses nothing by staying, so its backoff starts at the first failure and grows further.
	minMoveBackoff, maxMoveBackoff = 10 * time.Minute, 24 * time.Hour
)

// FailedScaleUps counts the nodes in a row that were bought for some pods and did not hold them. The
// cause is one that plans cannot see, such as a static pod or a taint from user data. Without a backoff,
// the pods would get a useless node each time that one has booted. The zero value has no failures.
type FailedScaleUps struct {
	Count int
	// Last is the time of the last failure, and Delay how long after it no node is bought.
	Last  time.Time
	Delay time.Duration
}

// Add returns the record after one more failure.
func (f FailedScaleUps) Add(now time.Time) FailedScaleUps {
	return f.add(now, freeFailures, minScaleUpBackoff, maxScaleUpBackoff)
}

func (f FailedScaleUps) add(now time.Time, free int, minDelay, maxDelay time.Duration) FailedScaleUps {
	f.Count, f.Last = f.Count+1, now
	if f.Count > free {
		f.Delay = backoff.After(f.Count-free, minDelay, maxDelay)
	}
	return f
}

// Until is when the next node may be bought.
func (f FailedScaleUps) Until() time.Time { return f.Last.Add(f.Delay) }

// Expired reports whether the last failure is so long ago that all of them are to be forgotten.
func (f FailedScaleUps) Expired(now time.Time) bool { return now.Sub(f.Last) > 2*maxScaleUpBackoff }

// Precede reports whether the claim was created since the last failure. Nodes that were bought together
// count as one failure. It goes by whole seconds, as the claim's timestamp does.
func (f FailedScaleUps) Precede(claim *karpv1.NodeClaim) bool {
	return !claim.CreationTimestamp.Time.Before(f.Last.Truncate(time.Second))
}
