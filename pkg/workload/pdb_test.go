package workload_test

import (
	"errors"
	"testing"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

func TestBudgetOfNoneIsWaitedForOnlyIfASurgeWillMeetIt(t *testing.T) {
	for name, c := range map[string]struct {
		surging     bool
		healthy     int32
		wantLasting bool
	}{
		"no surge":                           {healthy: 2, wantLasting: true},
		"the successor is yet to be counted": {surging: true, healthy: 2},
		"another replica is down as well":    {surging: true, healthy: 1, wantLasting: true},
	} {
		pod := new(objects).add("ReplicaSet", "web", "RR")
		if c.surging {
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, surge.AnnotationReleased, "{}")
			pod.OwnerReferences[0].Controller = nil
		}
		pdb := &policyv1.PodDisruptionBudget{ObjectMeta: named("web"), Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}},
			Status: policyv1.PodDisruptionBudgetStatus{ExpectedPods: 2, DesiredHealthy: 2, CurrentHealthy: c.healthy}}
		err := workload.CheckPDBs((&objects{pdbs: []*policyv1.PodDisruptionBudget{pdb}}).view(), pod)
		if blocked, is := errors.AsType[*workload.BlockedError](err); !is || blocked.Lasting != c.wantLasting {
			t.Errorf("%s: got %+v", name, blocked)
		}
	}
}

func TestPodKeepsItsRoomWhileABudgetThatWasTightenedAfterAnEvictionMayRecover(t *testing.T) {
	for name, c := range map[string]struct {
		recorded string
		spentFor time.Duration
		want     bool
	}{
		"after an eviction":                  {"data", time.Minute, true},
		"of another workload that it covers": {"master", time.Minute, true},
		"of one that it does not cover":      {"kibana", time.Minute, false},
		"without an eviction":                {"", time.Minute, false},
		"for too long":                       {"data", workload.SuccessorTimeout, false},
	} {
		search := map[string]string{"cluster": "search"}
		o := &objects{records: workload.Records{}, pdbs: []*policyv1.PodDisruptionBudget{{ObjectMeta: named("search"),
			Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: search}},
			Status: policyv1.PodDisruptionBudgetStatus{ExpectedPods: 2, DesiredHealthy: 2, CurrentHealthy: 2, Conditions: []metav1.Condition{
				{Type: policyv1.DisruptionAllowedCondition, Status: metav1.ConditionFalse, LastTransitionTime: metav1.NewTime(now.Add(-c.spentFor))}}}}}}
		if c.recorded != "" {
			o.records[workload.NewID("shop", "StatefulSet", c.recorded)] = workload.Record{Ready: 1, Since: now}
		}
		data, master := o.add("StatefulSet", "data", "R"), o.add("StatefulSet", "master", "R")
		data.Labels, master.Labels = search, search
		o.add("StatefulSet", "kibana", "R")
		if got := o.view().NeedsRoom(o.pods[:1], workload.Drain{Motive: workload.Renewal, Began: now})(data); got != c.want {
			t.Errorf("%s: the pod needs room: %t", name, got)
		}
	}
}
