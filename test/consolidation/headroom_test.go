package consolidation

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"pgregory.net/rapid"

	autoscalingv1beta1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1beta1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
)

// bufferCluster is a testCluster with buffers. It plays the provisioner's part for them, between the testCluster's own ticks.
type bufferCluster struct {
	testCluster
	buffers []headroom.Buffer
	layout  headroom.Layout
	// bought counts the nodes that were launched for missing slots, and solves the times that the planner was asked.
	bought, solves int
	own            *consolidate.Search
}

func newBufferCluster(t tester, pool *karpv1.NodePool) *bufferCluster {
	s := &bufferCluster{testCluster: newTestCluster(t, pool), layout: headroom.Layout{}, own: consolidate.NewSearch()}
	// The testCluster's own passes know of no buffers.
	s.nextPass = Epoch.AddDate(1, 0, 0)
	return s
}

func (s *bufferCluster) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("%v", err)
	}
}

func (s *bufferCluster) buffer(w *Workload, replicas int32) {
	b, err := headroom.Resolve(&autoscalingv1beta1.CapacityBuffer{ObjectMeta: w.Template.ObjectMeta,
		Spec: autoscalingv1beta1.CapacityBufferSpec{PodTemplateRef: &autoscalingv1beta1.LocalObjectRef{}, Replicas: &replicas}},
		func(_, _, _ string) (runtime.Object, error) {
			return &corev1.PodTemplate{Template: corev1.PodTemplateSpec{ObjectMeta: w.Template.ObjectMeta, Spec: w.Template.Spec}}, nil
		})
	s.must(err)
	s.buffers = append(s.buffers, b)
}

// addSlots enters the shares of spare pods in the layout, and returns the others.
func (s *bufferCluster) addSlots(node string, shares []planner.Share) []planner.Share {
	return slices.DeleteFunc(slices.Clone(shares), func(share planner.Share) bool {
		buffer, spare := headroom.Of(share.Group.Pod)
		if spare {
			if s.layout[node] == nil {
				s.layout[node] = headroom.Counts{}
			}
			s.layout[node][buffer] += len(share.Names)
		}
		return spare
	})
}

func (s *bufferCluster) apply(plan *planner.Plan) (destinations []*Node) {
	for _, node := range plan.Nodes {
		n := s.Cluster.launch(&node)
		plan.Existing = append(plan.Existing, planner.Placement{NodeName: n.Name, Pods: node.Pods})
	}
	for _, placement := range plan.Existing {
		placement.Pods = s.addSlots(placement.NodeName, placement.Pods)
		destinations = append(destinations, s.reserve(&planner.Plan{Existing: []planner.Placement{placement}}, true)...)
	}
	return destinations
}

func (s *bufferCluster) placeBuffers() {
	result, err := headroom.Place(s.t.Context(), headroom.Request{Input: s.snapshot(), Buffers: s.buffers, Held: s.layout, MaxPods: 1000,
		Solve: func(ctx context.Context, in planner.Input) (*planner.Plan, error) {
			s.solves++
			return planner.Solve(ctx, in)
		}})
	s.must(err)
	if len(result.Obstacles) > 0 {
		s.t.Fatalf("slots are missing: %v", result.Obstacles)
	}
	s.layout, s.bought = result.Layout, s.bought+len(result.Purchases)
	s.apply(&planner.Plan{Nodes: result.Purchases})
}

func (s *bufferCluster) Key(pod *corev1.Pod) nodeless.Key {
	if buffer, spare := headroom.Of(pod); spare {
		return headroom.Key(buffer)
	}
	return s.Cluster.Key(pod)
}

func (s *bufferCluster) AsJudged(pod *corev1.Pod) *corev1.Pod {
	if buffer, spare := headroom.Of(pod); spare {
		return headroom.ByName(s.buffers)[buffer].Pod
	}
	return headroom.Blind(s.Cluster.AsJudged(pod), s.buffers)
}

func (s *bufferCluster) search() {
	in := s.Input()
	in.Pods = s
	for i := range in.Cluster.Nodes {
		node := &in.Cluster.Nodes[i]
		for _, b := range s.buffers {
			node.Pods = append(node.Pods, b.Bound(node.Node.Name, s.layout[node.Node.Name][b.Name])...)
		}
	}
	var err error
	s.Report, err = s.own.Pass(s.t.Context(), in)
	s.must(err)
	s.Backfires = append(s.Backfires, s.Report.Backfires...)
	for _, proposed := range s.Report.Moves {
		m := &move{destinations: s.apply(proposed.Plan), started: s.Now}
		for _, name := range proposed.Nodes {
			m.sources, s.node(name).leaving = append(m.sources, s.node(name)), true
			delete(s.layout, name)
		}
		var claims []string
		for _, n := range m.destinations {
			claims = append(claims, n.Name)
		}
		s.own.Started(proposed, claims, s.Now)
		s.moves, s.Moves = append(s.moves, m), append(s.Moves, proposed)
	}
}

