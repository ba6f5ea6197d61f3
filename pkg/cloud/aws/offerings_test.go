package aws

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/builtin"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/catalog"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/digest"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

func TestPricesAreRefreshedAndOutlastFailures(t *testing.T) {
	inWorld(t, func(w *world) {
		set := func(onDemand, spot float64) {
			w.must(w.sim.SetPrice(awssim.Pool{InstanceType: "m5.large", CapacityType: offering.OnDemand}, onDemand))
			w.must(w.sim.SetPrice(awssim.Pool{InstanceType: "m5.large", CapacityType: offering.Spot}, spot))
		}
		expect := func(onDemand, spot float64) {
			w.Helper()
			gotOnDemand, gotSpot := w.offering("m5.large", zoneA, offering.OnDemand).Price, w.offering("m5.large", zoneA, offering.Spot).Price
			w.check(gotOnDemand == onDemand && gotSpot == spot, "prices are %v and %v, want %v and %v", gotOnDemand, gotSpot, onDemand, spot)
		}
		fail := func() {
			w.sim.Inject(awssim.Fault{Action: "pricing:GetProducts", Code: "InternalError"})
			w.sim.Inject(awssim.Fault{Action: "ec2:DescribeSpotPriceHistory", Code: "InternalError"})
		}
		set(0.5, 0.2)
		fail()
		w.apply(nil)
		w.pass(10 * time.Second)
		expect(0.096, 0.048)
		w.sim.ClearFaults()
		w.pass(time.Minute)
		expect(0.5, 0.2)

		set(0.6, 0.3)
		w.pass(time.Hour)
		expect(0.5, 0.3)
		fail()
		w.pass(time.Hour + time.Minute)
		expect(0.5, 0.3)
	})
}

func TestAPricingAPIThatHangsDelaysLaunchesBriefly(t *testing.T) {
	inWorld(t, func(w *world) {
		w.sim.Inject(awssim.Fault{Action: "pricing:GetProducts", Delay: time.Hour})
		w.apply(nil)
		w.check(w.Class("default").Pending, "status: %+v", w.Class("default"))
		w.pass(priceWait + time.Second)
		w.expectReady()
	})
}

func TestEveryPartition(t *testing.T) {
	for region, hasPrices := range map[string]bool{"eu-west-1": true, "cn-north-1": true, "us-gov-west-1": false} {
		t.Run(region, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.ready(nil)
				claim := w.node(ofType("m5.large"), onDemand)
				w.check(claim.Labels[corev1.LabelTopologyRegion] == region && (w.sim.Calls()["pricing:GetProducts"] > 0) == hasPrices, "labels %v, calls %v", claim.Labels, w.sim.Calls())
				price := w.offering("m5.large", region+"a", offering.OnDemand).Price
				w.check(price == 0.096, "price %v", price)
			}, func(c *awssim.Config) {
				var err error
				if c.Catalog, err = offering.ReadCatalog(strings.NewReader(strings.ReplaceAll(digest.JSON(someTypes()), builtin.Region, region))); err != nil {
					t.Fatal(err)
				}
			})
		})
	}
}

func TestStorageIsLearntFromNodes(t *testing.T) {
	withClass(t, func(w *world) {
		const afterFileSystem = 18_181_869_946
		planned := func() int64 {
			return new(w.typeNamed("c6g.medium").Allocatable[corev1.ResourceEphemeralStorage]).Value()
		}
		w.check(planned() > afterFileSystem, "the estimate is %d", planned())
		w.Observe(w.node(ofType("c6g.medium"), onDemand), &corev1.Node{Status: corev1.NodeStatus{
			Capacity:    corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1900Mi")},
			Allocatable: corev1.ResourceList{corev1.ResourceEphemeralStorage: *resource.NewQuantity(afterFileSystem, resource.DecimalSI)},
		}})
		w.check(planned() == afterFileSystem, "plans go by %d", planned())
	})
}

