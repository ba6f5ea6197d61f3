package main

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	autoscalingv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	pkgcluster "github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/kubelet"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/safety"
)

// atRest has one pod that runs on the one node, and one that cannot be placed.
func atRest() state {
	const providerID = "aws:///zone/i-1"
	named := func(name, key, value string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Name: name, Labels: map[string]string{key: value}, Annotations: map[string]string{}}
	}
	s := state{
		workloads: []workload{{"web", 1, true}, {"giant", 1, false}},
		pods: []corev1.Pod{
			{ObjectMeta: named("web-1", labelApp, "web"), Spec: corev1.PodSpec{NodeName: "n"}, Status: corev1.PodStatus{
				Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
			}},
			{ObjectMeta: named("giant-1", labelApp, "giant")},
		},
		nodes: []corev1.Node{{ObjectMeta: named("n", karpv1.LabelNodePool, "p"), Spec: corev1.NodeSpec{ProviderID: providerID}}},
		pools: []karpv1.NodePool{{ObjectMeta: metav1.ObjectMeta{Name: "p"}}},
		claims: []karpv1.NodeClaim{{
			ObjectMeta: named("c", karpv1.LabelNodePool, "p"), Status: karpv1.NodeClaimStatus{ProviderID: providerID, NodeName: "n"},
		}},
		instances: []sandbox.Instance{{ID: "i-1"}},
	}
	condition.SetTrue(&s.claims[0], karpv1.ConditionInitialized, time.Now())
	return s
}

func TestEachCheckOfRestCanFail(t *testing.T) {
	if found := unrest(atRest()); len(found) > 0 {
		t.Fatalf("a cluster at rest has findings: %q", found)
	}
	deleted := new(metav1.Now())
	for _, c := range []struct {
		spoil func(*state)
		want  string
	}{
		{func(s *state) { s.pods[0].Status.Conditions = nil }, "web wants 1 pods and has 1, of which 0 run"},
		{func(s *state) { s.pods[0].Spec.NodeName = "gone" }, "web wants 1 pods and has 1, of which 0 run"},
		{func(s *state) { s.workloads[0].replicas = 2 }, "web wants 2 pods and has 1"},
		{func(s *state) { s.pods[1].Labels[labelApp] = "web" }, "web wants 1 pods and has 2"},
		{func(s *state) { s.workloads[0].placeable = false }, "web should have no node"},
		{func(s *state) { s.instances = append(s.instances, sandbox.Instance{ID: "i-2"}) }, "has 0 claims"},
		{func(s *state) { s.claims = append(s.claims, s.claims[0]) }, "has 2 claims"},
		{func(s *state) { s.instances = nil }, "claim c has 0 instances and 1 nodes"},
		{func(s *state) { s.nodes = nil }, "claim c has 1 instances and 0 nodes"},
		{func(s *state) { s.claims = nil }, "node n has no claim"},
		{func(s *state) { s.claims[0].Status.Conditions = nil }, "claim c is not initialised"},
		{func(s *state) { s.nodes[0].Spec.Taints = []corev1.Taint{karpv1.TaintDisrupted} }, "node n has the taint karpenter.sh/disrupted"},
		{func(s *state) { s.nodes[0].Spec.Taints = []corev1.Taint{slot.TaintReserved} }, "node n has the taint karpenter-scheduler/reserved"},
		{func(s *state) { s.nodes[0].Labels[corev1.LabelNodeExcludeBalancers] = "" }, "node n is kept out of load balancers"},
		{func(s *state) { s.claims[0].Annotations[slot.Annotation] = "{}" }, "claim c has the annotation " + slot.Annotation},
		{func(s *state) { s.nodes[0].Annotations[slot.Annotation] = "{}" }, "node n has the annotation " + slot.Annotation},
		{func(s *state) { s.claims[0].Annotations[pkgcluster.AnnotationMove] = "drifted/1" }, "claim c has the annotation " + pkgcluster.AnnotationMove},
		{func(s *state) { s.pods[0].Annotations[surge.AnnotationReleased] = "{}" }, "pod web-1 has the annotation " + surge.AnnotationReleased},
		{func(s *state) { condition.SetTrue(&s.claims[0], karpv1.ConditionDisruptionReason, time.Now()) }, "claim c is marked for disruption"},
		{func(s *state) { s.claims[0].DeletionTimestamp = deleted }, "claim c is deleted and still there"},
		{func(s *state) { s.nodes[0].DeletionTimestamp = deleted }, "node n is deleted and still there"},
		{func(s *state) { s.pools[0].DeletionTimestamp = deleted }, "pool p is deleted and still there"},
		{func(s *state) { s.pods[0].Labels[labelApp] = appJob }, "pod web-1 has not finished"},
		{func(s *state) { s.pods[1].Labels[labelApp] = appBare }, "pod giant-1 does not run"},
		{func(s *state) { s.pods[0].Status.Phase = corev1.PodSucceeded }, "claim c is empty"},
		{func(s *state) { s.claims[0].Annotations[slot.GangAnnotation] = "{}" }, "claim c has the annotation " + slot.GangAnnotation},
		{func(s *state) { s.pools[0].Annotations = map[string]string{disruption.AnnotationTerminatedFirst: "{}"} }, "pool p has the annotation"},
		{func(s *state) { s.requests = make([]autoscalingv1.ProvisioningRequest, 1) }, "has not come to its end"},
		{func(s *state) { s.pools = nil }, "claim c has outlived its pool"},
		{func(s *state) { s.pools[0].Spec.Template.Labels = map[string]string{labelRevision: "2"} }, "claim c is drifted"},
		{func(s *state) {
			s.pods[0].OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", Controller: new(true)}}
		}, "claim c is empty"},
	} {
		s := atRest()
		c.spoil(&s)
		if found := unrest(s); !slices.ContainsFunc(found, func(finding string) bool { return strings.Contains(finding, c.want) }) {
			t.Errorf("want a finding that says %q, got %q", c.want, found)
		}
	}
}

