package aws

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/catalog"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/digest"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

// outcomeOf sorts Launch's answers as its caller does.
func outcomeOf(a answer) string {
	if _, ok := errors.AsType[*cloud.CapacityError](a.err); ok {
		return "no capacity"
	}
	if _, ok := errors.AsType[*cloud.ClassNotReadyError](a.err); ok {
		return "class not ready"
	}
	if a.err != nil {
		return "call again"
	}
	return "launched"
}

func (w *world) expectOutcomes(answers []answer, want map[string]int) {
	w.Helper()
	got, ids := map[string]int{}, sets.New[string]()
	for _, a := range answers {
		if got[outcomeOf(a)]++; a.err == nil {
			w.check(!ids.Has(a.ProviderID), "two claims got %s", a.ProviderID)
			ids.Insert(a.ProviderID)
		}
	}
	w.check(digest.JSON(got) == digest.JSON(want), "launches ended as %v, want %v; the last: %v", got, want, answers[len(answers)-1].err)
}

func (w *world) expectInstances(want int) {
	w.Helper()
	w.check(len(w.sim.LiveInstances()) == want, "%d instances run, want %d", len(w.sim.LiveInstances()), want)
}

func requests(pairs ...string) karpv1.ResourceRequirements {
	list := corev1.ResourceList{}
	for pair := range slices.Chunk(pairs, 2) {
		list[corev1.ResourceName(pair[0])] = resource.MustParse(pair[1])
	}
	return karpv1.ResourceRequirements{Requests: list}
}

func TestIdenticalClaimsShareAFleet(t *testing.T) {
	withClass(t, func(w *world) {
		claims := slices.Concat(w.batch(30, ofType("m5.large", "m6i.large", "m6g.large"), spot), w.batch(20, ofType("c5.large"), onDemand))
		w.expectOutcomes(w.launchAll(claims...), map[string]int{"launched": 50})
		strategies := map[string]int{}
		for _, fleet := range w.sim.Fleets() {
			strategies[fleet.Strategy] = fleet.Target
		}
		w.check(len(w.sim.Fleets()) == 2 && strategies["price-capacity-optimized"] == 30 && strategies["lowest-price"] == 20, "fleets: %+v", w.sim.Fleets())

		before := w.sim.Calls()["ec2:CreateLaunchTemplate"]
		w.node(ofType("c5.large"), onDemand)
		w.start()
		w.node(ofType("m6g.large"), spot)
		w.check(w.sim.Calls()["ec2:CreateLaunchTemplate"] <= before+1, "templates are not reused: %v", w.sim.Calls())
	})
}

func TestClaimsThatDifferGetTheirOwnUserData(t *testing.T) {
	withClass(t, func(w *world) {
		plain, tainted := w.newClaim(ofType("m5.large"), onDemand), w.newClaim(ofType("m5.large"), onDemand)
		tainted.Spec.StartupTaints = []corev1.Taint{{Key: "example.com/cni", Effect: corev1.TaintEffectNoExecute, TimeAdded: new(metav1.Now())}}
		answers := w.launchAll(w.create(plain), w.create(tainted))
		first, second := w.instanceOf(w.record(plain, answers[0])).UserData, w.instanceOf(w.record(tainted, answers[1])).UserData
		w.check(!strings.Contains(first, "example.com/cni") && strings.Contains(second, "example.com/cni") && !strings.Contains(second, "timeAdded"), "user data:\n%s\n%s", first, second)
	})
}

