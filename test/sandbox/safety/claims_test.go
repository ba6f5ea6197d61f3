package safety

import (
	"testing"
	"time"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

func TestChoiceAndDeadline(t *testing.T) {
	const none = time.Duration(-1)
	for name, test := range map[string]struct {
		reason      karpv1.DisruptionReason
		expireAfter karpv1.Duration
		annotation  string
		byChoice    bool
		deadlineIn  time.Duration
	}{
		"deleted by a user":        {"", "3h", "", false, 9 * time.Minute},
		"drifted":                  {"Drifted", "3h", "", true, 9 * time.Minute},
		"underutilized":            {"Underutilized", "3h", "", true, 70 * time.Minute},
		"empty, and never expires": {"Empty", karpv1.Never, "", true, none},
		"about to expire":          {"Expired", "121m", "", true, 11 * time.Minute},
		"past its expiry":          {"Expired", "119m", "", false, 9 * time.Minute},
		"interrupted":              {"Underutilized", "3h", annotationInterruption, false, 9 * time.Minute},
		"with a stated deadline":   {"Underutilized", "3h", karpv1.AnnotationTerminationTimestamp, true, 2 * time.Minute},
	} {
		claim := claimOn("node", drains("Draining"))
		claim.Spec.ExpireAfter, claim.Spec.TerminationGracePeriod = test.expireAfter, "10m"
		claim.Annotations[test.annotation] = mondayNoon.Add(2 * time.Minute).Format(time.RFC3339)
		if test.reason != "" {
			chosenFor(test.reason)(claim)
		}
		left := none
		if deadline, has := deadlineOf(claim); has {
			left = deadline.Sub(mondayNoon)
		}
		if byChoice := choiceOf(claim, mondayNoon) != ""; byChoice != test.byChoice || left != test.deadlineIn {
			t.Errorf("%s: by choice is %t with a deadline in %s, want %t and %s", name, byChoice, left, test.byChoice, test.deadlineIn)
		}
	}
}
