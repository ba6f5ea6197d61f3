package provisioning

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

func (f *fixture) offerZones(count int) {
	offerings := make([]offering.Offering, count)
	for i := range offerings {
		offerings[i] = offering.Offering{Zone: fmt.Sprint("zone-", i+1), CapacityType: offering.OnDemand, Price: 0.192}
	}
	f.offerings.Store(&offerings)
}

func allowsFirstZone(claim *karpv1.NodeClaim) bool {
	return !slices.ContainsFunc(claim.Spec.Requirements, func(r karpv1.Requirement) bool {
		return r.Key == corev1.LabelTopologyZone && !slices.Contains(r.Values, "zone-1")
	})
}

func TestTheDefaultSpreadLeavesOutAFailingZone(t *testing.T) {
	for _, zones := range []int{2, 3} {
		runFixture(t, func(f *fixture) {
			f.offerZones(zones)
			failed := &karpv1.NodeClaim{}
			failed.Labels = map[string]string{karpv1.LabelNodePool: "default", corev1.LabelTopologyZone: "zone-1"}
			f.check(f.env.Zones.Failed(failed), "the fault is not the zone's")
			f.pass(10 * time.Minute)
			for _, app := range []string{"web", "web", "api"} {
				f.pending(app, 8)
				f.pass(moment)
			}
			f.check(!slices.ContainsFunc(f.wantClaims(6), allowsFirstZone), "with %d zones, replicas are spread into the failing one", zones)
		})
	}
}

func TestNodesAvoidAZoneInWhichOneHasStalled(t *testing.T) {
	runFixture(t, func(f *fixture) {
		f.offerZones(3)
		f.pending("web", 1)
		f.pass(moment)
		f.register(f.wantClaims(1)[0].Name, "4")
		f.pass(state.StallTimeout + moment)
		f.check(!allowsFirstZone(f.wantClaims(2)[1]), "the second node may be launched where the first has stalled")

		f.pending("zonal", 1, func(pod *corev1.Pod) {
			pod.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: "zone-1"}
			pod.Spec.Containers[0].Resources.Requests = cpus("4")
		})
		f.pass(moment)
		f.check(allowsFirstZone(f.wantClaims(3)[2]), "a pod that needs the zone waits because of one node there")

		f.pending("api", 24)
		f.pass(moment)
		later := f.claims()[3:]
		f.check(len(later) > 0 && !slices.ContainsFunc(later, allowsFirstZone), "replicas that can run elsewhere are spread into the zone")
	})
}
