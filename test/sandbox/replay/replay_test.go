package replay

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

const twoDeployments = `# A comment alone is no document.
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: {replicas: 0}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: b, namespace: shop}}
`

const batchAndPaused = twoDeployments + `---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: paused}, spec: {paused: true}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: hourly}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: untimed}, spec: {suspend: true}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: report}, spec: {suspend: true, jobTemplate: {spec: {activeDeadlineSeconds: 10000000,
  template: {metadata: {annotations: {sandbox.karpenter-scheduler/run-for: 90s}}}}}}}
`

func load(t *testing.T, cluster, steps string) (*Script, error) {
	t.Helper()
	dir := t.TempDir()
	for name, content := range map[string]string{ClusterFile: cluster, StepsFile: steps} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return Load(dir)
}

func TestBadScriptsAreNamed(t *testing.T) {
	for _, c := range []struct{ cluster, steps, want string }{
		{twoDeployments, `[]`, "steps.json: the last step ends the run"},
		{twoDeployments, `[{"at": 3}]`, `unknown field "at"`},
		{twoDeployments, `[{"atSeconds": 3}] []`, "text follows"},
		{twoDeployments, `[{"atSeconds": 5}, {"atSeconds": 4}]`, "[1].atSeconds: 4 is not from 5"},
		{twoDeployments, `[{"atSeconds": 1e300}]`, "[0].atSeconds"},
		{twoDeployments, `[{"atSeconds": 1, "replicas": {"b": 1}}]`, `no Deployment "b"`},
		{twoDeployments, `[{"atSeconds": 1, "replicas": {"shop/b": -1}}]`, "-1 is negative"},
		{batchAndPaused, `[{"atSeconds": 1, "jobs": ["default/report", "shop/b"]}]`, `[0].jobs[1]: cluster.yaml has no CronJob "shop/b"`},
		{batchAndPaused, `[{"atSeconds": 1, "jobs": ["default/hourly"]}]`, "needs spec.suspend"},
		{batchAndPaused, `[{"atSeconds": 1, "jobs": ["default/untimed"]}]`, `run-for is ""`},
		{batchAndPaused, `[{"atSeconds": 1, "jobs": {"default/report": 1}}]`, "not a list of {atSeconds, replicas, jobs, rollouts}"},
		{batchAndPaused, `[{"atSeconds": 1, "rollouts": ["default/report"]}]`, `[0].rollouts[0]: cluster.yaml has no Deployment`},
		{batchAndPaused, `[{"atSeconds": 1, "rollouts": ["default/paused"]}]`, "is paused"},
		{batchAndPaused, `[{"atSeconds": 1, "rollouts": ["shop/b", "shop/b"]}]`, "named twice"},
		{"kind: Deployment\nspec: {replicas: many}", `[{"atSeconds": 1}]`, "cluster.yaml: document 1"},
	} {
		if _, err := load(t, c.cluster, c.steps); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want a mention of %q", c.steps, err, c.want)
		}
	}
}

func TestFallIsTheFirstStepThatLowersTheTotal(t *testing.T) {
	script, err := load(t, twoDeployments, `[
		{"atSeconds": 0, "replicas": {"default/a": 5}},
		{"atSeconds": 10, "replicas": {"default/a": 4, "shop/b": 2}},
		{"atSeconds": 20, "replicas": {"shop/b": 1}},
		{"atSeconds": 30, "replicas": {"shop/b": 0}},
		{"atSeconds": 60}]`)
	if err != nil {
		t.Fatal(err)
	}
	if script.fall() != 20*time.Second || script.Length() != time.Minute {
		t.Errorf("falls at %s of %s, want 20s of 1m", script.fall(), script.Length())
	}
	script.Cut(15 * time.Second)
	if script.fall() != 15*time.Second || len(script.Steps) != 3 {
		t.Errorf("cut before its fall, the script falls at %s with the steps %v", script.fall(), script.Steps)
	}
}

