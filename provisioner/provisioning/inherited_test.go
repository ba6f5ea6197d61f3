package provisioning

import (
	"testing"
	"time"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

func TestNewLeaderKeepsTheSlotsOfANodeThatIsOverTheLimit(t *testing.T) {
	runFixture(t, func(f *fixture) {
		old, _ := f.running("web", 3)
		sources := []*karpv1.NodeClaim{f.editClaim(old.Name, func(claim *karpv1.NodeClaim) { claim.Annotations[state.AnnotationOverLimit] = "true" })}
		bought, err := f.replacer.PlanWith(workload.ReasonUndersized, sources, planner.Solve).Reserve(f.Context(), nil)
		f.must(err)
		f.boot(bought[0])
		f.pass(moment)

		f.start()
		f.pass(time.Minute)
		f.wantStored(f.env.Cache.Claim(bought[0]), 3)
		inherited, err := f.replacer.Inherit(f.Context(), workload.ReasonUndersized, sources)
		f.must(err)
		f.must(inherited.Holds())
		destinations, _ := inherited.Reserve(f.Context(), nil)
		f.check(len(destinations) == 1 && destinations[0] == bought[0], "the pods are to move to %v", destinations)

		f.must(inherited.Release(f.Context()))
		f.pass(moment)
		f.wantStored(f.env.Cache.Claim(bought[0]), 0)
		f.wantClaims(2)
	})
}
