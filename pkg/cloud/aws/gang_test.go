package aws

import (
	"strings"
	"testing"
	"time"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

// gangClaims creates so many claims of a gang's fleet, which may have more.
func (w *world) gangClaims(fleet string, count, size int, requirements ...karpv1.Requirement) (claims []*karpv1.NodeClaim) {
	for range count {
		claim := w.newClaim(requirements...)
		claim.Annotations = map[string]string{cluster.AnnotationGang: cluster.GangClaim{
			Gang: cluster.GangID{Kind: cluster.GangOfRequest, Namespace: "ml", Name: "train"}, Fleet: fleet, FleetSize: size}.Encode()}
		claims = append(claims, w.create(claim))
	}
	return claims
}

func TestAGangsFleetLaunchesWholeOrNotAtAll(t *testing.T) {
	for _, capacityType := range []offering.CapacityType{offering.OnDemand, offering.Spot} {
		withClass(t, func(w *world) {
			const a, b = "us-east-1a", "us-east-1b"
			paid := requires(karpv1.LabelCapacityType, string(capacityType))
			for _, zone := range []string{a, b} {
				w.must(w.sim.SetCapacity(awssim.Pool{InstanceType: "m5.large", Zone: zone, CapacityType: capacityType}, 3))
			}
			w.expectOutcomes(w.launchAll(w.gangClaims("one", 4, 4, ofType("m5.large"), inZone(a), paid)...), map[string]int{"no capacity": 4})
			w.expectInstances(0)
			w.check(len(w.sim.Fleets()) == 1 && w.sim.Fleets()[0].Minimum == 4, "fleets: %+v", w.sim.Fleets())

			// The refusal of four says nothing of one.
			w.expectOutcomes(w.launchAll(w.claim(ofType("m5.large"), inZone(a), paid)), map[string]int{"launched": 1})
			w.expectOutcomes(w.launchAll(w.gangClaims("two", 6, 6, ofType("m5.large"), inZone(a, b), paid)...), map[string]int{"no capacity": 6})
			w.expectOutcomes(w.launchAll(w.gangClaims("three", 5, 5, ofType("m5.large"), inZone(a, b), paid)...), map[string]int{"launched": 5})
			w.expectInstances(6)
		})
	}
}

func TestAGangsClaimsWaitForEachOther(t *testing.T) {
	withClass(t, func(w *world) {
		place := []karpv1.Requirement{ofType("m5.large"), inZone("us-east-1a"), onDemand}
		early, answers := w.gangClaims("one", 2, 3, place...), make(chan []answer)
		go func() { answers <- w.launchAll(early...) }()
		w.pass(10 * time.Second)
		w.expectInstances(0)
		late := w.launchAll(w.gangClaims("one", 1, 3, place...)...)
		w.expectOutcomes(append(<-answers, late...), map[string]int{"launched": 3})
		w.check(len(w.sim.Fleets()) == 1, "fleets: %+v", w.sim.Fleets())

		w.expectOutcomes(w.launchAll(w.gangClaims("never whole", 2, 3, place...)...), map[string]int{"no capacity": 2})
		w.expectInstances(3)
	})
}

func TestANewLeaderRepeatsAGangsCallWithItsMinimum(t *testing.T) {
	withClass(t, func(w *world) {
		claims := w.gangClaims("one", 3, 3, ofType("m5.large"), inZone("us-east-1a"), onDemand)
		first := w.launchAll(claims...)
		record := w.stored(claims[0]).Annotations["karpenter-scheduler/launch"]
		w.check(strings.HasPrefix(record, `{"version":2,`) && strings.Contains(record, `"fleet":{"count":3,"minCount":3,`), "the record is %s", record)
		w.start()
		w.pass(time.Second)
		for i, again := range w.launchAll(claims...) {
			w.must(again.err)
			w.check(again.ProviderID == first[i].ProviderID, "claim %d had %s, and now has %s", i, first[i].ProviderID, again.ProviderID)
		}
		w.expectInstances(3)
	})
}

func TestAGangsFleetHasAdaptersIfAnyOfItsClaimsNeedsThem(t *testing.T) {
	withClass(t, func(w *world) {
		claims, answers := w.gangClaims("one", 2, 2, ofType("p4d.24xlarge"), inZone(zoneA), onDemand), make(chan []answer)
		w.edit(claims[1], func(claim *karpv1.NodeClaim) { claim.Spec.Resources = requests(string(awsv1.ResourceEFA), "1") })
		go func() { answers <- w.launchAll(claims[0]) }()
		w.pass(5 * time.Second)
		trainer := w.record(claims[1], w.launchAll(claims[1])[0])
		<-answers
		w.check(w.instanceOf(trainer).Interfaces == 4, "the instance has %d interfaces", w.instanceOf(trainer).Interfaces)
	})
}
