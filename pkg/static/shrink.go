package static

import (
	"cmp"
	"slices"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// Member is a claim of a static pool, and what its removal would disturb.
type Member struct {
	Claim *karpv1.NodeClaim
	// Occupied is set if it runs pods that would have to move, and Cost is their disruption cost.
	Occupied bool
	Cost     float64
	// Protected is set if the node or one of its pods has do-not-disrupt.
	Protected bool
}

// Shrink returns the claims that a pool with these members is to delete.
func Shrink(pool *karpv1.NodePool, members []Member) []*karpv1.NodeClaim {
	claims := make([]*karpv1.NodeClaim, len(members))
	for i, m := range members {
		claims[i] = m.Claim
	}
	surplus := Count(pool, claims).Surplus()
	members = slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return m.Claim.DeletionTimestamp != nil || isDisrupted(m.Claim) })
	slices.SortFunc(members, func(a, b Member) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.Cost, b.Cost), cmp.Compare(a.health(), b.health()),
			a.Claim.CreationTimestamp.Compare(b.Claim.CreationTimestamp.Time), cmp.Compare(a.Claim.Name, b.Claim.Name))
	})
	for i := range surplus {
		claims[i] = members[i].Claim
	}
	return claims[:surplus]
}

// rank is lowest for the member that goes first.
func (m Member) rank() int {
	switch {
	case m.Protected:
		return 4
	case m.Occupied:
		return 3
	case isReplacement(m.Claim):
		// It serves nothing yet, and its move may have failed.
		return 0
	case m.Claim.Status.ProviderID == "":
		return 1
	default:
		return 2
	}
}

// health decides between nodes of equal rank and cost. The lowest goes first.
func (m Member) health() int {
	switch {
	case !condition.IsTrue(m.Claim, karpv1.ConditionInitialized):
		return 0
	case condition.IsTrue(m.Claim, karpv1.ConditionDrifted):
		return 1
	default:
		return 2
	}
}
