package workload_test

import (
	"errors"
	"testing"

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
		err := workload.CheckPDBs(pod, []*policyv1.PodDisruptionBudget{pdb}, now)
		if blocked, is := errors.AsType[*workload.BlockedError](err); !is || blocked.Lasting != c.wantLasting {
			t.Errorf("%s: got %+v", name, blocked)
		}
	}
}
