package planning

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// repeated applies an option for each number below count.
func repeated(count int, option func(i int) podOption) podOption {
	return func(p *corev1.Pod) {
		for i := range count {
			option(i)(p)
		}
	}
}

// distinct returns so many pods that differ, in a namespace that sorts first.
func distinct(count int, option func(i int) podOption) []*corev1.Pod {
	var all []*corev1.Pod
	for i := range count {
		pod := replicas("odd", 1, "100m", inNamespace("a"), option(i))[0]
		pod.Name = fmt.Sprint("odd-", i)
		all = append(all, pod)
	}
	return all
}

func numbered(prefix string, count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprintf("%s%04d", prefix, i)
	}
	return names
}

func anyOf(key string) poolOption {
	return requiring(karpv1.Requirement{Key: key, Operator: corev1.NodeSelectorOpExists})
}

func extendedResource(i int) corev1.ResourceName {
	return corev1.ResourceName(fmt.Sprint("example.com/r", i))
}

// allBut returns a term that selects every pod, and differs for each number.
func allBut(i int, key string) corev1.PodAffinityTerm {
	return corev1.PodAffinityTerm{TopologyKey: key, LabelSelector: &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
		{Key: "app", Operator: metav1.LabelSelectorOpNotIn, Values: []string{fmt.Sprint(i)}}}}}
}

func TestPodBeyondTheBoundsCostsOnlyItself(t *testing.T) {
	beside := func(because string, option podOption) planCase {
		return planCase{
			world: world{pools: pools(pool("p", only("c6i.xlarge"))), pods: pods(replicas("odd", 1, "1", option), replicas("web", 2, "1"))},
			want:  lines("c6i.xlarge: 2 web", "unplaced: 1 odd"), because: lines(because),
		}
	}
	preferences := func(count int) podOption {
		return repeated(count, func(i int) podOption { return preferring(1, fmt.Sprint("key", i), "x") })
	}
	checkPlans(t, map[string]planCase{
		"preferences up to the bound": {world: world{pools: pools(pool("p", only("c6i.xlarge"))), pods: pods(replicas("odd", 1, "1", preferences(100)))},
			want: lines("c6i.xlarge: 1 odd")},
		"preferences":   beside("has 101 preferences, pod affinity terms and spread constraints, and nodes are bought for pods with up to 100", preferences(101)),
		"anti-affinity": beside("has 5000 preferences, pod affinity terms", repeated(5000, func(i int) podOption { return apart(ofApp(fmt.Sprint(i), zone)) })),
		"selectors":     beside("has 1001 requirements on node labels", repeated(1001, func(i int) podOption { return selecting(fmt.Sprint("key", i), "x") })),
		"host ports":    beside("has 2001 host ports", repeated(2001, func(i int) podOption { return hostPort("", int32(i+1)) })),
		"resources": beside("needs example.com/r0, and no instance type and no node has any",
			repeated(5000, func(i int) podOption { return requesting(extendedResource(i), "1") })),
		"more memory than can be counted": beside("the pod needs", memory("1e30")),
		// Written out, this number would fill 400 MB.
		"a vast exponent": beside("the pod needs", requesting(corev1.ResourceCPU, "1e999999999")),
	})
}

func TestUnofferedResourcesAreNoDimensions(t *testing.T) {
	w := world{pools: pools(pool("p")), pods: pods(replicas("train", 1, "1", requesting(gpu, "1")),
		distinct(1000, func(i int) podOption { return requesting(extendedResource(i), "1") }))}
	problem, _, err := planner.BuildModel(t.Context(), w.input(t))
	must(t, err)
	if want := []corev1.ResourceName{corev1.ResourcePods, corev1.ResourceCPU, gpu}; !slices.Equal(problem.Dimensions, want) {
		t.Errorf("sizes have %d amounts, want those of %s", len(problem.Dimensions), want)
	}
}

func TestPodsThatAllSelectEachOtherAreRefused(t *testing.T) {
	w := world{pools: pools(pool("p")), pods: pods(distinct(1500, func(i int) podOption { return apart(allBut(i, hostname)) }))}
	if _, err := planner.Solve(t.Context(), w.input(t)); !errors.Is(err, planner.ErrTooManySelections) {
		t.Errorf("got %v", err)
	}
	if _, _, err := planner.BuildModel(t.Context(), w.input(t)); err != nil {
		t.Errorf("once they run, they stop consolidation: %v", err)
	}
}

func TestSpreadReachesEveryValueThatAPoolLists(t *testing.T) {
	const partitions = 40
	everyType := onAnyOf(nodeTerm(instanceType, corev1.NodeSelectorOpExists))
	r := world{pools: pools(pool("p", allowing("partition", numbered("p", partitions)...))),
		pods: pods(replicas("web", partitions, "1", everyType, spreading(zone), apart(ofApp("web", "partition"))))}.solve(t)
	if len(r.Nodes) != partitions {
		t.Errorf("%d nodes are planned: %s", len(r.Nodes), reasons(r))
	}
}

func TestLabelValuesDoNotMultiplyTemplatesWithoutBound(t *testing.T) {
	everyType := onAnyOf(nodeTerm(instanceType, corev1.NodeSelectorOpExists))
	w := world{pools: pools(pool("p", anyOf("team"))), pods: pods(replicas("web", 1, "1", everyType, spreading(zone)),
		replicas("odd", 1, "1", onAnyOf(nodeTerm("team", corev1.NodeSelectorOpIn, numbered("t", 250)...))))}
	problem, _, err := planner.BuildModel(t.Context(), w.input(t))
	must(t, err)
	sets := 0
	for _, template := range problem.Templates {
		sets += len(template.OfferingSets)
	}
	if sets > 50_000 {
		t.Errorf("%d types in 3 zones make %d offering sets", len(catalogue().InstanceTypes), sets)
	}
}

