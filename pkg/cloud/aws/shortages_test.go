package aws

import (
	"context"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/catalog"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

var (
	spotOrOnDemand = requires(karpv1.LabelCapacityType, karpv1.CapacityTypeSpot, karpv1.CapacityTypeOnDemand)
	largeTypes     = ofType("c5.large", "m5.large", "m6i.large")
	allSpot        = awssim.Pool{CapacityType: offering.Spot}
)

// noObjections are filters that let any pod on any node.
type noObjections struct{}

func (noObjections) View(pod *corev1.Pod) planner.View {
	return planner.View{Pod: pod, Requests: cluster.Requests(pod)}
}

func (noObjections) Screen(_ context.Context, _ *corev1.Pod, nodes []*corev1.Node) ([]string, error) {
	return make([]string, len(nodes)), nil
}

func (noObjections) Verify(context.Context, []cluster.Node, []planner.Assignment) ([]planner.Refusal, error) {
	return nil, nil
}

// planClaims creates the claims that the planner wants for so many pods, each of which fills a node of two vCPUs.
func (w *world) planClaims(pods int, ofPool ...karpv1.Requirement) []*karpv1.NodeClaim {
	w.Helper()
	container := corev1.Container{Resources: corev1.ResourceRequirements{Requests: requests("cpu", "1500m").Requests}}
	group := nodeless.Group{Key: "job", Pod: &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{container}}}}
	for i := range pods {
		group.Names = append(group.Names, "job-"+strconv.Itoa(i))
	}
	pool := &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "general"}}
	pool.Spec.Template.Spec.Requirements = ofPool
	types, err := w.InstanceTypes("default")
	w.must(err)
	plan, err := planner.Solve(w.Context(), planner.Input{
		Groups: []nodeless.Group{group}, Pools: []planner.Pool{{NodePool: pool, InstanceTypes: types}}, Filters: noObjections{}})
	w.must(err)
	return convert(plan.Nodes, func(n planner.Node) *karpv1.NodeClaim { return w.claim(n.Requirements...) })
}

// provision plans and launches, up to so many times, until each pod has a node. It counts the nodes of each capacity type.
func (w *world) provision(pods, plans int, ofPool ...karpv1.Requirement) map[string]int {
	w.Helper()
	bought := map[string]int{}
	for ; pods > 0 && plans > 0; plans-- {
		for _, a := range w.launchAll(w.planClaims(pods, ofPool...)...) {
			if a.err == nil {
				bought[a.Labels[karpv1.LabelCapacityType]]++
				pods--
			}
		}
	}
	return bought
}

// sellOut has EC2 refuse a claim, and lets the block that follows run out.
func (w *world) sellOut(pool awssim.Pool, ofClaim ...karpv1.Requirement) {
	w.Helper()
	w.must(w.sim.SellOut(pool))
	w.expectOutcomes(w.launchAll(w.claim(ofClaim...)), map[string]int{"no capacity": 1})
	w.pass(catalog.BlockTime + time.Second)
}

func TestOneClaimProbesAllOfItsOfferings(t *testing.T) {
	withClass(t, func(w *world) {
		w.sellOut(allSpot, largeTypes, spot)
		before := len(w.sim.Fleets())
		bought := w.provision(1, 2, largeTypes, spotOrOnDemand)
		w.check(bought[karpv1.CapacityTypeOnDemand] == 1 && len(w.sim.Fleets()) == before+2, "bought %v with %d fleets", bought, len(w.sim.Fleets())-before)
	})
}

func TestABurstGetsSpotOnceTheShortageIsOver(t *testing.T) {
	withClass(t, func(w *world) {
		w.sellOut(allSpot, largeTypes, spot)
		w.sim.Restock(allSpot)
		bought := w.provision(8, 1, largeTypes, spotOrOnDemand)
		w.check(bought[karpv1.CapacityTypeSpot] == 8, "bought %v", bought)
	})
}

func TestAProbeUnderWayDoesNotSendPodsToOnDemand(t *testing.T) {
	withClass(t, func(w *world) {
		pool := []karpv1.Requirement{ofType("m5.large"), inZone(zoneA), spotOrOnDemand}
		w.sellOut(allSpot, largeTypes, spot)
		w.sim.Restock(allSpot)
		probe, answers := w.planClaims(1, pool...), make(chan []answer, 1)
		go func() { answers <- w.launchAll(probe...) }()
		w.wait()
		bought := w.provision(1, 1, pool...)
		w.expectOutcomes(<-answers, map[string]int{"launched": 1})
		w.check(bought[karpv1.CapacityTypeSpot] == 1, "bought %v", bought)
	})
}

