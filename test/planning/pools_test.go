package planning

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

var (
	byPool  = lines(karpv1.LabelNodePool)
	general = allowing(awsv1.LabelInstanceCategory, "c", "m", "r")
	soldOut = offerings(func(_ string, o *offering.Offering) { o.Unavailable = "sold out" })
)

func atLeastTwo(key string, among ...string) poolOption {
	return requiring(karpv1.Requirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: among, MinValues: new(2)})
}

func TestWeightsAndLimits(t *testing.T) {
	cheap := pool("cheap", only("c6i.xlarge"))
	heavy := func(options ...poolOption) planner.Pool {
		return pool("heavy", append(options, only("r6i.xlarge"), weight(10))...)
	}
	small := func(options ...poolOption) []planner.Pool {
		return pools(pool("p", append(options, only("c6i.xlarge"))...))
	}
	three := pods(replicas("web", 3, "3"))
	checkPlans(t, map[string]planCase{
		"weight comes before price":      {world: world{pools: pools(cheap, heavy()), pods: three}, show: byPool, want: times(3, "heavy: 1 web")},
		"at equal weight, price decides": {world: world{pools: pools(cheap, pool("dear", only("r6i.xlarge"))), pods: three}, show: byPool, want: times(3, "cheap: 1 web")},
		"a heavy pool is filled first": {world: world{pools: pools(cheap, heavy(limits("cpu", "10"))), pods: three},
			show: byPool, want: append(times(2, "heavy: 1 web"), "cheap: 1 web")},
		"a sold-out pool is passed over": {world: world{pools: pools(cheap, heavy(soldOut)), pods: three}, show: byPool, want: times(3, "cheap: 1 web")},
		"a limit counts capacity": {world: world{pools: small(limits("cpu", "10")), pods: pods(replicas("web", 20, "3"))},
			want: append(times(2, "c6i.xlarge: 1 web"), "unplaced: 18 web"), because: lines("limits.cpu of 10", "c6i.xlarge, counts 4")},
		"and claims in flight": {world: world{pools: small(limits("cpu", "10"), used("cpu", "4")), pods: three}, want: lines("c6i.xlarge: 1 web", "unplaced: 2 web")},
		"a limit on nodes": {world: world{pools: small(limits("nodes", "2"), used("nodes", "2")), pods: three},
			want: lines("unplaced: 3 web"), because: lines("limits.nodes of 2")},
		"few nodes allowed means large ones": {world: world{pools: pools(pool("p", allowing(family, "c6i"), limits("nodes", "1"))), pods: three},
			want: lines("c6i.4xlarge: 3 web")},
		"higher priority first": {world: world{pools: small(limits("cpu", "8")), pods: pods(replicas("a", 2, "3"), replicas("urgent", 1, "3", priority(1000)), replicas("z", 2, "3", priority(-1)))},
			want: lines("c6i.xlarge: 1 urgent", "c6i.xlarge: 1 a", "unplaced: 1 a", "unplaced: 2 z")},
		"a limit leaves no spread lopsided": {world: world{pools: small(limits("nodes", "2")), pods: pods(replicas("web", 9, "1", spreading(zone)))},
			want: append(times(2, "c6i.xlarge: 1 web"), "unplaced: 7 web")},
		"a pool at its limit lures no pod into its zone": {world: world{pools: pools(heavy(allowing(zone, zoneA), limits("cpu", "0")), pool("cheap", only("c6i.xlarge"), allowing(zone, zoneB))),
			pods: pods(replicas("web", 3, "1", near(ofApp("web", zone))))}, show: byPool, want: lines("cheap: 3 web")},
		"a reason for each pool": {world: world{pools: pools(heavy(soldOut), pool("none", allowing(family, "x9")), pool("broken", func(p *planner.Pool) { p.Unusable = "its class is missing" })), pods: three},
			want: lines("unplaced: 3 web"), because: lines("NodePool heavy: nothing that holds the pod is available (r6i.xlarge", "sold out",
				"NodePool none: no instance type is left after its requirement karpenter.k8s.aws/instance-family In [x9]", "NodePool broken: its class is missing")},
	})
}

