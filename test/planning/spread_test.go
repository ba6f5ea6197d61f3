package planning

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// ownedBy gives the pods a controller that is named as their app.
func ownedBy(kind string) podOption {
	return func(p *corev1.Pod) {
		p.OwnerReferences = []metav1.OwnerReference{{Kind: kind, Name: p.Labels["app"], Controller: new(true)}}
	}
}

func service(app string, count int, cpu string, options ...podOption) []*corev1.Pod {
	return replicas(app, count, cpu, append(options, ownedBy("ReplicaSet"))...)
}

func notSpreading(p *planner.Pool) {
	p.NodePool.Annotations = map[string]string{karpv1.AnnotationDefaultSpread: "false"}
}

// threeZones is a pool whose prices are in proportion to size.
func threeZones(options ...poolOption) planner.Pool {
	return pool("p", append([]poolOption{only("c6i.large", "c6i.xlarge", "c6i.2xlarge"), allowing(zone, zoneA, zoneB, zoneC)}, options...)...)
}

func TestDefaultSpread(t *testing.T) {
	both, zones := lines(instanceType, zone), lines(zone)
	unbound, bound := newStorage(), newStorage()
	newSet := unbound.each("", replicas("db", 2, "1500m", ownedBy("StatefulSet")))
	oldSet := bound.each(zoneB, replicas("db", 2, "1500m", ownedBy("StatefulSet")))
	tiny := service("web", 1, "100m")
	checkPlans(t, map[string]planCase{
		"replicas take two zones when that is free": {
			world: world{pools: pools(threeZones()), pods: pods(service("web", 2, "1500m"))},
			show:  both, want: lines("c6i.large us-east-1a: 1 web", "c6i.large us-east-1b: 1 web")},
		"two tiny replicas do not buy two nodes": {
			world: world{pools: pools(threeZones()), pods: pods(service("web", 2, "100m"))},
			want:  lines("c6i.large: 2 web")},
		"a pool turns it off": {
			world: world{pools: pools(threeZones(notSpreading)), pods: pods(service("web", 2, "1500m"))},
			want:  lines("c6i.xlarge: 2 web")},
		"a Job is not spread": {
			world: world{pools: pools(threeZones()), pods: pods(replicas("job", 2, "1500m", ownedBy("Job")))},
			want:  lines("c6i.xlarge: 2 job")},
		"a pool of one zone spreads over nodes": {
			world: world{pools: pools(threeZones(allowing(zone, zoneC))), pods: pods(service("web", 2, "1500m"))},
			show:  both, want: times(2, "c6i.large us-east-1c: 1 web")},
		"new volumes follow the spread": {
			world: world{pools: pools(threeZones()), pods: pods(newSet), objects: unbound.Objects},
			show:  zones, want: lines("us-east-1a: 1 db", "us-east-1b: 1 db")},
		"volumes that exist come first": {
			world: world{pools: pools(threeZones()), pods: pods(oldSet), objects: bound.Objects},
			show:  zones, want: times(2, "us-east-1b: 1 db")},
		"the pod's preference comes first": {
			world: world{pools: pools(threeZones()), pods: pods(service("web", 2, "1500m", preferring(1, zone, zoneC)))},
			show:  zones, want: times(2, "us-east-1c: 1 web")},
		"weight comes first": {
			world: world{pools: pools(threeZones(allowing(zone, zoneA), weight(10)), pool("light")), pods: pods(service("web", 2, "1500m"))},
			show:  lines(karpv1.LabelNodePool, zone), want: times(2, "p us-east-1a: 1 web")},
		"a limit sends no pod to a lighter pool for it": {
			world: world{pools: pools(threeZones(limits("nodes", "1"), weight(10)), pool("light", only("c6i.large"))), pods: pods(service("web", 2, "1500m"))},
			want:  lines("c6i.xlarge: 2 web")},
		"a limit leaves no pod out for it": {
			world: world{pools: pools(threeZones(limits("nodes", "1"))), pods: pods(service("web", 2, "1500m"))},
			want:  lines("c6i.xlarge: 2 web")},
		"a replica that runs counts": {
			world: world{pools: pools(threeZones()), pods: pods(service("web", 1, "1500m")), nodes: nodes(node("old", "c6i.large", zoneA, service("web", 1, "1500m")))},
			show:  zones, want: lines("us-east-1b: 1 web")},
		"room in another zone comes before the fullest node": {
			world: world{pools: pools(threeZones()), pods: pods(tiny), nodes: nodes(node("a", "c6i.large", zoneA, tiny), node("b", "c6i.xlarge", zoneB))},
			want:  lines("b: 1 web")},
		"a new replica does not buy a node beside free room": {
			world: world{pools: pools(threeZones()), pods: pods(tiny), nodes: nodes(node("a", "c6i.large", zoneA, tiny))},
			want:  lines("a: 1 web")},
		"a replica that moves keeps the spread at any price": {
			world: world{pools: pools(threeZones()), pods: pods(tiny), nodes: nodes(node("a", "c6i.large", zoneA, tiny, tiny)),
				leaving: nodes(node("c", "c6i.large", zoneC, tiny))},
			show: zones, want: lines("us-east-1b: 1 web")},
		"replicas that move off one node buy no spread that they did not have": {
			world: world{pools: pools(threeZones()), pods: pods(service("web", 2, "100m")), leaving: nodes(node("c", "c6i.2xlarge", zoneC, tiny, tiny))},
			want:  lines("c6i.large: 2 web")},
		"a zone that is sold out leaves no pod out": {
			world: world{pools: pools(threeZones(allowing(zone, zoneA, zoneC), soldOutInC)), pods: pods(service("web", 2, "1500m"))},
			show:  zones, want: times(2, "us-east-1a: 1 web")},
		"one pool's cost does not pay for another's spread": {
			world: world{pools: pools(threeZones(), pool("team", only("c6i.large"))), pods: pods(
				service("web", 2, "7", selecting(karpv1.LabelNodePool, "p")), service("tiny", 2, "100m", selecting(karpv1.LabelNodePool, "team")))},
			want: lines("c6i.2xlarge: 1 web", "c6i.2xlarge: 1 web", "c6i.large: 2 tiny")},
	})
}

