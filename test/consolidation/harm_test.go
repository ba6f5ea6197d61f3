package consolidation

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

func ready(w *Workload) int {
	return len(slices.DeleteFunc(objects(w.pods), func(pod *corev1.Pod) bool { return !workload.Serves(pod) }))
}

func TestAtMostAQuarterIsLostToSuccessorsThatAreNeverReady(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofTypes("m6i.xlarge")))
	s.Pools[0].Spec.Disruption.Budgets[0].Nodes = "100%"
	w := s.workload("web", "100m", "256Mi")
	for range 20 {
		s.launch("m6i.xlarge", w, w, w)
	}
	w.NeverReady = true
	for range 4 {
		s.search = consolidate.NewSearch()
		s.run(10 * time.Minute)
	}
	if ready(w) != 45 {
		t.Fatalf("%d of 60 replicas are Ready, want 45", ready(w))
	}
	w.NeverReady = false
	s.run(30 * time.Minute)
	s.wantTypes("m6i.xlarge", "m6i.xlarge")
}

func TestNoMorePodsAreMovedWhileASuccessorFailsToStart(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofTypes("m6i.xlarge")))
	s.Pools[0].Spec.Disruption.Budgets[0].Nodes = "1"
	w := s.workload("web", "100m", "256Mi")
	// This budget would let every replica go.
	w.MaxUnavailable = new(30)
	for range 30 {
		s.launch("m6i.xlarge", w)
	}
	w.NeverReady = true
	s.run(80 * time.Second)
	early := s.Evictions
	if s.run(3 * time.Hour); early == 0 || s.Evictions > early {
		t.Fatalf("%d evictions have followed the first %d, although no moved pod got Ready", s.Evictions-early, early)
	}
	if !slices.ContainsFunc(s.Nodes, func(n *Node) bool { return s.Report.Blocked[n.Name].Cause == consolidate.Recovering }) {
		t.Errorf("no node stays for the successors: %v", s.Report.Blocked)
	}
	w.NeverReady = false
	s.run(30 * time.Minute)
	s.wantTypes("m6i.xlarge")
}

func TestNoPodIsMovedWhileThoseOfManyWorkloadsFailToStart(t *testing.T) {
	const nodes = 60
	s := newTestCluster(t, newPool("default", ofTypes("m6i.xlarge")))
	s.Pools[0].Spec.Disruption.Budgets[0].Nodes = "1"
	for i := range nodes {
		w := s.workload(fmt.Sprint("app-", i), "100m", "256Mi")
		s.launch("m6i.xlarge", w)
		w.NeverReady = true
	}
	if s.run(20 * time.Minute); s.Evictions < 5 || s.Evictions > 15 {
		t.Fatalf("%d of %d workloads were moved although none came back, want five and one more minute's", s.Evictions, nodes)
	}
	for _, n := range s.Nodes {
		if !n.leaving {
			s.wantBlocked(s.Report, n, consolidate.Stopped)
		}
	}
	for _, w := range s.Workloads {
		w.NeverReady = false
	}
	if s.run(30 * time.Minute); len(s.Nodes) > 2 {
		t.Errorf("%d nodes are left after the pods have started", len(s.Nodes))
	}
}

func TestReplicasThatNeedEachOtherAreMovedOnlyIfTheyMayGoTogether(t *testing.T) {
	for _, tt := range []struct {
		maxUnavailable *int
		want           string
	}{{nil, "m6i.2xlarge"}, {new(1), "m6i.2xlarge"}, {new(3), "m6i.large"}} {
		s := newTestCluster(t, newPool("default", ofTypes("m6i.large", "m6i.2xlarge")))
		w := s.workload("cache", "400m", "256Mi", near("cache", corev1.LabelHostname))
		w.MaxUnavailable = tt.maxUnavailable
		n := s.launch("m6i.2xlarge", w, w, w)
		s.run(5 * time.Minute)
		if s.wantTypes(tt.want); ready(w) != 3 {
			t.Errorf("%d replicas are Ready", ready(w))
		}
		if tt.want == "m6i.2xlarge" {
			s.wantBlocked(s.Report, n, consolidate.EvictionOrder, "only 1 at a time")
		}
	}
}