func TestMeter(t *testing.T) {
	m := newMeter(&offering.Catalog{InstanceTypes: []offering.InstanceType{
		{Name: "big", Offerings: []offering.Offering{{Zone: "a", CapacityType: "on-demand", Price: 36}, {Zone: "a", CapacityType: "spot", Price: 1}}},
		{Name: "small", Offerings: []offering.Offering{{Zone: "a", CapacityType: "on-demand", Price: 3.6}}},
	}})
	start := time.Unix(0, 0)
	at := func(seconds int) time.Time { return start.Add(time.Duration(seconds) * time.Second) }
	claim := func(uid types.UID, launchedAs string) *karpv1.NodeClaim {
		c := &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{UID: uid}}
		if launchedAs != "" {
			c.Status.ProviderID = "aws:///a/" + string(uid)
			c.Labels = map[string]string{corev1.LabelInstanceTypeStable: launchedAs, corev1.LabelTopologyZone: "a", karpv1.LabelCapacityType: "on-demand"}
		}
		return c
	}
	pod := func(uid types.UID, ownerKind, node, disruption string) *corev1.Pod {
		p := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: uid}, Spec: corev1.PodSpec{NodeName: node}}
		p.OwnerReferences = []metav1.OwnerReference{{Kind: ownerKind, UID: types.UID(ownerKind), Controller: new(true)}}
		if disruption != "" {
			p.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: disruption}}
		}
		return p
	}

	m.seeClaim(claim("first", ""), false, at(10))
	m.seeClaim(claim("first", "big"), false, at(12))
	m.seeClaim(claim("never-launched", ""), false, at(20))
	// The two overlap between samples of the curve.
	m.seeClaim(claim("second", "small"), false, at(61))
	m.seeClaim(claim("first", "big"), true, at(63))
	m.seeClaim(claim("after-the-end", "big"), false, at(101))

	m.seePod(pod("web", "ReplicaSet", "", ""), false, at(1))
	m.seePod(pod("web", "ReplicaSet", "n", ""), false, at(41))
	m.seePod(pod("web", "ReplicaSet", "n", reasonEvicted), false, at(62))
	m.seePod(pod("web", "ReplicaSet", "n", reasonEvicted), true, at(64))
	m.seePod(pod("successor", "ReplicaSet", "n", ""), false, at(65))
	m.seePod(pod("successor", "ReplicaSet", "n", reasonEvicted), true, at(70))
	m.seePod(pod("stuck", "ReplicaSet", "", ""), false, at(71))
	m.seePod(pod("agent", "DaemonSet", "n", corev1.PodReasonPreemptionByScheduler), false, at(30))

	got := m.result(start, 50*time.Second, 100*time.Second)
	if want := (Sample{Seconds: 15, HourlyCost: 36, Nodes: 1, Pods: 1, Pending: 1}); len(got.Curve) != 21 || got.Curve[3] != want {
		t.Errorf("the curve is %v, want 21 samples, with %v", got.Curve, want)
	}
	got.Curve = nil
	want := Result{
		PeakHourlyCost: 39.6, FinalHourlyCost: 3.6, CostAfterFall: 0.169, FallSeconds: 50, TotalCost: 0.569,
		Evictions: 2, RepeatEvictions: 1, LastEvictionSeconds: 70, Preemptions: 1,
		NodesLaunched: 2, FinalNodes: 1, LastNodeRemovalSeconds: 63,
		PendingAtEnd: 1, BindSecondsP50: 40, BindSecondsP99: 40,
		PendingPodSeconds: 69, PendingPodSecondsAfter90s: 10, FewestReadyShare: 1, Faults: []string{},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestHandOverLeavesOnlyDaemonSets(t *testing.T) {
	const daemonSet = "{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: agent}}"
	script, err := load(t, batchAndPaused+"---\n"+daemonSet+"\n---\nkind: Pod\n---\nkind: StatefulSet", `[{"atSeconds": 1}]`)
	if err != nil {
		t.Fatal(err)
	}
	if err := script.HandOver(); err != nil {
		t.Fatal(err)
	}
	if cluster := string(script.Cluster); strings.Count(cluster, "schedulerName: karpenter-scheduler") != 8 || !strings.Contains(cluster, daemonSet) {
		t.Errorf("want eight workloads handed over, and the DaemonSet as it was:\n%s", cluster)
	}
	job := jobFrom(script.CronJobs["default/report"])
	if job.Namespace != "default" || job.Spec.Template.Spec.SchedulerName != "karpenter-scheduler" || *job.Spec.ActiveDeadlineSeconds != 1e7 {
		t.Errorf("a step would start %v", job)
	}
}

func TestReadyShareCountsLossesAndNotScaling(t *testing.T) {
	m := newMeter(&offering.Catalog{})
	see := func(deployment, hash, uid string, gone bool) {
		m.seePod(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: "shop", UID: types.UID(uid), Labels: map[string]string{"pod-template-hash": hash},
				OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicaSet", Name: deployment + "-" + hash, Controller: new(true)}},
			},
			Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
		}, gone, time.Unix(1, 0))
	}
	expect := func(after string, want float64) {
		t.Helper()
		if got := m.result(time.Unix(0, 0), 0, time.Second).FewestReadyShare; got != want {
			t.Errorf("after %s the share is %g, want %g", after, got, want)
		}
	}
	m.seeReplicas(map[string]int32{"shop/web": 5, "shop/single": 1})
	for _, uid := range []string{"a", "b", "c", "d", "e", "e"} {
		see("web", "old", uid, false)
	}
	expect("a scale-up", 1)
	m.seeReplicas(map[string]int32{"shop/web": 4})
	see("web", "old", "e", true)
	expect("a scale-down", 1)
	see("web", "new", "f", false)
	see("web", "old", "d", true)
	expect("a rollout's surge", 1)
	see("single", "old", "only", false)
	see("single", "old", "only", true)
	expect("a move of a single replica", 1)
	m.seeReplicas(map[string]int32{"shop/web": 40})
	see("web", "old", "c", true)
	see("web", "new", "g", false)
	expect("the loss of one of four during a scale-up", 0.75)
	if got, want := m.result(time.Unix(0, 0), 0, time.Second).whereFewestReady(), ", of shop/web at 1 s"; got != want {
		t.Errorf("the loss is placed %q, want %q", got, want)
	}
}

func TestJobsAreCountedByOutcome(t *testing.T) {
	m := newMeter(&offering.Catalog{})
	for _, c := range []batchv1.JobConditionType{batchv1.JobSuspended, batchv1.JobComplete, batchv1.JobFailureTarget, batchv1.JobFailed} {
		job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{UID: types.UID(c)}}
		m.seeJob(job, false, time.Time{})
		job.Status.Conditions = []batchv1.JobCondition{{Type: c, Status: corev1.ConditionTrue}}
		m.seeJob(job, true, time.Time{})
	}
	if r := m.result(time.Unix(0, 0), 0, time.Second); r.Jobs != 4 || r.CompletedJobs != 1 || r.FailedJobs != 2 {
		t.Errorf("%d Jobs, %d completed and %d failed; want 4, 1 and 2", r.Jobs, r.CompletedJobs, r.FailedJobs)
	}
}