func TestFleetIsOfferedEveryZoneThatKeepsTheSpread(t *testing.T) {
	running := nodes(node("old", "c6i.large", zoneA, service("web", 1, "1500m")))
	for name, c := range map[string]struct {
		pod  []*corev1.Pod
		want []string
	}{
		"a second replica": {service("web", 1, "1500m"), lines(zoneB, zoneC)},
		"a lone replica":   {service("api", 1, "1500m"), lines(zoneA, zoneB, zoneC)},
		"a Job's pod":      {replicas("web", 1, "1500m", ownedBy("Job")), lines(zoneA, zoneB, zoneC)},
	} {
		plan := world{pools: pools(threeZones()), pods: pods(c.pod), nodes: running}.solve(t)
		if got := slices.Sorted(slices.Values(plan.Nodes[0].Zones)); !slices.Equal(got, c.want) {
			t.Errorf("%s may be launched in %v, want %v", name, got, c.want)
		}
	}
}

// Whatever zones Fleet picks, no service is in one zone, and no zone has over half of the pods.
func TestManyServicesAreSpreadForLittle(t *testing.T) {
	for _, c := range []struct {
		capacity string
		pods     int
		premium  float64
	}{{"on-demand", 270, 1.02}, {"on-demand", 1000, 1.02}, {"spot", 270, 1.10}, {"spot", 1000, 1.10}} {
		t.Run(fmt.Sprint(c.capacity, c.pods), func(t *testing.T) {
			random := rand.New(rand.NewPCG(1, 2))
			priced := offerings(func(_ string, o *offering.Offering) {
				if o.CapacityType == offering.Spot && o.Zone != zoneB {
					o.Price *= 1.08
				}
			})
			w := world{pools: pools(pool("p", allowing(capacityType, c.capacity), allowing(zone, zoneA, zoneB, zoneC),
				allowing(family, "c5", "c6a", "c6i", "m5", "m6a", "m6i", "r5", "r6a", "r6i"), priced))}
			total := 0
			for total < c.pods {
				count, cpu := []int{2, 2, 3, 4, 6, 10}[random.IntN(6)], []int{100, 250, 500, 1000, 2000}[random.IntN(5)]
				w.pods = append(w.pods, service(fmt.Sprint("svc", total), count, fmt.Sprint(cpu, "m"), memory(fmt.Sprint(cpu<<random.IntN(3), "Mi"))))
				total += count
			}
			plan := w.solve(t)
			for _, worst := range lines(zoneA, zoneB, zoneC) {
				zonesOf, loads := map[string]sets.Set[string]{}, map[string]int{}
				for _, n := range plan.Nodes {
					picked := n.Offering.Zone
					if slices.Contains(n.Zones, worst) {
						picked = worst
					}
					for _, share := range n.Pods {
						app := share.Group.Pod.Labels["app"]
						zonesOf[app], loads[picked] = zonesOf[app].Union(sets.New(picked)), loads[picked]+len(share.Names)
					}
				}
				maps.DeleteFunc(zonesOf, func(_ string, in sets.Set[string]) bool { return len(in) > 1 })
				if len(zonesOf) > 0 || 2*loads[worst] > total || len(plan.Unplaced) > 0 {
					t.Errorf("if Fleet prefers %s, the zones hold %v, and these are in one: %v", worst, loads, zonesOf)
				}
			}
			notSpreading(&w.pools[0])
			if cheapest := w.solve(t).HourlyCost(); plan.HourlyCost() > c.premium*cheapest {
				t.Errorf("the spread costs $%.3f against $%.3f", plan.HourlyCost(), cheapest)
			}
		})
	}
}

func TestDefaultSpreadCostsNoPodAndAtMostItsPremium(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		spread := w.solve(t)
		for i := range w.pools {
			notSpreading(&w.pools[i])
		}
		plain := w.solve(t)
		// A proposal that the filters refuse is cut down by what they say, which differs from one proposal to another.
		if len(spread.refusals)+len(plain.refusals) > 0 {
			return
		}
		left := func(r result) (pods int) {
			for _, u := range r.Unplaced {
				pods += len(u.Names)
			}
			return pods
		}
		if left(spread) > left(plain) || left(spread) == left(plain) && spread.HourlyCost() > plain.HourlyCost()*(1+planner.SpreadPremium)+1e-9 {
			t.Fatalf("with the spread the plan is %q for $%.3f, and without %q for $%.3f",
				describe(spread.Plan, instanceType, zone), spread.HourlyCost(), describe(plain.Plan, instanceType, zone), plain.HourlyCost())
		}
	})
}