func TestOrderOfPurchase(t *testing.T) {
	reserving := editing(func(it *offering.InstanceType) {
		if it.Name == "m6i.xlarge" {
			it.Offerings = append(it.Offerings, offering.Offering{Zone: zoneB, CapacityType: offering.Reserved, Price: 1e-8, Stock: &offering.Stock{Name: "cr-1", Left: 2}})
		}
	})
	noSpot := offerings(func(_ string, o *offering.Offering) {
		if o.CapacityType == offering.Spot {
			o.Unavailable = "sold out"
		}
	})
	bargain := func(name string) poolOption {
		return offerings(func(typeName string, o *offering.Offering) {
			if typeName == name {
				o.Price = 0.001
			}
		})
	}
	metal := editing(func(it *offering.InstanceType) {
		if it.Name == "c6i.32xlarge" {
			it.Name = "c6i.metal-32xl"
		}
	})
	addresses := map[string]*offering.Stock{zoneA: {Name: "a", Left: 4}, zoneB: {Name: "b", Left: 200}, zoneC: {Name: "c", Left: 0}}
	subnets := offerings(func(_ string, o *offering.Offering) { o.Addresses = addresses[o.Zone] })
	const partition = awsv1.LabelPlacementGroupPartition
	partitioned := editing(func(it *offering.InstanceType) {
		o := offering.Offering{Zone: zoneA, CapacityType: offering.OnDemand, Price: 1}
		it.Offerings = []offering.Offering{o, o}
		it.Offerings[0].Labels, it.Offerings[1].Labels = map[string]string{partition: "1"}, map[string]string{partition: "2"}
	})
	anyKind := allowing(capacityType, "reserved", "spot", "on-demand")
	three := pods(replicas("web", 3, "3"))
	checkPlans(t, map[string]planCase{
		"reserved, then spot": {world: world{pools: pools(pool("p", only("m6i.xlarge"), anyKind, reserving)), pods: three},
			show: lines(capacityType), want: append(times(2, "reserved: 1 web"), "spot: 1 web")},
		"then on demand": {world: world{pools: pools(pool("p", only("m6i.xlarge"), anyKind, reserving, noSpot)), pods: three},
			show: lines(capacityType), want: append(times(2, "reserved: 1 web"), "on-demand: 1 web")},
		"an idle GPU is a last resort": {world: world{pools: pools(pool("p", only("g5.xlarge", "m6i.xlarge"), bargain("g5.xlarge"))), pods: three}, want: times(3, "m6i.xlarge: 1 web")},
		"but better than waiting":      {world: world{pools: pools(pool("p", only("g5.xlarge"))), pods: three}, want: times(3, "g5.xlarge: 1 web")},
		"room beside a GPU pod is used": {world: world{pools: pools(pool("p", only("g5.xlarge", "m6i.xlarge"))),
			pods: pods(replicas("train", 1, "1", requesting(gpu, "1")), replicas("web", 1, "1"))}, want: lines("g5.xlarge: 1 train, 1 web")},
		"metal is a last resort": {world: world{pools: pools(pool("p", metal, only("c6i.metal-32xl", "m6i.xlarge"), bargain("c6i.metal-32xl"))), pods: three},
			want: times(3, "m6i.xlarge: 1 web")},
		"a subnet's addresses bound its pods": {world: world{pools: pools(pool("p", only("m6i.xlarge"), subnets)), pods: pods(replicas("web", 30, "100m"))},
			show: lines(zone), want: lines(zoneB + ": 30 web")},
		"a nearly full one is a last resort": {world: world{pools: pools(pool("p", only("m6i.xlarge"), subnets)), pods: pods(replicas("web", 1, "100m"))},
			show: lines(zone), want: lines(zoneB + ": 1 web")},
		"a label that differs within a zone is pinned": {world: world{pools: pools(pool("p", only("m6i.xlarge"), partitioned)),
			pods: pods(replicas("web", 2, "100m", spreading(partition)))}, show: lines(partition), want: lines("1: 1 web", "2: 1 web")},
		"missing addresses are named": {world: world{pools: pools(pool("p", only("m6i.xlarge"), subnets)), pods: pods(replicas("web", 5, "100m", selecting(zone, zoneA)))},
			want: lines("m6i.xlarge: 3 web", "unplaced: 2 web"), because: lines("subnets in us-east-1a have too few free addresses")},
	})
}