func TestAHandWrittenClaimGetsTheCheapestThatHoldsIt(t *testing.T) {
	withClass(t, func(w *world) {
		claim := w.newClaim(requires("beta.kubernetes.io/arch", "amd64"), requires("team", "a"), karpv1.Requirement{
			Key: awsv1.LabelInstanceGeneration, Operator: corev1.NodeSelectorOpGt, Values: []string{"5"}})
		claim.Labels, claim.Spec.Resources = nil, requests("cpu", "3")
		instance := w.instanceOf(w.launch(w.create(claim)))
		w.check(instance.CapacityType == offering.Spot && instance.Machine.VCPUs == 4 && instance.Machine.Architecture == "amd64", "launched %s %s", instance.CapacityType, instance.Type)
		offered := sets.New(convert(w.sim.Fleets()[0].Overrides, func(o awssim.Override) string { return o.InstanceType })...)
		w.check(len(offered) > 15 && !offered.HasAny("m6i.large", "m5.xlarge", "g6.xlarge", "m6i.24xlarge"), "offered %v", sets.List(offered))
		w.node(onDemand)
		offered = sets.New(convert(w.sim.Fleets()[1].Overrides, func(o awssim.Override) string { return o.InstanceType })...)
		w.check(len(offered) == maxFleetTypes, "offered %v", sets.List(offered))

		w.must(w.sim.SellOut(awssim.Pool{CapacityType: offering.Spot}))
		began := time.Now()
		instance = w.instanceOf(w.node(ofType("m5.large")))
		w.check(instance.CapacityType == offering.OnDemand && time.Since(began) < time.Second, "launched %s after %s", instance.CapacityType, time.Since(began))

		huge := w.newClaim()
		huge.Spec.Resources = requests("cpu", "9000")
		w.expectOutcomes(w.launchAll(w.create(huge)), map[string]int{"no capacity": 1})
	}, allTypes)
}

func TestPartialSuccess(t *testing.T) {
	withClass(t, func(w *world) {
		w.must(w.sim.SetCapacity(awssim.Pool{InstanceType: "c5.large"}, 3))
		w.must(w.sim.SetCapacity(awssim.Pool{InstanceType: "m5.large"}, 4))
		claims, began := w.batch(10, ofType("c5.large", "m5.large"), onDemand), time.Now()
		answers := w.launchAll(claims...)
		w.expectOutcomes(answers, map[string]int{"launched": 7, "no capacity": 3})
		w.expectInstances(7)
		w.check(time.Since(began) < time.Second && len(w.sim.Fleets()) == 1, "%d fleets in %s", len(w.sim.Fleets()), time.Since(began))
		for i, a := range answers {
			if a.err == nil {
				claim := w.record(claims[i], a)
				w.check(claim.Labels[corev1.LabelInstanceTypeStable] == w.instanceOf(claim).Type, "claim %s has the labels of another type", claim.Name)
			} else {
				w.check(strings.Contains(a.err.Error(), "InsufficientInstanceCapacity"), "%v", a.err)
			}
		}
	})
}

func TestASoldOutOfferingIsProbedByOneLaunch(t *testing.T) {
	withClass(t, func(w *world) {
		var changes atomic.Int32
		gpus := awssim.Pool{InstanceType: "g5.xlarge"}
		fifty := func() []answer { return w.launchAll(w.batch(50, ofType("g5.xlarge"), inZone(zoneA), onDemand)...) }
		state := func() offering.Offering { return w.offering("g5.xlarge", zoneA, offering.OnDemand) }
		w.must(w.sim.SellOut(gpus))
		w.expectOutcomes(fifty(), map[string]int{"no capacity": 50})
		w.expectOutcomes(fifty(), map[string]int{"no capacity": 50})
		w.check(len(w.sim.Fleets()) == 1, "a blocked offering was tried: %d fleets", len(w.sim.Fleets()))

		w.OnChange(func(string) { changes.Add(1) })
		w.pass(catalog.BlockTime + time.Second)
		w.check(changes.Load() > 0 && state().Unavailable == "" && state().Stock.Left == 1, "after the block: %+v, %d changes", state(), changes.Load())
		w.expectOutcomes(fifty(), map[string]int{"no capacity": 50})
		w.check(len(w.sim.Fleets()) == 2 && w.sim.Fleets()[1].Target == 1 && state().Unavailable != "", "fleets: %+v", w.sim.Fleets())

		w.sim.Restock(gpus)
		w.pass(catalog.BlockTime + time.Second)
		w.node(ofType("g5.xlarge"), inZone(zoneA), onDemand)
		w.check(state().Stock == nil, "probing goes on after a success")
		w.expectOutcomes(fifty(), map[string]int{"launched": 50})
	})
}

