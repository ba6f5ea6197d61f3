package safety

import (
	"fmt"
	"testing"
	"time"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

func TestWhenAGangsRoomIsOverdue(t *testing.T) {
	heldFor := func(length time.Duration) func(*karpv1.NodeClaim) {
		return func(claim *karpv1.NodeClaim) {
			claim.Annotations[annotationGangSlots] = fmt.Sprintf(`{"version":1,"slots":[{"group":"0123456789abcdef","count":2,"since":%q,`+
				`"gang":{"kind":"ProvisioningRequest","namespace":"ml","name":"train"}}]}`, ago(length).Format(time.RFC3339))
		}
	}
	starting := func(claim *karpv1.NodeClaim) { claim.Status.Conditions = nil }
	for name, test := range map[string]struct {
		claim   *karpv1.NodeClaim
		overdue bool
	}{
		"no gang's":             {claimOn("n", starting), false},
		"starting":              {claimOn("n", starting, heldFor(15*time.Minute)), false},
		"starting for too long": {claimOn("n", starting, heldFor(16*time.Minute)), true},
		"given back":            {claimOn("n", starting, heldFor(time.Hour), drains("")), false},
		"ready":                 {claimOn("n", heldFor(40*time.Minute)), false},
		"ready for too long":    {claimOn("n", heldFor(41*time.Minute)), true},
		"unreadable":            {claimOn("n", func(claim *karpv1.NodeClaim) { claim.Annotations[annotationGangSlots] = "{" }), true},
	} {
		if why := defaultGangTimeouts.overdue(test.claim, mondayNoon); (why != "") != test.overdue {
			t.Errorf("%s: overdue because %q, want overdue to be %t", name, why, test.overdue)
		}
	}
}