func TestALastingShortageCostsABurstOneClaim(t *testing.T) {
	withClass(t, func(w *world) {
		pool := []karpv1.Requirement{ofType("m5.large"), inZone(zoneA), spot}
		w.sellOut(allSpot, pool...)
		w.expectOutcomes(w.launchAll(w.planClaims(20, pool...)...), map[string]int{"no capacity": 1})
		w.check(len(w.planClaims(20, pool...)) == 0, "claims are planned after the probe has failed")
	})
}

func TestOfferingsThatAwaitAProbeCountForMinValues(t *testing.T) {
	for _, capacityType := range []karpv1.Requirement{spot, onDemand} {
		withClass(t, func(w *world) {
			threeTypes := largeTypes
			threeTypes.MinValues = new(3)
			w.sellOut(awssim.Pool{}, largeTypes, capacityType)
			w.sim.Restock(awssim.Pool{})
			bought := w.provision(1, 1, threeTypes, capacityType)
			w.check(len(bought) == 1, "no %s node was bought", capacityType.Values[0])
		})
	}
}

func TestABurstGetsSpotOnceAWideBlockHasEnded(t *testing.T) {
	for _, code := range []string{"MaxSpotInstanceCountExceeded", "AuthFailure.ServiceLinkedRoleCreationNotPermitted"} {
		withClass(t, func(w *world) {
			w.sim.Inject(awssim.Fault{Action: "ec2:CreateFleet", Code: code, InFleetErrors: true})
			w.expectOutcomes(w.launchAll(w.claim(largeTypes, spot)), map[string]int{"no capacity": 1})
			w.sim.ClearFaults()
			w.pass(catalog.BlockTime + time.Second)
			bought := w.provision(20, 1, largeTypes, spotOrOnDemand)
			w.check(bought[karpv1.CapacityTypeSpot] == 20, "after %s, bought %v", code, bought)
		})
	}
}

func TestASecondFleetBuysNoSpotThatIsDearerThanOnDemand(t *testing.T) {
	for want, capacityTypes := range map[string]karpv1.Requirement{karpv1.CapacityTypeOnDemand: spotOrOnDemand, karpv1.CapacityTypeSpot: spot} {
		withClass(t, func(w *world) {
			w.check(w.offering("c5.2xlarge", zoneA, offering.Spot).Price > w.offering("m5.large", zoneA, offering.OnDemand).Price, "the larger type is not dear")
			w.must(w.sim.SellOut(awssim.Pool{InstanceType: "m5.large", CapacityType: offering.Spot}))
			pool := []karpv1.Requirement{ofType("m5.large", "c5.2xlarge"), capacityTypes}
			w.expectOutcomes(w.launchAll(w.planClaims(1, pool...)...), map[string]int{"no capacity": 1})
			bought := w.provision(1, 1, pool...)
			w.check(bought[want] == 1, "the next plan bought %v, want %s", bought, want)
		})
	}
}

func TestAClaimThatAllowsOnDemandTakesItBeforeDearerSpot(t *testing.T) {
	withClass(t, func(w *world) {
		w.must(w.sim.SellOut(awssim.Pool{InstanceType: "m5.large", CapacityType: offering.Spot}))
		instance := w.instanceOf(w.node(ofType("m5.large", "c5.2xlarge")))
		w.check(instance.CapacityType == offering.OnDemand && instance.Type == "m5.large", "launched %s %s", instance.CapacityType, instance.Type)
	})
}

func TestOnDemandThatAwaitsAProbeComesBeforeDearerSpot(t *testing.T) {
	withClass(t, func(w *world) {
		w.sellOut(awssim.Pool{InstanceType: "m5.large"}, ofType("m5.large"), onDemand)
		w.expectOutcomes(w.launchAll(w.claim(ofType("m5.large"), spot)), map[string]int{"no capacity": 1})
		w.sim.Restock(awssim.Pool{InstanceType: "m5.large"})
		bought := w.provision(1, 1, ofType("m5.large", "c5.2xlarge"), spotOrOnDemand)
		w.check(bought[karpv1.CapacityTypeOnDemand] == 1, "bought %v", bought)
	})
}
