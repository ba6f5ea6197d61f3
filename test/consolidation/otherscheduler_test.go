package consolidation

import (
	"testing"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
)

// The default scheduler would put the small pod on the emptier node, which only the large one needs.
func TestOtherSchedulersPodsGetAMargin(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofTypes("m6i.xlarge")))
	s.OtherScheduler = true
	n := s.launch("m6i.xlarge", s.workload("small", "1000m", "1Gi"), s.workload("large", "2500m", "1Gi"))
	protected(s.launch("m6i.xlarge", s.workload("b", "1000m", "1Gi")))
	protected(s.launch("m6i.xlarge", s.workload("c", "2500m", "1Gi")))
	s.run(time.Hour)
	if s.wantBlocked(s.Report, n, consolidate.NoMargin, "shop/large-"); s.Evictions > 0 {
		t.Errorf("%d evictions", s.Evictions)
	}
}

func TestOtherSchedulersPodsAreKeptOffTheNodesThatGoNext(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofTypes("m6i.xlarge")))
	s.OtherScheduler = true
	w := s.workload("web", "900m", "1Gi")
	for range 12 {
		s.launch("m6i.xlarge", w)
	}
	s.run(10 * time.Minute)
	if s.wantTypes("m6i.xlarge", "m6i.xlarge", "m6i.xlarge"); s.Evictions != 9 || len(s.Report.ToTaint) > 0 {
		t.Errorf("%d evictions removed 9 nodes of one pod each, and %v are still tainted", s.Evictions, s.Report.ToTaint)
	}
}

// The room is taken whenever the pod is evicted, by something that the search cannot see.
func TestBackfiresAreBackedOffFrom(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofTypes("m6i.xlarge")))
	s.OtherScheduler = true
	s.launch("m6i.xlarge", s.workload("web", "2", "1Gi"))
	destination := protected(s.launch("m6i.xlarge", s.workload("db", "1", "1Gi")))
	competitor := s.workload("competitor", "2", "1Gi")
	for range 3 * 60 * 60 {
		s.run(time.Second)
		draining := len(s.moves) > 0
		if draining && competitor.Replicas == 0 {
			competitor.Replicas = 1
			s.bind(s.create(competitor), destination)
		} else if !s.Busy() && s.Pending() == 0 {
			competitor.Replicas = 0
		}
	}
	// The backoffs are of 10, 20, 40, 80 and 160 minutes.
	if s.Evictions != 5 || len(s.Backfires) != 5 || s.Backfires[0].Workload != "shop/ReplicaSet/web" {
		t.Errorf("%d evictions in three hours, and the backfires %+v", s.Evictions, s.Backfires)
	}
}

func TestScaleUpIsNoBackfire(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofTypes("m6i.xlarge")))
	w := s.workload("web", "1900m", "1Gi")
	s.launch("m6i.xlarge", w)
	s.launch("m6i.xlarge", w)
	s.run(5 * time.Second)
	w.Replicas = 4
	s.run(2 * time.Minute)
	if s.Evictions != 1 || s.Bought != 1 || len(s.Backfires) > 0 {
		t.Errorf("%d evictions, %d launches and the backfires %+v", s.Evictions, s.Bought, s.Backfires)
	}
}

// The default scheduler knows nothing of drift, and prefers the emptier node. No room is reserved on such a node, so a
// move that counted on it would be begun and abandoned again and again.
func TestNoMoveSendsOtherSchedulersPodsToADriftedNode(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofTypes("m6i.large", "m6i.xlarge")))
	s.OtherScheduler = true
	source := s.launch("m6i.xlarge", s.workload("web", "500m", "1Gi"))
	protected(s.launch("m6i.xlarge", s.workload("fuller", "2", "8Gi")))
	drifted := protected(s.launch("m6i.xlarge", s.workload("emptier", "100m", "1Gi")))
	in := s.Input()
	condition.SetTrue(in.Managed[drifted.Name].Claim, karpv1.ConditionDrifted, s.Now)
	report, err := consolidate.NewSearch().Pass(t.Context(), in)
	if err != nil {
		t.Fatal(err)
	}
	s.wantBlocked(report, source, consolidate.NoMargin, "shop/web-")
}

// The budget lets one node go at a time. The two pods leave less than the margin of the node that is bought for them.
func TestMergeOfOtherSchedulersPodsIsFinishedOnTheNodeBoughtForIt(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofTypes("c6i.xlarge", "c6i.2xlarge")))
	s.OtherScheduler = true
	s.launch("c6i.2xlarge", s.workload("a", "4500m", "1Gi"))
	s.launch("c6i.xlarge", s.workload("b", "3300m", "1Gi"))
	s.run(2 * time.Hour)
	if s.wantTypes("c6i.2xlarge"); s.Evictions != 2 {
		t.Errorf("it took %d evictions", s.Evictions)
	}
}

func TestNodeThatCannotBeDeletedForWantOfAMarginIsMadeSmaller(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofTypes("m6i.xlarge", "m6i.4xlarge")))
	s.OtherScheduler = true
	s.launch("m6i.4xlarge", s.workload("small", "1000m", "1Gi"), s.workload("large", "2500m", "1Gi"))
	protected(s.launch("m6i.xlarge", s.workload("b", "1000m", "1Gi")))
	protected(s.launch("m6i.xlarge", s.workload("c", "2500m", "1Gi")))
	s.run(time.Hour)
	// Only one of the pods goes to the smaller node, and by itself it can be moved on safely.
	if s.wantTypes("m6i.xlarge", "m6i.xlarge"); s.Evictions != 3 {
		t.Errorf("it took %d evictions", s.Evictions)
	}
}
