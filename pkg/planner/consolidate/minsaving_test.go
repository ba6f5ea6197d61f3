package consolidate

import (
	"math"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/pack"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/trend"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

func TestTimeAloneSeldomHasALargeClusterSearchedAgain(t *testing.T) {
	const life = 720 * time.Hour
	began := time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)
	// Each of these dates something of a node within the hour before the test begins.
	launched := func(n *node, _ *history, at time.Time) {
		n.Claim.CreationTimestamp, n.Claim.Spec.ExpireAfter = metav1.NewTime(at), karpv1.Duration(life.String())
	}
	quiet := func(n *node, _ *history, at time.Time) { n.QuietAt = at }
	moved := func(n *node, h *history, at time.Time) {
		pod := n.ownPods[0].Pod
		pod.CreationTimestamp = metav1.NewTime(at)
		pod.OwnerReferences = []metav1.OwnerReference{{Name: n.name, Controller: new(true)}}
		h.moves = append(h.moves, &moveRecord{baseline: baseline{replicas: map[workload.ID]int{workload.ControllerID(pod): 1}}, started: at.Add(-time.Second), ended: at})
	}
	for name, tt := range map[string]struct {
		nodes                  int
		date                   func(*node, *history, time.Time)
		span                   time.Duration
		minChanges, maxChanges int
	}{
		"nodes age":                           {500, launched, life / 10, 1, 10},
		"nodes grow steady":                   {500, quiet, 2 * time.Hour, 3, 3},
		"moves are forgotten":                 {500, moved, 2 * time.Hour, 3, 3},
		"a small cluster's nodes grow steady": {20, quiet, 2 * time.Hour, 20, 20},
		"a small cluster's moves are past":    {20, moved, 2 * time.Hour, 20, 20},
	} {
		l, past := &layout{clusterState: &clusterState{}}, &history{workloadOf: func(pod *corev1.Pod) workload.ID { return workload.ControllerID(pod) }}
		only := &pool{Pool: planner.Pool{NodePool: &karpv1.NodePool{}}, price: float64(tt.nodes), pods: 30 * tt.nodes}
		for i := range tt.nodes {
			n := &node{Managed: Managed{Claim: &karpv1.NodeClaim{}}, name: strconv.Itoa(i), pool: only, candidate: true, price: 1}
			n.Claim.Spec.ExpireAfter = karpv1.Never
			for range 30 {
				n.ownPods = append(n.ownPods, &movablePod{Pod: &corev1.Pod{}})
			}
			tt.date(n, past, began.Add(-time.Duration(i)*time.Hour/time.Duration(tt.nodes)))
			l.candidates, l.existing = append(l.candidates, n), append(l.existing, &layoutNode{node: n, template: &model.Template{}, free: make(pack.Vector, 1)})
		}
		changes, last := -1, fingerprint(0)
		for l.Now = began; l.Now.Sub(began) < tt.span; l.Now = l.Now.Add(tt.span / 120) {
			past.update(l.clusterState)
			l.setMinSavings(past)
			if current := l.fingerprint(); current != last {
				changes, last = changes+1, current
			}
		}
		if changes < tt.minChanges || changes > tt.maxChanges {
			t.Errorf("%s: in %s the fingerprint changed %d times, want %d to %d", name, tt.span, changes, tt.minChanges, tt.maxChanges)
		}
	}
}

func TestSavingThatEndsSoonMustBeLarger(t *testing.T) {
	now := time.Unix(1e9, 0)
	minSaving := func(turnover, quiet time.Duration) float64 {
		n := &node{price: 10, pool: &pool{price: 100, pods: 100, forecast: trend.Forecast{Turnover: turnover}}}
		n.QuietAt = now.Add(-quiet)
		return n.minSavingFor(100, now)
	}
	for _, c := range []struct {
		turnover, quiet time.Duration
		factor          float64
	}{{3 * time.Hour, 0, 1}, {10 * time.Minute, 0, 6}, {time.Minute, 0, 8}, {time.Minute, 30 * time.Minute, 2}} {
		if got := minSaving(c.turnover, c.quiet) / minSaving(0, 0); math.Abs(got-c.factor) > 1e-9 {
			t.Errorf("with a turnover of %s, a node that has been quiet for %s must save %.2f times as much, want %.0f", c.turnover, c.quiet, got, c.factor)
		}
	}
}

func TestReplacementMustSaveMoreWhereSavingsEndSoon(t *testing.T) {
	n := &node{price: 0.6, minSaving: 0.1, pool: &pool{}, turnover: 1}
	if blocked := checkSaving([]*node{n}, 0.3); blocked != nil {
		t.Errorf("at rest, half the price is refused: %s", blocked)
	}
	n.turnover = 3
	if checkSaving([]*node{n}, 0.3) == nil || checkSaving([]*node{n}, 0.1) != nil || checkSaving([]*node{n}, 0) != nil {
		t.Error("with pods coming and going, only a much smaller replacement, or none, is worth the move")
	}
}
