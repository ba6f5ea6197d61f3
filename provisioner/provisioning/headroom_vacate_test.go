package provisioning

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// besideAFullNode places two spare pods on a node of their own.
func (f *fixture) besideAFullNode(policy karpv1.ConsolidationPolicy) (busy, idle *karpv1.NodeClaim, pods []*corev1.Pod) {
	f.editPool(func(pool *karpv1.NodePool) { pool.Spec.Disruption.ConsolidationPolicy = policy })
	busy, pods = f.running("api", 4)
	f.setBuffers(f.buffer("web", "1", 2))
	return busy, f.bootAll(2)[1], pods
}

func (f *fixture) wantBothSparePodsOn(claim *karpv1.NodeClaim) {
	f.Helper()
	f.wantClaims(2)
	f.check(fmt.Sprint(f.buffered()) == "["+claim.Name+"]" && f.headroomOn(claim)["default/web"] == 2, "the headroom is on %v, want both pods on %s", f.buffered(), claim.Name)
}

func TestHeadroomLeavesAnIdleNodeAllOrNone(t *testing.T) {
	runWithBuffers(t, func(f *fixture) {
		busy, idle, pods := f.besideAFullNode(karpv1.ConsolidationPolicyWhenEmpty)
		f.remove(pods[0])
		f.pass(2 * quietTime)
		f.wantBothSparePodsOn(idle)

		f.remove(pods[1])
		f.pass(quietTime + 2*vacatePeriod)
		f.wantBothSparePodsOn(busy)
		solves := f.bufferSource.screened.Load()
		f.pass(2 * quietTime)
		f.wantBothSparePodsOn(busy)
		f.check(f.bufferSource.screened.Load() == solves, "the planner is still being asked")
	})
}

func TestHeadroomDoesNotLeaveForRoomThatComesAndGoes(t *testing.T) {
	runWithBuffers(t, func(f *fixture) {
		busy, idle, pods := f.besideAFullNode(karpv1.ConsolidationPolicyWhenEmpty)
		jobs := pods[:2]
		for range 4 {
			f.remove(jobs...)
			f.pass(quietTime - time.Minute)
			f.wantBothSparePodsOn(idle)
			jobs = f.pending("job", 2, func(pod *corev1.Pod) { pod.Spec.NodeName = busy.Name })
			f.pass(moment)
		}

		f.remove(jobs...)
		f.start()
		f.pass(quietTime - time.Minute)
		f.wantBothSparePodsOn(idle)
	})
}

func TestHeadroomIsLeftToConsolidationWhereThatRuns(t *testing.T) {
	runWithBuffers(t, func(f *fixture) {
		_, idle, pods := f.besideAFullNode(karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized)
		f.remove(pods[:2]...)
		f.pass(2 * quietTime)
		f.wantBothSparePodsOn(idle)
	})
}
