package planning

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/sizing"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

func refusing(n cluster.Node, pods []*corev1.Pod) cluster.Node {
	n.Refuses = map[string]string{string(nodeless.KeyOf(pods[0])): "no licence"}
	return n
}

func settled(n cluster.Node, drivers ...string) cluster.Node {
	n.CSINode = &storagev1.CSINode{}
	for _, driver := range drivers {
		n.CSINode.Spec.Drivers = append(n.CSINode.Spec.Drivers, storagev1.CSINodeDriver{Name: driver})
	}
	return n
}

// nodesInModel names the nodes that a search would try for the world's first group.
func (w world) nodesInModel(t *testing.T) (names []string) {
	problem, constraints, err := planner.BuildModel(t.Context(), w.input(t))
	must(t, err)
	for _, existing := range problem.Nodes {
		if constraints[0].Templates.Has(existing.Template.ID) {
			names = append(names, existing.Node.Node.Name)
		}
	}
	return slices.Sorted(slices.Values(names))
}

func TestNodeThatRefusesAGroupIsNotPlannedFor(t *testing.T) {
	web, api := replicas("web", 2, "1"), replicas("api", 1, "1")
	a, b := refusing(node("a", "m6i.xlarge", zoneA), web), node("b", "m6i.xlarge", zoneA)
	spread := replicas("web", 2, "1", spreading(zone))
	checkPlans(t, map[string]planCase{
		"its like is used":            {world: world{pools: xlarge, nodes: nodes(a, b), pods: pods(web)}, want: lines("b: 2 web")},
		"or a node is bought":         {world: world{pools: xlarge, nodes: nodes(a), pods: pods(web)}, want: lines("m6i.xlarge: 2 web")},
		"other groups still go there": {world: world{pools: xlarge, nodes: nodes(a), pods: pods(web, api)}, want: lines("a: 1 api", "m6i.xlarge: 2 web")},
		"its zone still counts": {world: world{pools: pools(pool("p", only("m6i.xlarge"), allowing(zone, zoneB))), nodes: nodes(refusing(a, spread)), pods: pods(spread)},
			want: lines("m6i.xlarge: 1 web", "unplaced: 1 web")},
	})
	if got := (world{pools: xlarge, nodes: nodes(a, b), pods: pods(web)}).nodesInModel(t); !slices.Equal(got, lines("b")) {
		t.Errorf("a search would try %v", got)
	}
}

func TestSettledNodeHasOnlyItsRealDrivers(t *testing.T) {
	s := newStorage()
	db := s.each(zoneA, replicas("db", 1, "1"))
	with, without, starting := settled(node("with", "m6i.xlarge", zoneA), sizing.EBSDriver), settled(node("a-without", "m6i.xlarge", zoneA)), node("starting", "m6i.xlarge", zoneA)
	for insists, want := range map[bool][]string{true: {"starting", "with"}, false: {"a-without", "starting", "with"}} {
		s.CSIDrivers = []*storagev1.CSIDriver{{ObjectMeta: metav1.ObjectMeta{Name: sizing.EBSDriver}, Spec: storagev1.CSIDriverSpec{PreventPodSchedulingIfMissing: &insists}}}
		w := world{pools: xlarge, nodes: nodes(with, without, starting), pods: pods(db), objects: s.Objects}
		if got := w.nodesInModel(t); !slices.Equal(got, want) {
			t.Errorf("the driver insists: %t, and a search would try %v", insists, got)
		}
		for i, n := range w.nodes {
			refusals, err := w.input(t).Filters.Verify(t.Context(), w.nodes, []planner.Assignment{{Pod: db[0], Node: i, Count: 1}})
			if must(t, err); (len(refusals) == 0) != slices.Contains(want, n.Node.Name) {
				t.Errorf("the driver insists: %t, and of %s the filters say %v", insists, n.Node.Name, refusals)
			}
		}
		w.nodes = nodes(without)
		if r := w.solve(t); (len(r.Nodes) == 1) != insists || len(r.Unplaced)+len(r.refusals) > 0 {
			t.Errorf("the driver insists: %t, and the plan is %q", insists, describe(r.Plan))
		}
	}
}

// refusingPools refuse every group.
type refusingPools map[string]string

func (r refusingPools) Of(string, *corev1.Pod) map[string]string { return r }

func TestNothingIsBoughtInAPoolThatRefusesTheGroup(t *testing.T) {
	in := world{pools: pools(pool("heavy", only("m6i.xlarge"), weight(10)), pool("light", only("m6i.xlarge"))), pods: pods(replicas("web", 1, "1"))}.input(t)
	in.Cluster.PoolRefusals = refusingPools{"heavy": "no licence"}
	plan, err := planner.Solve(t.Context(), in)
	if must(t, err); !slices.Equal(describe(plan, karpv1.LabelNodePool), lines("light: 1 web")) {
		t.Errorf("the plan is %q", describe(plan, karpv1.LabelNodePool))
	}
	in.Cluster.PoolRefusals = refusingPools{"heavy": "no licence", "light": "no card"}
	plan, err = planner.Solve(t.Context(), in)
	if must(t, err); len(plan.Unplaced) != 1 || !strings.Contains(plan.Unplaced[0].Reason, "NodePool light: no card") {
		t.Errorf("the plan is %+v", plan)
	}
}

// refusingOneSize has the filters refuse the pods of five CPUs on every node, as for a cause that the planner cannot see.
type refusingOneSize struct{ planner.Filters }

func (f refusingOneSize) Verify(ctx context.Context, nodes []cluster.Node, assignments []planner.Assignment) ([]planner.Refusal, error) {
	var refusals []planner.Refusal
	var others []planner.Assignment
	var indexes []int
	for i, a := range assignments {
		if cluster.Requests(a.Pod)[corev1.ResourceCPU] == 5000 {
			refusals = append(refusals, planner.Refusal{Assignment: i, Count: a.Count, Reason: "no licence"})
		} else {
			others, indexes = append(others, a), append(indexes, i)
		}
	}
	refused, err := f.Filters.Verify(ctx, nodes, others)
	for _, r := range refused {
		r.Assignment = indexes[r.Assignment]
		refusals = append(refusals, r)
	}
	slices.SortFunc(refusals, func(a, b planner.Refusal) int { return a.Assignment - b.Assignment })
	return refusals, err
}

func TestRefusedPodOfASpreadTakesNoOtherWithIt(t *testing.T) {
	for count := 4; count <= 9; count++ {
		var all [][]*corev1.Pod
		for i := range count {
			pod := replicas("web", 1, fmt.Sprintf("%dm", 6000-500*i), spreading(zone))
			pod[0].Name = fmt.Sprint("web-", i)
			all = append(all, pod)
		}
		in := world{pools: pools(pool("p", only("m6i.2xlarge"))), pods: all}.input(t)
		in.Filters = refusingOneSize{in.Filters}
		plan, err := planner.Solve(t.Context(), in)
		if must(t, err); len(plan.Unplaced) != 1 || !slices.Equal(plan.Unplaced[0].Names, lines("web-2")) {
			t.Errorf("of %d pods, the plan is %v", count, describe(plan))
		}
	}
}
