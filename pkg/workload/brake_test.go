package workload_test

import (
	"maps"
	"strconv"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

const web workload.ID = "shop/Deployment/web"

func brakeOn(o *objects, pod *corev1.Pod) byMotive {
	return ask(func(m workload.Motive) error {
		return o.view().Brake(pod, workload.Drain{Motive: m, Began: now, ForcedAt: now})
	})
}

func TestBrake(t *testing.T) {
	const short, recovering = workload.CauseUnavailable, workload.CauseRecovering
	for name, c := range map[string]struct {
		replicas int32
		// The last of the pods is the one to be evicted.
		pods   string
		record *workload.Record
		pdb    bool
		want   byMotive
	}{
		"one of one":                    {replicas: 1, pods: "R"},
		"the second of five":            {replicas: 5, pods: "sRRRR"},
		"the third of five":             {replicas: 5, pods: "ssRRR", want: byMotive{short, short, short}},
		"the third, under a PDB":        {replicas: 5, pods: "ssRRR", pdb: true},
		"one that is not Ready":         {replicas: 2, pods: "us"},
		"broken before":                 {replicas: 4, pods: "uuRR", want: byMotive{"", "", short}},
		"broken before, one moved":      {replicas: 4, pods: "uusR", record: &workload.Record{Ready: 2}, want: byMotive{short, short, short}},
		"a successor fails":             {replicas: 8, pods: "uRRRRRRR", record: &workload.Record{Ready: 8}, want: byMotive{"", recovering, recovering}},
		"a successor fails, a PDB":      {replicas: 8, pods: "uRRRRRRR", record: &workload.Record{Ready: 8}, pdb: true, want: byMotive{"", recovering, recovering}},
		"a successor is about to exist": {replicas: 8, pods: "tRRRRRRR", record: &workload.Record{Ready: 8, Since: now}, want: byMotive{"", short, short}},
		"a successor never exists":      {replicas: 8, pods: "RRRRRRR", record: &workload.Record{Ready: 8}, want: byMotive{"", recovering, recovering}},
		"scaled down since":             {replicas: 2, pods: "RR", record: &workload.Record{Ready: 8}},
		"must go together":              {replicas: 3, pods: "ssR", record: &workload.Record{Ready: 3, AtOnce: 3}, want: byMotive{"", "", short}},
	} {
		o := &objects{}
		o.replicaSet("web-1", c.replicas, c.replicas)
		pod := o.add("ReplicaSet", "web-1", c.pods)
		if c.record != nil {
			o.records = workload.Records{web: *c.record}
		}
		if c.pdb {
			o.pdbs = []*policyv1.PodDisruptionBudget{{Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}}}}
		}
		if got := brakeOn(o, pod); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestReplicaSetsOfARolloutShareOneLimit(t *testing.T) {
	for pods, want := range map[string]workload.Cause{"ss": workload.CauseUnavailable, "sR": ""} {
		o := &objects{}
		o.replicaSet("web-1", 3, 4)
		o.replicaSet("web-2", 2, 4)
		o.add("ReplicaSet", "web-2", pods)
		pod := o.add("ReplicaSet", "web-1", "RRR")
		if got := causeOf(o.view().BrakeNode([]*corev1.Pod{pod}, workload.Saving)); got != want {
			t.Errorf("with the new pods %s: got %q, want %q", pods, got, want)
		}
	}
}

func TestOrderedStatefulSetLosesNoPodBehindOneThatIsNotReady(t *testing.T) {
	for policy, want := range map[appsv1.PodManagementPolicyType]workload.Cause{appsv1.OrderedReadyPodManagement: workload.CauseUnavailable, appsv1.ParallelPodManagement: ""} {
		set := &appsv1.StatefulSet{ObjectMeta: named("db"), Spec: appsv1.StatefulSetSpec{Replicas: new(int32(8)), PodManagementPolicy: policy}}
		o := &objects{controllers: []*workload.Controller{workload.FromStatefulSet(set)}}
		last := o.add("StatefulSet", "db", "RuRRRRRR")
		if first, got := brakeOn(o, o.pods[0]), brakeOn(o, last); first != (byMotive{}) || got != (byMotive{want, want, want}) {
			t.Errorf("%s: the first pod gets %q and the last %q", policy, first, got)
		}
		if err := o.view().BrakeNode(o.pods, workload.Renewal); err != nil {
			t.Errorf("%s: the node of the pod that is not Ready cannot be replaced: %v", policy, err)
		}
	}
}

func TestOrderedReplicasWithVolumesAndASpreadGoOneAtATime(t *testing.T) {
	for _, c := range []struct {
		pods   string
		pinned bool
		want   workload.Cause
	}{
		{"RRRRRRRt", true, workload.CauseUnavailable},
		{"RRRRRRR", true, workload.CauseUnavailable},
		{"RRRRRRRR", true, ""},
		{"RRRRRRRt", false, ""},
	} {
		o := orderedSetOfEight(c.pods, c.pinned)
		if got := brakeOn(o, o.pods[0])[workload.Renewal]; got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestOrderedReplicasWithVolumesAndASpreadGoInOrderEvenIfNotReady(t *testing.T) {
	for _, c := range []struct {
		pods    string
		ordinal int
		pinned  bool
		want    workload.Cause
	}{
		{"RuuRRRRR", 1, true, ""},
		{"RuuRRRRR", 2, true, workload.CauseUnavailable},
		{"RtuRRRRR", 2, true, workload.CauseUnavailable},
		{"RutRRRRR", 1, true, workload.CauseUnavailable},
		{"RutRRRRR", 2, true, ""},
		{"RuuRRRRR", 2, false, ""},
	} {
		o := orderedSetOfEight(c.pods, c.pinned)
		if got := brakeOn(o, o.pods[c.ordinal]); got[workload.Renewal] != c.want || got[workload.Saving] != c.want || got[workload.Forced] != "" {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestPinnedReplicaStaysWhileAPendingOneCouldTakeItsPlace(t *testing.T) {
	for _, pending := range []bool{true, false} {
		o := orderedSetOfEight("RRRRRRRu", true)
		o.controllers[0].Ordered = false
		if pending {
			o.pods[7].Spec.NodeName = ""
		}
		if err := o.view().BrakeNode(o.pods[:1], workload.Renewal); (err != nil) != pending {
			t.Errorf("with the last replica pending (%t), the node gets %v", pending, err)
		}
		if got := brakeOn(o, o.pods[0])[workload.Renewal]; got != "" {
			t.Errorf("a drain that has begun is held up by %q", got)
		}
	}
}

// orderedSetOfEight has a required spread. Its pods are pinned by volumes, or have none.
func orderedSetOfEight(pods string, pinned bool) *objects {
	set := &appsv1.StatefulSet{ObjectMeta: named("db"), Spec: appsv1.StatefulSetSpec{Replicas: new(int32(8)), PodManagementPolicy: appsv1.OrderedReadyPodManagement}}
	o := &objects{controllers: []*workload.Controller{workload.FromStatefulSet(set)}}
	o.add("StatefulSet", "db", pods)
	for _, pod := range o.pods {
		pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{WhenUnsatisfiable: corev1.DoNotSchedule}}
		if pinned {
			pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{}}}}
		}
	}
	return o
}

func TestRecordLastsUntilTheWorkloadHasRecovered(t *testing.T) {
	nothingLeaves := func(*corev1.Pod) bool { return false }
	for name, c := range map[string]struct {
		kind, pods string
		age        time.Duration
		settled    bool
	}{
		"recovered":                    {"CloneSet", "RR", 0, true},
		"Ready only just now":          {"CloneSet", "Rr", 0, false},
		"not Ready for a week":         {"CloneSet", "Ru", 7 * 24 * time.Hour, false},
		"missing":                      {"CloneSet", "R", 30 * time.Minute, false},
		"missing, or else scaled down": {"CloneSet", "R", 2 * time.Hour, true},
		"deleted":                      {"StatefulSet", "t", 0, true},
	} {
		id := workload.NewID("shop", c.kind, "app")
		o := &objects{records: workload.Records{id: {Ready: 2, Since: now.Add(-c.age)}}}
		o.add(c.kind, "app", c.pods)
		if got := len(o.view().Review(o.records, nothingLeaves)) == 0; got != c.settled || len(o.view().Review(o.records, func(*corev1.Pod) bool { return true })) == 0 {
			t.Errorf("%s: settled is %t", name, got)
		}
	}
}

func TestRecordFollowsAScaleDown(t *testing.T) {
	o := &objects{records: workload.Records{web: {Ready: 8}}}
	o.replicaSet("web-1", 2, 2)
	o.add("ReplicaSet", "web-1", "Rr")
	if got := o.view().Review(o.records, func(*corev1.Pod) bool { return false })[web].Ready; got != 2 {
		t.Errorf("%d replicas are still expected", got)
	}
}

func TestOnlyRealFailuresCountTowardsTheStop(t *testing.T) {
	for name, c := range map[string]struct {
		kind, pods string
		fails      bool
	}{
		"a successor is not Ready":          {"ReplicaSet", "Ru", true},
		"a successor is not created":        {"ReplicaSet", "R", true},
		"a pod has just been evicted":       {"ReplicaSet", "Rt", false},
		"a Job backs off":                   {"Job", "R", false},
		"another controller's is not Ready": {"Workflow", "Ru", true},
		"another controller's have ended":   {"Workflow", "", false},
	} {
		id := workload.NewID("shop", c.kind, "app")
		o := &objects{records: workload.Records{id: {Ready: 2, Since: now.Add(-5 * time.Minute)}}}
		if c.kind != "Workflow" {
			o.controllers = []*workload.Controller{{ID: id, Replicas: 2}}
		}
		if o.add(c.kind, "app", c.pods); (len(o.view().Failing) > 0) != c.fails {
			t.Errorf("%s: the failing workloads are %v", name, o.view().Failing)
		}
	}
}

func TestRecordsKeepTheirStoredForm(t *testing.T) {
	const stored = `{"shop/Deployment/web":{"ready":2,"since":"2030-01-01T12:00:00Z","atOnce":3}}`
	o := &objects{}
	o.replicaSet("web-1", 3, 3)
	o.add("ReplicaSet", "web-1", "RRu")
	records := o.view().Record(o.pods, map[workload.ID]int{web: 3})
	if text, err := records.Encode(); err != nil || text != stored || workload.Annotation != "karpenter-scheduler/evictions.v1" {
		t.Errorf("stored as %s (error %v), want %s", text, err, stored)
	}
	if read, err := workload.DecodeRecords(stored); err != nil || !maps.Equal(read, records) {
		t.Errorf("read as %v (error %v)", read, err)
	}
	for i := range 3000 {
		records[workload.NewID("shop", "Deployment", strconv.Itoa(i))] = workload.Record{}
	}
	if _, err := records.Encode(); err == nil {
		t.Error("more records were accepted than a pool should hold")
	}
}