func TestEmptyNodeGoesAndNotItsTwin(t *testing.T) {
	for emptyFirst := range 2 {
		for _, after := range []karpv1.Duration{"0s", "30s"} {
			s := newTestCluster(t, newPool("default", ofTypes("m6i.large")))
			s.Pools[0].Spec.Disruption.ConsolidateAfter = after
			workloads := [][]*Workload{{s.workload("web", "1", "1Gi")}, nil}
			s.launch("m6i.large", workloads[emptyFirst]...)
			s.launch("m6i.large", workloads[1-emptyFirst]...)
			// The empty node cannot go just now, and must not be filled for that.
			in := s.Input()
			empty := s.Nodes[1-emptyFirst]
			in.Now = in.Now.Add(time.Minute)
			in.Managed[empty.Name] = consolidate.Managed{Claim: empty.Claim, Obstacle: &consolidate.Blocked{Cause: consolidate.Busy}}
			if report, err := consolidate.NewSearch().Pass(t.Context(), in); err != nil || len(report.Moves) > 0 {
				t.Fatalf("the pod is moved to the empty node: %v", err)
			}
			s.run(2 * time.Minute)
			if s.wantTypes("m6i.large"); s.Evictions > 0 {
				t.Errorf("%d evictions", s.Evictions)
			}
		}
	}
}

func TestStatefulSetsPodMustSaveMore(t *testing.T) {
	for kind, want := range map[string]string{workload.KindReplicaSet: "m6a.4xlarge", workload.KindStatefulSet: "m6i.4xlarge"} {
		s := newTestCluster(t, newPool("default", ofTypes("m6i.4xlarge", "m6a.4xlarge")))
		w := s.workload("db", "12", "1Gi")
		w.Template.OwnerReferences[0].Kind = kind
		s.launch("m6i.4xlarge", w)
		s.run(2 * time.Hour)
		s.wantTypes(want)
	}
}

func TestScaleUpThatIsOverBeforeTheNextPassIsNoBackfire(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofTypes("m6i.xlarge")))
	w := s.workload("web", "1900m", "1Gi")
	s.launch("m6i.xlarge", w)
	s.launch("m6i.xlarge", w)
	s.run(5 * time.Second)
	s.nextPass = s.Now.Add(45 * time.Second)
	w.Replicas = 4
	s.run(40 * time.Second)
	// The pods of the new node stay, and the workload has as many as before.
	w.Replicas = 2
	for _, pod := range slices.Clone(s.Nodes[0].pods) {
		s.remove(pod)
	}
	if s.run(time.Minute); s.Bought != 1 || len(s.Backfires) > 0 {
		t.Errorf("%d launches and the backfires %+v", s.Bought, s.Backfires)
	}
}

// withPlugin are the filters of a profile that has a plugin which plans leave out.
type withPlugin struct{ planner.Filters }

func (f withPlugin) View(pod *corev1.Pod) planner.View {
	view := f.Filters.View(pod)
	view.Unasked = "Licences"
	return view
}

func TestNoPodIsMovedOnTheWordOfFiltersThatWereNotAsked(t *testing.T) {
	s := newTestCluster(t, newPool("default", ofTypes("m6i.large", "m6i.2xlarge")))
	n := s.launch("m6i.2xlarge", s.workload("web", "1", "1Gi"))
	in := s.Input()
	in.Filters = withPlugin{in.Filters}
	report, err := consolidate.NewSearch().Pass(t.Context(), in)
	if err != nil {
		t.Fatal(err)
	}
	s.wantBlocked(report, n, consolidate.UnaskedFilter, "Licences")
}
