package state

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

func TestBootTimeLeavesOutTheNodesOfAnOutage(t *testing.T) {
	var claims []*karpv1.NodeClaim
	created := time.Unix(1e9, 0)
	for _, took := range []time.Duration{40 * time.Second, 45 * time.Minute, 45 * time.Minute, 45 * time.Minute} {
		claim := &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(created)}}
		condition.SetTrue(claim, karpv1.ConditionInitialized, created.Add(took))
		claims = append(claims, claim)
	}
	if got := BootTime(claims); got != 40*time.Second {
		t.Errorf("the boot time is %s", got)
	}
}
