package provisioner

import (
	"strings"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// AnnotationReboots has the times of a claim's latest reboots, oldest first, in RFC 3339 and with commas between them.
const AnnotationReboots = AnnotationPrefix + "reboots.v1"

// Rebooting reports whether a claim's node is being drained for a reboot, or has yet to recover from one.
func Rebooting(claim *karpv1.NodeClaim) bool {
	return condition.IsTrue(claim, karpv1.ConditionRebooting)
}

// Reboots reads AnnotationReboots. It leaves out what is not a time.
func Reboots(claim *karpv1.NodeClaim) (times []time.Time) {
	for text := range strings.SplitSeq(claim.Annotations[AnnotationReboots], ",") {
		if at, err := time.Parse(time.RFC3339, text); err == nil {
			times = append(times, at)
		}
	}
	return times
}