func (s *bufferCluster) play(length time.Duration) {
	for end := s.Now.Add(length); s.Now.Before(end); {
		s.placeBuffers()
		s.search()
		// Only emptiness heeds protection in between, and must leave the nodes with slots.
		for _, n := range s.Nodes {
			n.Protected = len(s.layout[n.Name]) > 0
		}
		s.run(20 * time.Second)
		for _, n := range s.Nodes {
			n.Protected = false
		}
	}
}

func TestSpareRoomIsLeftAlone(t *testing.T) {
	for _, policy := range []karpv1.ConsolidationPolicy{karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized, karpv1.ConsolidationPolicyWhenEmpty} {
		s := newBufferCluster(t, newPool("default", ofTypes("m6i.large")))
		s.Pools[0].Spec.Disruption.ConsolidationPolicy = policy
		s.buffer(s.workload("web", "1500m", "1Gi"), 4)
		s.play(10 * time.Minute)
		s.wantTypes("m6i.large", "m6i.large", "m6i.large", "m6i.large")
		s.wantBlocked(s.Report, s.Nodes[0], consolidate.Headroom, "CapacityBuffer shop/web")
		if s.bought != 4 || s.solves != 1 || len(s.Moves) > 0 {
			t.Errorf("%d launches, %d solves and %d moves", s.bought, s.solves, len(s.Moves))
		}
	}
}

func TestBufferPinsNoWastefulNode(t *testing.T) {
	s := newBufferCluster(t, newPool("default", ofFamilies("m6i")))
	s.launch("m6i.8xlarge")
	s.buffer(s.workload("web", "1500m", "1Gi"), 2)
	s.play(10 * time.Minute)
	if !equal(s.Cost(), 0.192) || s.bought != 0 || len(s.Moves) != 1 || s.Moves[0].Evictions() != 0 {
		t.Errorf("%v are left at $%.3f, after %d moves and %d launches for missing slots", s.types(), s.Cost(), len(s.Moves), s.bought)
	}
}

func TestSpareRoomMovesBeforePodsDo(t *testing.T) {
	s := newBufferCluster(t, newPool("default", ofTypes("m6i.xlarge")))
	web := s.workload("web", "1", "1Gi")
	busy, idle := s.launch("m6i.xlarge", web), s.launch("m6i.xlarge")
	s.buffer(web, 2)
	s.layout[idle.Name] = headroom.Counts{"shop/web": 2}
	s.play(10 * time.Minute)
	if len(s.Nodes) != 1 || s.Nodes[0] != busy || s.Evictions != 0 || s.bought != 0 {
		t.Errorf("%v are left, after %d evictions and %d launches", s.types(), s.Evictions, s.bought)
	}
}

// Counted with the spare pods in its zone, the second replica could join the first.
func TestSparePodsEvenOutNoSpread(t *testing.T) {
	for _, when := range []corev1.UnsatisfiableConstraintAction{corev1.DoNotSchedule, corev1.ScheduleAnyway} {
		pool := newPool("default", ofTypes("m6i.xlarge"))
		pool.Spec.Template.Spec.Requirements = append(pool.Spec.Template.Spec.Requirements, in(corev1.LabelTopologyZone, zones[:2]...))
		s := newBufferCluster(t, pool)
		web := s.workload("web", "1500m", "1Gi", spreadByZone)
		web.Template.Spec.TopologySpreadConstraints[0].WhenUnsatisfiable = when
		web.key = nodeless.KeyOf(web.Template)
		s.launchAs(pool, "m6i.xlarge", zones[0], offering.OnDemand, web)
		s.launchAs(pool, "m6i.xlarge", zones[1], offering.OnDemand, web)
		s.buffer(s.workload("small", "100m", "1Gi", selecting(corev1.LabelTopologyZone, zones[1]), func(pod *corev1.Pod) { pod.Labels = web.Template.Labels }), 2)
		s.layout[s.launchAs(pool, "m6i.xlarge", zones[1], offering.OnDemand, s.workload("pinned", "3", "1Gi", selecting(corev1.LabelTopologyZone, zones[1]))).Name] = headroom.Counts{"shop/small": 2}
		s.play(5 * time.Minute)
		used := map[string]bool{}
		for _, pod := range web.pods {
			used[pod.node.Labels[corev1.LabelTopologyZone]] = true
		}
		if len(used) != 2 || s.Bought+s.bought > 0 {
			t.Errorf("%s: the replicas are in %v, after %d launches", when, slices.Collect(maps.Keys(used)), s.Bought+s.bought)
		}
	}
}

