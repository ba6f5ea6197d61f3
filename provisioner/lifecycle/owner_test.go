package lifecycle_test

import (
	"testing"
	"time"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

func orphan(claim *karpv1.NodeClaim) { claim.OwnerReferences = nil }

func TestAPoolThatIsCreatedAgainOwnsItsClaims(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		old := w.Pool()
		claim := w.Machine(old).Claim
		w.Delete(old)
		fake.Edit(w, claim, orphan)
		w.Pass(fake.Moment)

		pool := fake.Now(w, w.Pool(func(pool *karpv1.NodePool) { pool.Name = old.Name }))
		w.Pass(fake.Moment)
		owners := fake.Now(w, claim).OwnerReferences
		w.Check(len(owners) == 1 && owners[0].UID == pool.UID && owners[0].Kind == karpv1.KindNodePool && owners[0].Controller == nil, "owners: %v", owners)
	})
}

func TestAPoolThatIsOrphaningItsClaimsDoesNotGetThemBack(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		pool := w.Pool(func(pool *karpv1.NodePool) { pool.Finalizers = []string{"orphan"} })
		claim := w.Machine(pool).Claim
		w.Lag("nodepools", time.Minute)
		w.Delete(pool)
		fake.Edit(w, claim, orphan)
		w.Pass(2 * time.Minute)
		owners := fake.Now(w, claim).OwnerReferences
		w.Check(len(owners) == 0, "owners: %v", owners)
	})
}