func TestMinValues(t *testing.T) {
	// Only the r6i holds the large pod.
	twoFamilies := pools(pool("p", only("c6i.large", "r6i.large"), atLeastTwo(family, "c6i", "r6i")))
	large := pods(replicas("db", 1, "1", memory("10Gi")))
	checkPlans(t, map[string]planCase{
		"nodes are sized to keep the choice": {world: world{pools: twoFamilies, pods: pods(replicas("web", 4, "100m", memory("2Gi")))}, want: times(4, "c6i.large: 1 web")},
		"strict":                             {world: world{pools: twoFamilies, pods: large}, want: lines("unplaced: 1 db"), because: lines("minValues asks for 2 values of karpenter.k8s.aws/instance-family", "have 1")},
		"best effort":                        {world: world{pools: twoFamilies, pods: large, options: planner.Options{RelaxMinValues: true}}, want: lines("r6i.large: 1 db")},
	})
	met := world{pools: twoFamilies, pods: pods(replicas("web", 1, "1"))}.solve(t).Nodes[0]
	if want := lines("c6i.large", "r6i.large"); !slices.Equal(met.InstanceTypes, want) || met.MinValuesRelaxed {
		t.Errorf("the claim offers %v (relaxed: %t), and should offer %v", met.InstanceTypes, met.MinValuesRelaxed, want)
	}
	if relaxed := (world{pools: twoFamilies, pods: large, options: planner.Options{RelaxMinValues: true}}).solve(t).Nodes[0]; !relaxed.MinValuesRelaxed {
		t.Error("a claim short of minValues is not marked as relaxed")
	}
}

func TestFleetHasAChoice(t *testing.T) {
	mixed := pods(replicas("web", 200, "500m", memory("1Gi")), replicas("db", 30, "2", memory("15Gi")), replicas("zonal", 30, "1", spreading(zone)))
	spot := world{pools: pools(pool("p", general, allowing(capacityType, "spot"))), pods: mixed}
	r := spot.solve(t)
	for _, n := range r.Nodes {
		if len(n.InstanceTypes) < 15 || len(n.InstanceTypes) > 60 {
			t.Errorf("a spot %s offers %d types", n.InstanceType.Name, len(n.InstanceTypes))
		}
	}
	spot.replay(t, r, func(choices int) int { return choices - 1 })

	onDemand := world{pools: pools(pool("p", general)), pods: pods(replicas("web", 3, "1", memory("2Gi")))}
	for _, n := range onDemand.solve(t).Nodes {
		if len(n.InstanceTypes) < 2 || len(n.Zones) != 3 {
			t.Errorf("an on-demand node offers only %v in %v", n.InstanceTypes, n.Zones)
		}
		for _, answer := range onDemand.fleetChoices(&n) {
			if answer.Price > 1.25*n.Offering.Price {
				t.Errorf("%s at $%v stands in for %s at $%v", answer.Name, answer.Price, n.InstanceType.Name, n.Offering.Price)
			}
		}
	}
}

