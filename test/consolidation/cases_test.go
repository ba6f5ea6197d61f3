package consolidation

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
)

func (s testCluster) wantTypes(want ...string) {
	s.t.Helper()
	if got := s.types(); !slices.Equal(got, want) || s.Pending() > 0 {
		s.t.Fatalf("the nodes are %.200s with %d pods pending, want %.200s; the last report has %.900s", fmt.Sprint(got), s.Pending(), fmt.Sprint(want), fmt.Sprint(s.Report.Blocked))
	}
}

func (s testCluster) wantBlocked(report *consolidate.Report, n *Node, cause consolidate.Cause, fragments ...string) {
	s.t.Helper()
	blocked := report.Blocked[n.Name]
	if blocked.Cause != cause || slices.ContainsFunc(fragments, func(f string) bool { return !strings.Contains(blocked.Message, f) }) {
		s.t.Fatalf("the node of %v stays for %+v, want %s with %q", n.Pods(), blocked, cause, fragments)
	}
}

func equal(a, b float64) bool { return math.Abs(a-b) < 1e-9 }

func protected(n *Node) *Node {
	n.Protected = true
	return n
}

func TestPlanIsKept(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofTypes("m6i.xlarge")))
	s.launch("m6i.xlarge", s.workload("small", "1000m", "1Gi"), s.workload("large", "2500m", "1Gi"))
	b := protected(s.launch("m6i.xlarge", s.workload("b", "1320m", "1Gi")))
	c := protected(s.launch("m6i.xlarge", s.workload("c", "2820m", "1Gi")))
	s.run(24 * time.Hour)
	s.wantTypes("m6i.xlarge", "m6i.xlarge")
	if !slices.Equal(b.Pods(), []string{"b", "large"}) || !slices.Equal(c.Pods(), []string{"c", "small"}) || s.Evictions != 2 || s.Bought != 0 {
		t.Errorf("B runs %v and C %v, after %d evictions and %d launches", b.Pods(), c.Pods(), s.Evictions, s.Bought)
	}
}

func TestSplitBigNode(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofFamilies("c6i")))
	w := s.workload("web", "3", "1Gi")
	s.launch("c6i.4xlarge", w, w, w)
	s.run(5 * time.Minute)
	if len(s.Nodes) < 2 || !equal(s.Cost(), 0.51) || len(s.Moves) != 1 || s.Evictions != 3 {
		t.Errorf("%d moves left %v at $%.3f, after %d evictions", len(s.Moves), s.types(), s.Cost(), s.Evictions)
	}
}

// The pool's default budget lets only one of the two go at a time, so the merge is made in two moves.
func TestOneMergeIsFoundAmongManyPools(t *testing.T) {
	for _, name := range []string{"a-needle", "z-needle"} {
		t.Run(name, func(t *testing.T) {
			pools := []*karpv1.NodePool{newPool(name, ofTypes("m6i.2xlarge", "r6i.2xlarge"))}
			for i := range 20 {
				pool := newPool(fmt.Sprintf("hay%02d", i), ofTypes("m6i.xlarge"))
				pool.Spec.Template.Spec.Taints = []corev1.Taint{{Key: pool.Name, Effect: corev1.TaintEffectNoSchedule}}
				pools = append(pools, pool)
			}
			s := newTestCluster(t, pools...)
			needle := s.workload("needle", "3", "25Gi")
			s.launch("m6i.2xlarge", needle)
			s.launch("m6i.2xlarge", needle)
			for _, pool := range pools[1:] {
				hay := s.workload(pool.Name, "2", "1Gi", selecting(karpv1.LabelNodePool, pool.Name), func(pod *corev1.Pod) {
					pod.Spec.Tolerations = []corev1.Toleration{{Key: pool.Name, Operator: corev1.TolerationOpExists}}
				})
				for range 35 {
					s.launchAs(pool, "m6i.xlarge", zones[0], offering.OnDemand, hay)
				}
			}
			s.run(90 * time.Second)
			s.wantTypes(append(slices.Repeat([]string{"m6i.xlarge"}, 700), "r6i.2xlarge")...)
			if first := s.Moves[0]; s.Evictions != 2 || len(first.Next) != 1 || !equal(first.Saving(), 0.768-0.504) {
				t.Errorf("%d evictions, and the first move is %+v", s.Evictions, first)
			}
		})
	}
}

func TestReplacementSoldOut(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofTypes("m6i.2xlarge", "r6i.2xlarge", "r6i.4xlarge")))
	n := s.launch("r6i.2xlarge", s.workload("db", "6", "20Gi"))
	planned := s.dryRun().Moves[0]
	if offered := planned.Plan.Nodes[0].InstanceTypes; !slices.Equal(offered, []string{"m6i.2xlarge"}) {
		t.Errorf("Fleet is offered %v, of which only m6i.2xlarge is cheaper", offered)
	}

	onSale := s.Types
	s.Types = slices.Clone(onSale)
	for i := range s.Types {
		if it := &s.Types[i]; it.Name == "m6i.2xlarge" {
			it.Offerings = slices.Clone(it.Offerings)
			for j := range it.Offerings {
				it.Offerings[j].Unavailable = "sold out"
			}
		}
	}
	if _, err := planned.Confirm(t.Context(), s.inputWithout(n)); err == nil || !strings.Contains(err.Error(), "no longer on sale") {
		t.Errorf("the move that was planned before is confirmed with %v", err)
	}
	s.run(time.Hour)
	s.wantTypes("r6i.2xlarge")
	s.wantBlocked(s.Report, n, consolidate.NoCheaperReplacement)

	s.Types = onSale
	s.run(2 * time.Minute)
	s.wantTypes("m6i.2xlarge")
}

func TestSayWhy(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofTypes("m6i.xlarge")))
	guarded := s.workload("guarded", "1", "1Gi")
	guarded.MaxUnavailable = new(0)
	budgeted := s.launch("m6i.xlarge", guarded)
	pinned := s.launch("m6i.xlarge", s.workload("pinned", "3500m", "1Gi", selecting("disk", "fast")))
	pinned.Labels["disk"] = "fast"
	full := s.launch("m6i.xlarge", s.workload("full", "3500m", "1Gi"))
	spare := s.launch("m6i.xlarge", s.workload("spare", "1", "1Gi"))

	report := s.dryRun()
	s.wantBlocked(report, budgeted, consolidate.DisruptionBudget, "guarded")
	s.wantBlocked(report, pinned, consolidate.NoRoom, "shop/pinned-", "disk")
	s.wantBlocked(report, full, consolidate.NoCheaperReplacement, "$0.1920")
	if len(report.Moves) != 1 || !slices.Equal(report.Moves[0].Nodes, []string{spare.Name}) || !equal(report.Moves[0].Saving(), 0.192) ||
		report.Moves[0].Plan.Existing[0].NodeName != budgeted.Name || len(report.Blocked) != 3 {
		t.Errorf("the report is %+v", report)
	}
}
