package slot

import (
	"slices"
	"time"
)

// Policy is whose pods nodes are bought for, and how long they wait for one.
type Policy struct {
	// Others names the schedulers, besides this one's profiles, whose unschedulable pods get nodes.
	// It may have AnyScheduler.
	Others []string
	// Wait is the flag --slot-wait: the longest that a pod waits for the node that was planned for it,
	// while other nodes of the same plan have room to spare. It also bounds how long a nomination holds room.
	Wait time.Duration
	// PreemptionWait is how long a pod that a node can be bought for refrains from preempting pods
	// whose priority is zero or more.
	PreemptionWait time.Duration
}

// AnyScheduler stands for every scheduler name in Policy.Others.
const AnyScheduler = "*"

// BuysFor reports whether the unschedulable pods of another scheduler get nodes.
func (p Policy) BuysFor(schedulerName string) bool {
	return slices.Contains(p.Others, AnyScheduler) || slices.Contains(p.Others, schedulerName)
}