// A reason names five pools at most, and one that launches nothing would otherwise come last.
func TestAnUnusablePoolThatThePodSelectsIsNamedFirst(t *testing.T) {
	all := pools(pool("auto", func(p *planner.Pool) {
		p.Unusable, p.NodePool.Spec.Template.Labels = "another controller serves it", map[string]string{"team": "ml"}
	}))
	for _, name := range lines("b", "c", "d", "e", "f") {
		all = append(all, pool(name, only("c6i.large")))
	}
	for key, value := range map[string]string{karpv1.LabelNodePool: "auto", "team": "ml"} {
		got := reasons(world{pools: all, pods: pods(replicas("web", 1, "1", selecting(key, value)))}.solve(t))
		if !strings.HasPrefix(got, "NodePool auto: another controller serves it; ") {
			t.Errorf("a pod that selects %s=%s is told: %s", key, value, got)
		}
	}
}

func TestSpotIsNotPlannedAboveTheOnDemandPrice(t *testing.T) {
	smallSpotSoldOut := offerings(func(typeName string, o *offering.Offering) {
		if typeName == "c6i.large" && o.CapacityType == offering.Spot {
			o.Unavailable = "sold out"
		}
	})
	either := pools(pool("p", only("c6i.large", "c6i.4xlarge"), allowing(capacityType, "spot", "on-demand"), smallSpotSoldOut))
	for want, pod := range map[offering.CapacityType][]*corev1.Pod{
		offering.OnDemand: replicas("web", 1, "1"),
		offering.Spot:     replicas("web", 1, "1", selecting(capacityType, "spot")),
	} {
		for _, sets := range [][]*appsv1.DaemonSet{nil, {ebsDriver}, {daemonSet("handler", "30m", selecting(capacityType, "spot"))}} {
			if got := (world{pools: either, pods: pods(pod), daemons: sets}).solve(t).Nodes[0]; got.Offering.CapacityType != want {
				t.Errorf("got %s %s at $%v, want %s", got.Offering.CapacityType, got.InstanceType.Name, got.Offering.Price, want)
			}
		}
	}
}

// Of these 16 types, only the smallest hold no more than 15 others do.
var sixteenSpotTypes = []poolOption{allowing(capacityType, "spot"), allowing(family, "m5", "m6i", "m6a", "m7i"), allowing(awsv1.LabelInstanceCPU, "2", "4", "8", "16")}

func TestALimitIsSpentSoThatFewestPodsWait(t *testing.T) {
	limited := pool("limited", only("c6i.xlarge"), weight(10), limits("cpu", "8"))
	checkPlans(t, map[string]planCase{
		"pods that have another pool leave it to those that have not": {
			world: world{pools: pools(limited, pool("other", only("c6i.xlarge"), limits("cpu", "1000"))),
				pods: pods(replicas("web", 2, "3500m"), replicas("pinned", 1, "2", selecting(karpv1.LabelNodePool, "limited")))},
			show: byPool, want: lines("limited: 1 pinned", "limited: 1 web", "other: 1 web")},
		"a choice of spot types is given up": {
			world: world{pools: pools(pool("p", append(sixteenSpotTypes, limits("cpu", "32"))...)), pods: pods(replicas("web", 30, "1"))},
			show:  lines(awsv1.LabelInstanceCPU), want: times(2, "16: 15 web")},
	})
}

func TestSmallPodsUseTheRoomOnASpotNodeThatHasLittleChoice(t *testing.T) {
	checkPlans(t, map[string]planCase{"": {
		world: world{pools: pools(pool("p", sixteenSpotTypes...)), pods: pods(replicas("large", 1, "10"), replicas("small", 3, "1"))},
		show:  lines(awsv1.LabelInstanceCPU), want: lines("16: 1 large, 3 small")}})
}

