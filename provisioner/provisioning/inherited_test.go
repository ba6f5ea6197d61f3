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
	story(t, func(r *rig) {
		old, _ := r.running("web", 3)
		sources := []*karpv1.NodeClaim{r.editClaim(old.Name, func(claim *karpv1.NodeClaim) { claim.Annotations[state.AnnotationOverLimit] = "true" })}
		bought, err := r.replacer.PlanWith(workload.ReasonUndersized, sources, planner.Solve).Reserve(r.Context(), nil)
		r.must(err)
		r.boot(bought[0])
		r.pass(moment)

		r.start()
		r.pass(time.Minute)
		r.wantStored(r.env.Cache.Claim(bought[0]), 3)
		inherited, err := r.replacer.Inherit(r.Context(), workload.ReasonUndersized, sources)
		r.must(err)
		r.must(inherited.Holds())
		destinations, _ := inherited.Reserve(r.Context(), nil)
		r.check(len(destinations) == 1 && destinations[0] == bought[0], "the pods are to move to %v", destinations)

		r.must(inherited.Release(r.Context()))
		r.pass(moment)
		r.wantStored(r.env.Cache.Claim(bought[0]), 0)
		r.wantClaims(2)
	})
}