func TestOnlyAReplicaThatTheDefaultSchedulerPutInTooFullAZoneIsPinned(t *testing.T) {
	for _, c := range []struct {
		scheduler, kind string
		replicas        int
		pinned          bool
	}{
		{corev1.DefaultSchedulerName, "StatefulSet", 2, true},
		{corev1.DefaultSchedulerName, "StatefulSet", 1, false},
		{corev1.DefaultSchedulerName, "ReplicaSet", 2, false},
		{"karpenter-scheduler", "StatefulSet", 2, false},
	} {
		s := atRest()
		s.nodes = append(s.nodes, corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "other", Labels: map[string]string{corev1.LabelTopologyZone: "b"}}})
		s.nodes[0].Labels[corev1.LabelTopologyZone] = "a"
		replica := s.pods[0]
		replica.OwnerReferences = []metav1.OwnerReference{{Kind: c.kind, Controller: new(true)}}
		replica.Spec.SchedulerName, replica.Spec.TopologySpreadConstraints = c.scheduler, []corev1.TopologySpreadConstraint{{MaxSkew: 1}}
		replica.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
		s.volumeZones = map[string]string{"data": "a"}
		if s.pods = slices.Repeat([]corev1.Pod{replica}, c.replicas); s.holdsPinnedReplica("n") != c.pinned {
			t.Errorf("%+v: the answer is the opposite", c)
		}
		if replica.Spec.NodeName = ""; s.isLostForGood(&replica) != c.pinned {
			t.Errorf("%+v: the answer for a pod that lost its node to a fault is the opposite", c)
		}
		if s.departures = []departure{{pod: replica.Name, byChoice: true}}; s.isLostForGood(&replica) {
			t.Errorf("%+v: a pod that the product chose to evict may stay pending", c)
		}
		if s.departures, s.pods = nil, slices.Repeat([]corev1.Pod{replica}, c.replicas); s.isLostForGood(&replica) {
			t.Errorf("%+v: a pod may stay pending although its zone has no replica that runs", c)
		}
	}
}