func TestPodsChooseOnlyValidLabelValues(t *testing.T) {
	open := pools(pool("p", only("c6i.xlarge"), anyOf("team"), anyOf("tier")))
	in := func(key string, values ...string) podOption {
		return onAnyOf(nodeTerm(key, corev1.NodeSelectorOpIn, values...))
	}
	tooLarge := memory("1Ti")
	checkPlans(t, map[string]planCase{
		"a preference may hold any text": {
			world: world{pools: open, pods: pods(replicas("odd", 1, "3", preferring(1, "team", "$(reboot)", "!\n")), replicas("web", 1, "3"))},
			show:  lines("team"), want: lines("0: 1 odd", "0: 1 web")},
		"and cannot pass for another pod's values": {
			world: world{pools: open, pods: pods(replicas("odd", 1, "3", tooLarge, preferring(1, "team", "blue, red")), replicas("web", 1, "3", in("team", "blue", "red")))},
			show:  lines("team"), want: lines("blue: 1 web", "unplaced: 1 odd")},
		"one pod's values crowd out no other's": {
			world: world{pools: open, pods: pods(replicas("odd", 1, "3", tooLarge, in("tier", numbered("a", 5000)...)), replicas("web", 1, "3", selecting("team", "red"), selecting("tier", "web")))},
			show:  lines("team", "tier"), want: lines("red web: 1 web", "unplaced: 1 odd")},
		"nor do a namespace's": {
			world: world{pools: open, pods: pods(replicas("web", 1, "3", selecting("team", "red")),
				distinct(300, func(i int) podOption {
					return func(p *corev1.Pod) { tooLarge(p); selecting("team", fmt.Sprint("a", i))(p) }
				}))},
			show: lines("team"), want: append(times(300, "unplaced: 1 odd"), "red: 1 web")},
		"nor the pool's own": {
			world: world{pools: pools(pool("p", only("c6i.xlarge"), allowing("team", numbered("t", 500)...))), pods: pods(replicas("web", 1, "3", selecting("team", "t0400")))},
			show:  lines("team"), want: lines("t0400: 1 web")},
	})
}

func TestNoOtherTextOfAPodReachesItsNode(t *testing.T) {
	const mark = "mark"
	marked := replicas(mark, 2, "1", inNamespace(mark), labelled(mark, mark), tolerating(mark), preferring(1, mark, mark), preferring(2, zone, mark),
		onAnyOf(nodeTerm("team", corev1.NodeSelectorOpNotIn, mark)), spreading(mark, anyway), apart(ofApp(mark, mark)), requesting("example.com/"+mark, "0"),
		func(p *corev1.Pod) { p.Annotations = map[string]string{mark: mark} })
	r := world{pools: pools(pool("p", general, anyOf("team"))), pods: pods(marked)}.solve(t)
	if len(r.Nodes) == 0 || len(r.Unplaced) > 0 {
		t.Fatalf("the pods are not placed: %s", reasons(r))
	}
	for _, n := range r.Nodes {
		if text := fmt.Sprint(n.Labels, n.Requirements, n.Requests, n.Charge, n.Zones, n.InstanceTypes); strings.Contains(text, mark) {
			t.Errorf("the claim would have %s", text)
		}
	}
}

func TestReasonThatQuotesAPodFitsInAnEvent(t *testing.T) {
	r := world{pools: pools(pool("p", only("c6i.xlarge"))),
		pods: pods(replicas("odd", 1, "1", onAnyOf(nodeTerm(zone, corev1.NodeSelectorOpIn, numbered("zone", 5000)...))))}.solve(t)
	if got := reasons(r); len(got) > 1024 || !strings.Contains(got, "the pod needs "+zone) || !strings.Contains(got, "the pool offers "+zoneA) {
		t.Errorf("the reason has %d bytes: %.1500s", len(got), got)
	}
}

// countdownContext is a context that ends once it has been asked so many times.
type countdownContext struct {
	context.Context
	left int
}

func (p *countdownContext) Err() error {
	if p.left--; p.left < 0 {
		return context.DeadlineExceeded
	}
	return nil
}

func TestPlannerThatIsStoppedAnywhereReturnsNoPlan(t *testing.T) {
	in := world{
		pools: pools(pool("p", only("c6i.xlarge", "c6i.2xlarge"), limits("cpu", "24"))),
		nodes: nodes(node("old", "c6i.xlarge", zoneA, replicas("db", 1, "1", apart(ofApp("web", hostname))))),
		pods: pods(replicas("web", 9, "2", spreading(zone), preferring(1, zone, "nowhere")),
			distinct(15, func(i int) podOption { return memory(fmt.Sprint(i+1, "00Mi")) })),
	}.input(t)
	const plenty = 1 << 30
	counting := &countdownContext{t.Context(), plenty}
	_, err := planner.Solve(counting, in)
	must(t, err)
	asked := plenty - counting.left
	for left := 0; left < asked; left += 1 + left/20 {
		if plan, err := planner.Solve(&countdownContext{t.Context(), left}, in); plan != nil || !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("stopped at look %d of %d, it returns %v, %v", left, asked, plan, err)
		}
	}
}
