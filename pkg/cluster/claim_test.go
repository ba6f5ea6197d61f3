package cluster

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

func TestDriftedNodeIsDueAnHourBeforeItsWindowOrForMaintenance(t *testing.T) {
	noon := time.Date(2030, 1, 2, 12, 0, 0, 0, time.UTC)
	pool := &karpv1.NodePool{}
	// Drift is allowed only from 12:00 to 12:30.
	pool.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "0", Schedule: "30 12 * * *", Duration: "23h30m"}}
	claim := &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(noon.Add(-2 * time.Hour))}}
	condition.SetTrue(claim, karpv1.ConditionDrifted, noon)
	for minutes := -90; minutes <= 60; minutes++ {
		if due := DueForReplacement(claim, pool, noon.Add(time.Duration(minutes)*time.Minute)); due != (minutes >= -60 && minutes < 30) {
			t.Errorf("%d minutes after noon, due is %t", minutes, due)
		}
	}
	claim.Annotations = map[string]string{AnnotationMaintenance: "{}"}
	if !DueForReplacement(claim, pool, noon.Add(time.Hour)) {
		t.Error("a node that awaits maintenance, which no budget holds back, is not due")
	}
}
