package launch

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/catalog"
)

// This file drops a claim's attempt, and its holds in the catalog, once they are no longer needed.
// Both are changed inside one update of the catalog, so that an attempt which completes at the same
// moment cannot leave a hold behind.

// podStartTime is how long the pods of an initialised node take to get their addresses.
const podStartTime = 15 * time.Second

// ClaimUpdated is called with every new version of a claim.
func (l *Launcher) ClaimUpdated(claim *karpv1.NodeClaim) {
	id := claimIDOf(claim)
	l.Catalog.Update(func(s *catalog.State) {
		if condition.IsTrue(claim, karpv1.ConditionInitialized) {
			s.Free.ReleaseOnceCounted(id.addressHolder(), time.Now().Add(podStartTime))
		}
		if claim.Status.ProviderID != "" {
			l.attempts.remove(id)
		}
	})
}

// ClaimDeleted is called when a claim is gone.
func (l *Launcher) ClaimDeleted(claim *karpv1.NodeClaim) {
	l.Catalog.Update(func(s *catalog.State) { l.forget(s, claimIDOf(claim)) })
}

func (l *Launcher) forget(s *catalog.State, id claimID) {
	l.attempts.remove(id)
	s.Free.Release(id.addressHolder())
	s.Free.ReleaseOnceCounted(id.reservationHolder(), time.Now())
}

// Recover reads, once, the launches that earlier leaders left unfinished.
func (l *Launcher) Recover(ctx context.Context) error { return l.attempts.recover(ctx) }

// Awaited returns a test for whether a claim that has no provider ID may yet take an instance, which is
// then not garbage. Call Recover first. The time is when the listing of the instances began.
//
// It also forgets claims that were deleted just as they joined an attempt, which ClaimDeleted came too early for.
func (l *Launcher) Awaited(listedAt time.Time) func(api.Instance) bool {
	openTokens, instanceIDs := sets.New[string](), sets.New[string]()
	l.Catalog.Update(func(s *catalog.State) {
		existing := sets.New[claimID]()
		for _, claim := range l.Kube.Claims() {
			existing.Insert(claimIDOf(claim))
		}
		for id, a := range l.attempts.all() {
			switch result := a.result.Load(); {
			case !existing.Has(id) && listedAt.Sub(a.Time) > time.Minute:
				l.forget(s, id)
			case result == nil:
				openTokens.Insert(a.Token)
			default:
				instanceIDs.Insert(result.instances[id].ID)
			}
		}
	})
	return func(i api.Instance) bool { return openTokens.Has(i.Tags[api.TagLaunchToken]) || instanceIDs.Has(i.ID) }
}