func TestMemoryIsLearntFromNodes(t *testing.T) {
	withClass(t, func(w *world) {
		expect := func(want string) {
			w.Helper()
			got := w.typeNamed("c6g.medium").Allocatable[corev1.ResourceMemory]
			w.check(got.String() == want, "allocatable memory is %s, want %s", &got, want)
		}
		claim := w.node(ofType("c6g.medium"), onDemand)
		observe := func(capacity, allocatable string) {
			w.Observe(claim, &corev1.Node{Status: corev1.NodeStatus{
				Capacity:    corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(capacity)},
				Allocatable: corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(allocatable)},
			}})
		}
		expect("1392Mi")
		observe("0", "0")
		expect("1392Mi")
		observe("1900Mi", "1457Mi")
		expect("1457Mi")
		observe("1783Mi", "1340Mi")
		observe("1900Mi", "1457Mi")
		expect("1340Mi")

		needy := w.newClaim(ofType("c6g.medium", "c6g.large"), onDemand)
		needy.Spec.Resources = requests("cpu", "500m", "memory", "1380Mi")
		w.check(w.instanceOf(w.launch(w.create(needy))).Type == "c6g.large", "a second launch was wasted")

		// User data has reserved memory behind the class's back.
		observe("1783Mi", "1000Mi")
		expect("1000Mi")
		w.sim.ReleaseImages()
		w.pass(time.Minute)
		expect("1392Mi")
	})
}

func (w *world) reserve(r awssim.Reservation) string {
	r.InstanceType, r.Zone, r.Tags = "m5.large", zoneB, map[string]string{"for": "us"}
	id, err := w.sim.AddReservation(r)
	w.must(err)
	return id
}

func selectReservations(s *spec) {
	s.CapacityReservationSelectorTerms = []awsv1.CapacityReservationSelectorTerm{{Tags: map[string]string{"for": "us"}}}
}

func TestReservationsAreCountedAndUsedFirst(t *testing.T) {
	for kind, reservation := range map[string]awssim.Reservation{
		"open": {}, "targeted": {Targeted: true}, "interruptible": {Interruptible: true, Targeted: true}, "block": {CapacityBlock: true, Targeted: true},
	} {
		t.Run(kind, func(t *testing.T) {
			inWorld(t, func(w *world) {
				reservation.Available = 3
				id := w.reserve(reservation)
				w.ready(selectReservations)
				left := func() int { return w.offering("m5.large", zoneB, offering.Reserved).Stock.Left }
				w.check(w.instanceOf(w.node(ofType("m5.large"), inZone(zoneB), onDemand)).ReservationID == "" && left() == 3, "an on-demand launch used the reservation")

				claims := w.batch(5, ofType("m5.large"))
				var reserved []*karpv1.NodeClaim
				for i, a := range w.launchAll(claims...) {
					claim := w.record(claims[i], a)
					w.check(claim.Labels[awsv1.LabelCapacityReservationID] == w.instanceOf(claim).ReservationID, "labels: %v", claim.Labels)
					if claim.Labels[karpv1.LabelCapacityType] == karpv1.CapacityTypeReserved {
						reserved = append(reserved, claim)
					}
				}
				w.check(len(reserved) == 3 && left() == 0 && w.class().Status.CapacityReservations[0].ID == id, "%d reserved, %d left", len(reserved), left())
				w.check(!slices.ContainsFunc(w.sim.Fleets(), func(f awssim.Fleet) bool { return len(f.Errors) > 0 }), "fleets: %+v", w.sim.Fleets())

				w.must(w.sim.Terminate(w.instanceOf(reserved[0]).ID))
				w.pass(10 * time.Second)
				w.remove(reserved[0])
				w.pass(6 * time.Second)
				w.check(left() == 1, "%d reserved instances are free after a termination", left())
			})
		})
	}
}

func TestAReservationsIDIsEnoughToLaunchInIt(t *testing.T) {
	inWorld(t, func(w *world) {
		plain, interruptible := w.reserve(awssim.Reservation{Available: 2}), w.reserve(awssim.Reservation{Available: 2, Interruptible: true, Targeted: true})
		w.ready(selectReservations)
		for id, want := range map[string]string{plain: "false", interruptible: "true"} {
			claim := w.node(ofType("m5.large"), requires(awsv1.LabelCapacityReservationID, id))
			w.check(w.instanceOf(claim).ReservationID == id, "the instance is in %q, not in %s", w.instanceOf(claim).ReservationID, id)
			w.check(claim.Labels[awsv1.LabelCapacityReservationInterruptible] == want && claim.Labels[awsv1.LabelCapacityReservationType] == "default" &&
				claim.Labels[awsv1.LabelInstanceTenancy] == "default", "labels: %v", claim.Labels)
		}
	})
}

