package planning

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// These test the short cuts that keep batches of many groups, pools or selectors from taking time in the square.

// ofTenant labels a pod, and keeps it off the nodes of other tenants as mismatchLabelKeys does.
func ofTenant(name string) podOption {
	return func(p *corev1.Pod) {
		labelled("tenant", name)(p)
		apart(corev1.PodAffinityTerm{TopologyKey: hostname, LabelSelector: &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
			{Key: "tenant", Operator: metav1.LabelSelectorOpExists},
			{Key: "tenant", Operator: metav1.LabelSelectorOpNotIn, Values: []string{name}},
		}}})(p)
	}
}

func TestTenantsShareNodesOnlyWithTheirOwn(t *testing.T) {
	xlarge := pools(pool("p", only("c6i.xlarge")))
	checkPlans(t, map[string]planCase{
		"new nodes": {
			world: world{pools: xlarge, pods: pods(replicas("a", 2, "500m", ofTenant("x")), replicas("b", 1, "500m", ofTenant("x")),
				replicas("c", 1, "500m", ofTenant("y")), replicas("d", 1, "500m", ofTenant("z")))},
			want: lines("c6i.xlarge: 2 a, 1 b", "c6i.xlarge: 1 c", "c6i.xlarge: 1 d"),
		},
		"a node of the tenant's": {
			world: world{pools: xlarge, nodes: nodes(node("old", "c6i.xlarge", zoneA, replicas("running", 1, "500m", ofTenant("x")))),
				pods: pods(replicas("a", 1, "500m", ofTenant("x")), replicas("b", 1, "1", ofTenant("y")))},
			want: lines("old: 1 a", "c6i.xlarge: 1 b"),
		},
		"pods that have only the label": {
			world: world{pools: xlarge, pods: pods(replicas("a", 1, "500m", ofTenant("x")), replicas("b", 1, "3500m", labelled("tenant", "x")),
				replicas("c", 1, "100m", labelled("tenant", "y")), replicas("d", 1, "100m", labelled("tenant", "z")))},
			want: lines("c6i.xlarge: 1 a", "c6i.xlarge: 1 b, 1 c, 1 d"),
		},
	})
}

func TestTenantsPlansNeedNoCorrection(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tenant := func() podOption {
			name := oneOf(t, "tenant", "x", "y", "z")
			return oneOf(t, "how", ofTenant(name), labelled("tenant", name), nothing)
		}
		w := world{pools: pools(pool("p", only("c6i.xlarge")))}
		w.nodes = nodes(node("old", "c6i.xlarge", zoneA, replicas("running", 1, "100m", tenant())))
		for i := range 4 {
			w.pods = append(w.pods, replicas(fmt.Sprint("app", i), oneOf(t, "replicas", 1, 2), "500m", tenant()))
		}
		r := w.solve(t)
		if len(r.refusals) > 0 || len(r.Unplaced) > 0 {
			t.Fatalf("%d refusals, and the plan is %s", len(r.refusals), describe(r.Plan))
		}
		w.replay(t, r, func(int) int { return 0 })
	})
}

func TestManyTenantsAreOneCounter(t *testing.T) {
	w := world{pools: pools(pool("p", only("c6i.large"))), pods: pods(distinct(1500, func(i int) podOption { return ofTenant(fmt.Sprint("t", i/2)) }))}
	problem, _, err := planner.BuildModel(t.Context(), w.input(t))
	must(t, err)
	if len(problem.Counters) != 1 {
		t.Errorf("there are %d counters", len(problem.Counters))
	}
	if r := w.solve(t); len(r.Nodes) != 750 || len(r.Unplaced) > 0 {
		t.Errorf("750 tenants get %d nodes, and %d groups are left out", len(r.Nodes), len(r.Unplaced))
	}
}

func TestPodsThatArePlannedTogetherAreJudgedOneByOne(t *testing.T) {
	s := newStorage()
	set := s.each("", replicas("db", 6, "1"))
	// Only the filters know that a running pod has the claim of this one to itself.
	s.claim("taken", "", corev1.ReadWriteOncePod)
	set[1].Spec.Volumes = nil
	mounting("taken")(set[1])
	w := world{pools: pools(pool("p", only("c6i.xlarge"), allowing(zone, zoneA, zoneB, zoneC))), pods: pods(set), objects: s.Objects,
		nodes: nodes(node("old", "c6i.large", zoneA, replicas("holder", 1, "1500m", mounting("taken"))))}
	r := w.solve(t)
	if len(r.Unplaced) != 1 || !slices.Equal(r.Unplaced[0].Names, []string{"db-1"}) {
		t.Errorf("the plan is %s, and should leave out db-1 alone: %s", describe(r.Plan), reasons(r))
	}
	w.replay(t, r, func(int) int { return 0 })
}

func TestFollowersFillNodes(t *testing.T) {
	w := world{pools: pools(pool("p", only("c6a.2xlarge", "c6a.4xlarge"))),
		pods: pods(replicas("cache", 5, "500m"), replicas("web", 20, "2", near(ofApp("cache", hostname))))}
	r := w.solve(t)
	// Four followers for each cache would need five of the larger type.
	if want := 3 * typeNamed(w.pools[0].InstanceTypes, "c6a.4xlarge").Offerings[0].Price; r.HourlyCost() > want*1.001 || len(r.Unplaced) > 0 {
		t.Errorf("the plan is %s, and costs $%.3f, not $%.3f", describe(r.Plan, instanceType), r.HourlyCost(), want)
	}
	w.replay(t, r, func(int) int { return 0 })
}

func TestPoolsThatAllowTheSameTypesKeepTheirOwnDaemonsAndLimits(t *testing.T) {
	twin := func(name string, options ...poolOption) planner.Pool {
		return pool(name, append(options, only("c6i.large", "c6i.xlarge"))...)
	}
	in := func(name string) podOption { return selecting("karpenter.sh/nodepool", name) }
	checkPlans(t, map[string]planCase{"": {
		world: world{pools: pools(twin("a"), twin("b", limits("cpu", "2")), twin("c"), twin("d")), daemons: daemons(daemonSet("agent", "1", in("c"))),
			pods: pods(replicas("a", 1, "1500m", in("a")), replicas("b", 1, "3", in("b")), replicas("c", 1, "1500m", in("c")), replicas("d", 1, "3", in("d")))},
		want: lines("c6i.large: 1 a", "unplaced: 1 b", "c6i.xlarge: 1 c", "c6i.xlarge: 1 d"), because: lines("limits.cpu"),
	}})
}

// The packer takes these a part at a time.
func TestManySizesFillTheirNodes(t *testing.T) {
	const sizes = 700
	w := world{pools: pools(pool("p", only("c6i.4xlarge")))}
	for i := range sizes {
		w.pods = append(w.pods, replicas(fmt.Sprint("app", i), 1, fmt.Sprint(300+i, "m")))
	}
	// They need 454.65 CPUs, and a node has 15.89.
	if r := w.solve(t); len(r.Nodes) > 30 || len(r.Unplaced) > 0 {
		t.Errorf("%d nodes, and %d groups are left out", len(r.Nodes), len(r.Unplaced))
	}
}
