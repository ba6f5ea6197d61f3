package provisioning

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// besideAFullNode places two spare pods on a node of their own.
func (r *rig) besideAFullNode(policy karpv1.ConsolidationPolicy) (busy, idle *karpv1.NodeClaim, pods []*corev1.Pod) {
	r.editPool(func(pool *karpv1.NodePool) { pool.Spec.Disruption.ConsolidationPolicy = policy })
	busy, pods = r.running("api", 4)
	r.setBuffers(r.buffer("web", "1", 2))
	return busy, r.bootAll(2)[1], pods
}

func (r *rig) wantBothSparePodsOn(claim *karpv1.NodeClaim) {
	r.Helper()
	r.wantClaims(2)
	r.check(fmt.Sprint(r.buffered()) == "["+claim.Name+"]" && r.headroomOn(claim)["default/web"] == 2, "the headroom is on %v, want both pods on %s", r.buffered(), claim.Name)
}

func TestHeadroomLeavesAnIdleNodeAllOrNone(t *testing.T) {
	bufferStory(t, func(r *rig) {
		busy, idle, pods := r.besideAFullNode(karpv1.ConsolidationPolicyWhenEmpty)
		r.remove(pods[0])
		r.pass(2 * quietTime)
		r.wantBothSparePodsOn(idle)

		r.remove(pods[1])
		r.pass(quietTime + 2*vacatePeriod)
		r.wantBothSparePodsOn(busy)
		solves := r.bufferSource.screened.Load()
		r.pass(2 * quietTime)
		r.wantBothSparePodsOn(busy)
		r.check(r.bufferSource.screened.Load() == solves, "the planner is still being asked")
	})
}

func TestHeadroomDoesNotLeaveForRoomThatComesAndGoes(t *testing.T) {
	bufferStory(t, func(r *rig) {
		busy, idle, pods := r.besideAFullNode(karpv1.ConsolidationPolicyWhenEmpty)
		jobs := pods[:2]
		for range 4 {
			r.remove(jobs...)
			r.pass(quietTime - time.Minute)
			r.wantBothSparePodsOn(idle)
			jobs = r.pending("job", 2, func(pod *corev1.Pod) { pod.Spec.NodeName = busy.Name })
			r.pass(moment)
		}

		r.remove(jobs...)
		r.start()
		r.pass(quietTime - time.Minute)
		r.wantBothSparePodsOn(idle)
	})
}

func TestHeadroomIsLeftToConsolidationWhereThatRuns(t *testing.T) {
	bufferStory(t, func(r *rig) {
		_, idle, pods := r.besideAFullNode(karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized)
		r.remove(pods[:2]...)
		r.pass(2 * quietTime)
		r.wantBothSparePodsOn(idle)
	})
}