func TestAReservationThatOthersHaveFilled(t *testing.T) {
	inWorld(t, func(w *world) {
		w.reserve(awssim.Reservation{Available: 3})
		w.ready(selectReservations)
		w.sim.Inject(awssim.Fault{Action: "ec2:CreateFleet", Times: 1, Code: "ReservationCapacityExceeded", InFleetErrors: true})
		w.check(w.instanceOf(w.node(ofType("m5.large"))).CapacityType == offering.Spot, "no fallback")
		w.check(w.offering("m5.large", zoneB, offering.Reserved).Stock.Left == 0 && w.offering("m5.large", zoneB, offering.OnDemand).Unavailable == "", "the wrong offering is blocked")
	})
}

func TestReservationsNeedTheirGate(t *testing.T) {
	inWorld(t, func(w *world) {
		w.options.ReservedCapacity = false
		w.reserve(awssim.Reservation{Available: 3})
		w.ready(selectReservations)
		w.expectCondition(awsv1.ConditionCapacityReservationsReady, metav1.ConditionTrue, "has no effect")
		w.check(len(w.typeNamed("m5.large").Offerings) == 6, "offerings: %+v", w.typeNamed("m5.large").Offerings)
	})
}

func TestACapacityBlockIsEmptiedBeforeItEnds(t *testing.T) {
	inWorld(t, func(w *world) {
		w.reserve(awssim.Reservation{Available: 3, CapacityBlock: true, Targeted: true, End: time.Now().Add(time.Hour)})
		w.ready(selectReservations)
		claim := w.node(ofType("m5.large"))
		w.check(claim.Labels[awsv1.LabelCapacityReservationType] == "capacity-block", "labels: %v", claim.Labels)
		w.pass(19 * time.Minute)
		w.expectChecks(nil)
		w.pass(2 * time.Minute)
		w.expectChecks(map[string]cloud.InterruptionKind{w.instanceOf(claim).ID: cloud.ReservationInterrupted})
		w.check(w.offering("m5.large", zoneB, offering.Reserved).Unavailable != "" && w.class().Status.CapacityReservations[0].State == "expiring", "the block is still on offer")
	})
}

func TestZonalShift(t *testing.T) {
	inWorld(t, func(w *world) {
		w.options.ZonalShift = true
		w.ready(nil)
		w.must(w.sim.ShiftAwayFrom(zoneA, 5*time.Minute))
		w.pass(31 * time.Second)
		w.expectEvent("ZonalShiftActive")
		w.check(w.instanceOf(w.node(ofType("m5.large"), inZone(zoneA, zoneC), onDemand)).Zone == zoneC, "launched in the shifted zone")
		w.pass(5 * time.Minute)
		w.expectEvent("ZonalShiftCleared")
		w.check(w.unavailable() == "", "unavailable: %s", w.unavailable())
	})
}

func TestTheCatalogueIsTheAccounts(t *testing.T) {
	inWorld(t, func(w *world) {
		client, err := w.connect(w.Context())
		w.must(err)
		exported, notes, err := catalog.Export(w.Context(), client, false)
		w.check(err == nil && len(notes) == 0, "notes %q, %v", notes, err)
		got, err := offering.ReadCatalog(bytes.NewBufferString(digest.JSON(exported)))
		w.must(err)
		want := builtin.Catalog()
		w.check(slices.Equal(got.Zones, want.Zones) && len(got.InstanceTypes) == len(want.InstanceTypes), "%d types in %v", len(got.InstanceTypes), got.Zones)
		for i, t := range got.InstanceTypes {
			for j := range t.Offerings {
				w.check(t.Offerings[j].Labels[awsv1.LabelZoneID] == w.sim.ZoneID(t.Offerings[j].Zone), "offering: %+v", t.Offerings[j])
				t.Offerings[j].Labels = nil
			}
			w.check(digest.JSON(t) == digest.JSON(want.InstanceTypes[i]), "got  %s\nwant %s", digest.JSON(t), digest.JSON(want.InstanceTypes[i]))
		}

		w.sim.Deny("pricing:GetProducts")
		_, _, err = catalog.Export(w.Context(), client, false)
		w.check(err != nil && strings.Contains(err.Error(), "pricing:GetProducts"), "%v", err)
		_, notes, err = catalog.Export(w.Context(), client, true)
		w.check(err == nil && len(notes) == 1 && strings.Contains(notes[0], "estimates"), "notes %q, %v", notes, err)
	}, allTypes)
}