func TestASpentQuotaLeavesSmallerTypes(t *testing.T) {
	withClass(t, func(w *world) {
		w.sim.SetVCPUQuota(offering.OnDemand, 10)
		w.expectOutcomes(w.launchAll(w.batch(3, ofType("m5.xlarge"), onDemand)...), map[string]int{"launched": 2, "no capacity": 1})
		w.node(ofType("c5.large"), onDemand)
		w.node(ofType("m5.xlarge"), spot)
	})
}

func TestSubnetsAreChosenByFreeAddresses(t *testing.T) {
	inWorld(t, func(w *world) {
		first := w.subnetIn(zoneA)
		w.must(w.sim.SetFreeAddresses(first, 50))
		second, err := w.sim.AddSubnet(awssim.Subnet{Zone: zoneA, FreeAddresses: 40, Tags: map[string]string{awssim.DiscoveryTag: "sandbox"}})
		w.must(err)
		w.ready(nil)
		left := func() int { return w.offering("m5.large", zoneA, offering.OnDemand).Addresses.Left }
		launch := func() *karpv1.NodeClaim {
			claim := w.newClaim(ofType("m5.large"), inZone(zoneA), onDemand)
			claim.Spec.Resources = requests("pods", "24")
			return w.launch(w.create(claim))
		}
		w.check(left() == 50, "%d addresses, want 50", left())
		one, two := launch(), launch()
		w.check(w.instanceOf(one).SubnetID == first && w.instanceOf(two).SubnetID == second && left() == 25, "launches in flight are not counted: %d left", left())

		// EC2's figure has the node's address but not yet its pods'.
		w.pass(2 * time.Minute)
		w.check(left() <= 25, "%d addresses before the pods have started", left())
		w.edit(one, func(claim *karpv1.NodeClaim) { condition.SetTrue(claim, karpv1.ConditionInitialized, time.Now()) })
		w.must(w.sim.SetFreeAddresses(first, 30))
		w.pass(2 * time.Minute)
		w.check(left() == 30, "%d addresses, want EC2's 30", left())

		// Someone else fills the subnet between two lookups.
		w.must(w.sim.SetFreeAddresses(first, 0))
		w.check(w.instanceOf(launch()).SubnetID == second, "the zone's second subnet was not used")
	})
}

func TestLaunchingWhileEC2Lags(t *testing.T) {
	inWorld(t, func(w *world) {
		w.sim.SetLag(8 * time.Second)
		w.apply(nil)
		w.check(w.Class("default").Pending, "a lagging profile or template made the class %+v", w.Class("default"))
		w.pass(20 * time.Second)
		w.expectReady()

		claim := w.claim(ofType("m5.large"), onDemand)
		w.expectOutcomes(w.launchAll(claim), map[string]int{"call again": 1})
		w.pass(8 * time.Second)
		claim = w.launch(claim)
		for range 2 {
			found, err := w.Find(w.process, claim)
			w.check(err == nil && found.State == cloud.InstancePending, "an instance too new to see is %+v, %v", found, err)
			err = w.Terminate(w.process, claim.Status.ProviderID)
			w.check(err != nil && !errors.Is(err, cloud.ErrInstanceNotFound), "terminating it: %v", err)
			w.start()
		}
		w.pass(8 * time.Second)
		w.must(w.Terminate(w.process, claim.Status.ProviderID))
	})
}

func TestADeletedTemplateIsMadeAgain(t *testing.T) {
	withClass(t, func(w *world) {
		w.sim.RemoveLaunchTemplate(w.instanceOf(w.node(ofType("m5.large"), onDemand)).Template.Name)
		w.node(ofType("m5.large"), onDemand)
		w.pass(templateIdleTime + 6*time.Minute)
		w.check(len(w.sim.LaunchTemplates()) == 0, "idle templates stay: %d", len(w.sim.LaunchTemplates()))
		w.node(ofType("m5.large"), onDemand)
	})
}