func TestMoveThatCostsSpareRoomIsNotRepeated(t *testing.T) {
	s := newBufferCluster(t, newPool("default", ofTypes("m6i.xlarge")))
	web := s.workload("web", "1", "1Gi")
	busy, idle := s.launch("m6i.xlarge", web), s.launch("m6i.xlarge")
	s.buffer(web, 2)
	s.layout[idle.Name] = headroom.Counts{"shop/web": 2}
	s.play(20 * time.Second)
	busy.Spec.Taints = []corev1.Taint{{Key: "unforeseen", Effect: corev1.TaintEffectNoSchedule}}
	s.play(time.Minute)
	if len(s.Backfires) != 1 || s.Backfires[0].Workload != "shop/CapacityBuffer/web" || s.bought != 1 {
		t.Errorf("the backfires are %+v, after %d launches", s.Backfires, s.bought)
	}
}

func TestBuffersAndConsolidationSettle(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newBufferCluster(t, newPool("default", ofTypes("m6i.large", "m6i.xlarge", "m6i.2xlarge")))
		s.Pools[0].Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "100%"}}
		rules := []func(*corev1.Pod){func(*corev1.Pod) {}, spreadByZone, onePer(corev1.LabelHostname)}
		for i := range rapid.IntRange(1, 2).Draw(t, "workloads") {
			w := s.workload(fmt.Sprint("app", i), rapid.SampledFrom([]string{"500m", "1", "1500m"}).Draw(t, "cpu"), "1Gi", rules[rapid.IntRange(0, 2).Draw(t, "rule")])
			for n := range rapid.IntRange(1, 3).Draw(t, "replicas") {
				s.launchAs(s.Pools[0], "m6i.2xlarge", zones[n], offering.OnDemand, w)
			}
			s.buffer(w, rapid.Int32Range(1, 4).Draw(t, "spare"))
		}
		s.placeBuffers()
		bought, cost := s.bought, s.Cost()
		s.play(5 * time.Minute)
		if s.bought > bought || s.Bought > 0 || s.Pending() > 0 || !s.Busy() && s.Cost() > cost+1e-9 {
			t.Fatalf("%d nodes were bought again for spare room and %d for pods; the cost went from $%.3f to $%.3f", s.bought-bought, s.Bought, cost, s.Cost())
		}
	})
}

func TestPlanIsExtendedBySpareRoom(t *testing.T) {
	s := newBufferCluster(t, newPool("default", ofTypes("m6i.xlarge")))
	web := s.workload("web", "1", "1Gi")
	s.buffer(web, 4)
	input := s.snapshot()
	input.Groups = []nodeless.Group{{Key: web.key, Pod: web.Template, Names: []string{"web-0"}}}
	plan, err := planner.Solve(t.Context(), input)
	s.must(err)
	both, err := headroom.Extend(t.Context(), input, plan, s.buffers)
	s.must(err)
	if len(both.Nodes) != 2 || len(both.Nodes[0].Pods) != 2 || both.Nodes[0].Requests.Cpu().Value() != 3 || len(plan.Nodes[0].Pods) != 1 {
		t.Errorf("the plan %+v became %+v", plan, both)
	}
}

// A large buffer is placed over many passes, each of which must accept the slots of those before.
func TestLargeSpreadBufferSettles(t *testing.T) {
	s := newBufferCluster(t, newPool("default", ofTypes("m6i.4xlarge")))
	s.buffer(s.workload("web", "500m", "1Gi", spreadByZone), 2790)
	for range 5 {
		s.placeBuffers()
	}
	// A node holds 31.
	if s.solves != 3 || s.bought != 90 {
		t.Errorf("%d solves bought %d nodes", s.solves, s.bought)
	}
}

func BenchmarkSpareRoomCheck(b *testing.B) {
	s := newBufferCluster(b, newPool("default", ofTypes("m6i.4xlarge")))
	web := s.workload("web", "500m", "1Gi", spreadByZone)
	for n := range 999 {
		node := s.launchAs(s.Pools[0], "m6i.4xlarge", zones[n%3], offering.OnDemand, slices.Repeat([]*Workload{web}, 29)...)
		s.layout[node.Name] = headroom.Counts{"shop/web": 2}
	}
	s.buffer(web, 2*999)
	for b.Loop() {
		s.placeBuffers()
	}
	if s.solves > 0 {
		b.Errorf("the planner was asked %d times", s.solves)
	}
}
