package disruption

import (
	"time"

	"k8s.io/client-go/util/flowcontrol"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// The pause after a failed move grows only as far as another failure would cost. To try an empty node again costs a few
// requests. Any other move may buy a node. A consolidation that fails once it has surged pods has cost pods too, and is
// likely to fail in the same way again.
const (
	initialBackoff       = 10 * time.Second
	maxEmptyBackoff      = time.Minute
	maxBackoff           = 10 * time.Minute
	initialSurgedBackoff = 15 * time.Minute
	maxSurgedBackoff     = 12 * time.Hour
)

// backoffs keep claims out of moves after one has failed, and for twice as long after each further failure.
type backoffs struct {
	empty, withPods, surged *flowcontrol.Backoff
}

func newBackoffs() backoffs {
	return backoffs{
		empty:    flowcontrol.NewBackOff(initialBackoff, maxEmptyBackoff),
		withPods: flowcontrol.NewBackOff(initialBackoff, maxBackoff),
		surged:   flowcontrol.NewBackOff(initialSurgedBackoff, maxSurgedBackoff),
	}
}

func (b backoffs) noteFailure(claim *karpv1.NodeClaim, now time.Time) {
	b.empty.Next(string(claim.UID), now)
	b.withPods.Next(string(claim.UID), now)
}

func (b backoffs) noteFailedConsolidationSurge(claim *karpv1.NodeClaim, now time.Time) {
	b.surged.Next(string(claim.UID), now)
}

// holds reports whether it is too soon to move the claim for this reason.
func (b backoffs) holds(reason karpv1.DisruptionReason, claim *karpv1.NodeClaim, now time.Time) bool {
	id := string(claim.UID)
	if reason == karpv1.DisruptionReasonEmpty {
		return b.empty.IsInBackOffSinceUpdate(id, now)
	}
	return b.withPods.IsInBackOffSinceUpdate(id, now) || reason == karpv1.DisruptionReasonUnderutilized && b.surged.IsInBackOffSinceUpdate(id, now)
}

func (b backoffs) forgetExpired() {
	b.empty.GC()
	b.withPods.GC()
	b.surged.GC()
}
