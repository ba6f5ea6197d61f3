package lifecycle

import (
	"testing"
	"time"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// In the world, a replacement whose move does not run is rolled back long before this timeout.
func TestReplacementHasAnHourToInitialize(t *testing.T) {
	claim := &karpv1.NodeClaim{}
	claim.Annotations = map[string]string{cluster.AnnotationMove: "drifted/1"}
	if got := initializationTimeout(claim, &karpv1.NodePool{}); got != time.Hour {
		t.Errorf("a replacement has %s", got)
	}
}