func TestPreferredSpreadGivesWayToMinValues(t *testing.T) {
	oneFamilyInZoneA := offerings(func(typeName string, o *offering.Offering) {
		if o.Zone == zoneA && typeName != "c6i.xlarge" {
			o.Unavailable = "not sold here"
		}
	})
	for name, p := range map[string]planner.Pool{
		"a zone has too few families": pool("p", only("c6i.xlarge", "m6i.xlarge"), atLeastTwo(family, "c6i", "m6i"), oneFamilyInZoneA),
		"a node must have two zones":  pool("p", only("c6i.xlarge"), atLeastTwo(zone, zoneA, zoneB, zoneC)),
	} {
		if r := (world{pools: pools(p), pods: pods(replicas("web", 6, "3", spreading(zone, anyway)))}).solve(t); len(r.Unplaced) > 0 {
			t.Errorf("%s: %v: %s", name, describe(r.Plan, zone), reasons(r))
		}
	}
}

func TestFleetMayFallBackOnASmallSubnetThatHasTheAddresses(t *testing.T) {
	addresses := map[string]*offering.Stock{zoneA: {Name: "a", Left: 100}, zoneB: {Name: "b", Left: 100}, zoneC: {Name: "c", Left: 100}}
	subnets := offerings(func(_ string, o *offering.Offering) { o.Addresses = addresses[o.Zone] })
	r := world{pools: pools(pool("p", only("c6i.xlarge"), atLeastTwo(zone, zoneA, zoneB, zoneC), subnets)), pods: pods(replicas("web", 90, "1"))}.solve(t)
	mayTake := map[string]int{}
	for _, n := range r.Nodes {
		for _, z := range n.Zones {
			mayTake[z] += 1 + len(n.Pods[0].Names)
		}
	}
	if len(r.Unplaced) > 0 || max(mayTake[zoneA], mayTake[zoneB], mayTake[zoneC]) > 100 {
		t.Errorf("Fleet may take these addresses of 100: %v. %s", mayTake, reasons(r))
	}
}

// The EBS driver's DaemonSet keeps off a few instance types, and nearly every cluster has it.
var ebsDriver = daemonSet("ebs-csi-node", "30m", onAnyOf(nodeTerm(instanceType, corev1.NodeSelectorOpNotIn, "a1.medium", "a1.large")))

func TestNodesGrowBesideADaemonSetThatNamesInstanceTypes(t *testing.T) {
	growing := pool("p", allowing(family, "c6i"), func(p *planner.Pool) { p.Growth = cluster.Resources{corev1.ResourceCPU: 6000, corev1.ResourcePods: 6} })
	checkPlans(t, map[string]planCase{"": {world: world{pools: pools(growing), daemons: daemons(ebsDriver), pods: pods(replicas("web", 1, "1"))}, want: lines("c6i.2xlarge: 1 web")}})
}

func TestDaemonSetIsCountedOnlyOnTheTypesThatItRunsOn(t *testing.T) {
	agent := daemonSet("agent", "1", onAnyOf(nodeTerm(instanceType, corev1.NodeSelectorOpNotIn, "m6i.large")))
	checkPlans(t, map[string]planCase{"": {world: world{pools: pools(pool("p", only("c6i.large", "m6i.large", "c6i.xlarge"))), daemons: daemons(agent),
		pods: pods(replicas("web", 1, "1"))}, want: lines("m6i.large: 1 web")}})
}

func BenchmarkDaemonSetThatNamesInstanceTypes(b *testing.B) {
	for name, set := range map[string]*appsv1.DaemonSet{"plain": daemonSet("agent", "30m"), "ebs": ebsDriver} {
		b.Run(name, func(b *testing.B) {
			in := world{pools: pools(pool("p", general, allowing(capacityType, "spot", "on-demand"))), daemons: daemons(set),
				pods: pods(replicas("web", 200, "500m"), replicas("db", 30, "2", memory("15Gi")), replicas("zonal", 30, "1", spreading(zone)))}.input(b)
			for b.Loop() {
				_, err := planner.Solve(b.Context(), in)
				must(b, err)
			}
		})
	}
}