func TestAnOrderedSetMayStayDownOnlyIfNoSchedulerCouldHelpItAndWeDidNotChooseIt(t *testing.T) {
	lost, evicted, back := departure{app: "web", pod: "lost"}, departure{app: "web", pod: "evicted", byChoice: true}, atRest().pods[0].Name
	left := func(first, second departure) func(*state) {
		second.at = first.at.Add(time.Minute)
		return func(s *state) { s.departures = []departure{first, second} }
	}
	for name, c := range map[string]struct {
		edit  func(*state)
		rests bool
	}{
		"deadlocked by a loss":       {func(*state) {}, true},
		"deadlocked by an eviction":  {left(lost, evicted), false},
		"a loss after an eviction":   {left(evicted, lost), true},
		"the two at the same moment": {func(s *state) { s.departures = []departure{evicted, lost} }, false},
		"an evicted replica is back": {left(lost, departure{app: "web", pod: back, byChoice: true}), true},
		"a later loss came back":     {left(evicted, departure{app: "web", pod: back}), false},
		"its spread lets the pod in": {func(s *state) { s.volumeZones["pending"] = "b" }, false},
		"no replica is missing":      {func(s *state) { s.workloads[0].replicas = 2 }, false},
	} {
		s := atRest()
		s.nodes = append(s.nodes, corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "other", Labels: map[string]string{corev1.LabelTopologyZone: "b"}}})
		s.nodes[0].Labels[corev1.LabelTopologyZone], s.workloads[0].replicas = "a", 4
		s.volumeZones, s.pods[1].Labels[labelApp] = map[string]string{"running": "a", "pending": "a"}, "web"
		for i, claim := range []string{"running", "pending"} {
			s.pods[i].Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{MaxSkew: 1}}
			s.pods[i].Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}}}
		}
		c.edit(&s)
		if found := s.idlePods(); (len(found) == 0) != c.rests || s.holdsImmovablePod("n") != c.rests {
			t.Errorf("%s: got the findings %q, want rest to be %t", name, found, c.rests)
		}
	}
}

func TestABarePodKeepsADriftedNodeAtRest(t *testing.T) {
	drifted := func(s *state) { s.pools[0].Spec.Template.Labels = map[string]string{labelRevision: "2"} }
	deleted := func(s *state) {
		s.claims[0].DeletionTimestamp, s.nodes[0].Spec.Taints = new(metav1.Now()), []corev1.Taint{karpv1.TaintDisrupted}
	}
	chosen := func(s *state) { condition.SetTrue(&s.claims[0], karpv1.ConditionDisruptionReason, time.Now()) }
	for name, test := range map[string]struct {
		app   string
		edits []func(*state)
		rests bool
	}{
		"drifted":                         {appBare, []func(*state){drifted}, true},
		"draining by choice":              {appBare, []func(*state){drifted, chosen, deleted}, true},
		"deleted by a user":               {appBare, []func(*state){deleted}, false},
		"chosen and never rolled back":    {appBare, []func(*state){chosen}, false},
		"draining by choice, with others": {"other", []func(*state){chosen, deleted}, false},
	} {
		s := atRest()
		s.workloads, s.pods[0].Labels[labelApp] = nil, test.app
		for _, edit := range test.edits {
			edit(&s)
		}
		if found := unrest(s); (len(found) == 0) != test.rests {
			t.Errorf("%s: got the findings %q, want rest to be %t", name, found, test.rests)
		}
	}
}

func TestEachBreachFailsTheRun(t *testing.T) {
	if err := breachesAmong(nil, nil, []error{errors.New(`"Leaderelection lost"`)}); err != nil {
		t.Errorf("an exit on losing the lease is a breach: %v", err)
	}
	for want, err := range map[string]error{
		"the safety watcher saw: pool limits": breachesAmong([]safety.Violation{{Rule: safety.Limits}}, nil, nil),
		"a kubelet rejected a pod":            breachesAmong(nil, []kubelet.Rejection{{}}, nil),
		"the product exited by itself":        breachesAmong(nil, nil, []error{errors.New("exit status 2")}),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want an error that says %q, got %v", want, err)
		}
	}
	if line := firstPanic("all is well\n\tpanic: index out of range\nand on\n"); line != "panic: index out of range" {
		t.Errorf("found the panic %q", line)
	}
}
