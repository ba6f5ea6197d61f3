package kube

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// ReportProtection tells the pod's owner, in an event, what has become of a do-not-disrupt annotation other than "true".
func (r *Recorder) ReportProtection(pod *corev1.Pod, now time.Time) {
	protection := workload.ProtectionOf(pod, now)
	until := protection.Until.UTC().Format(time.RFC3339)
	switch {
	case protection.Invalid != nil:
		r.Remind(pod, corev1.EventTypeWarning, "InvalidDoNotDisruptAnnotation", "The pod is not protected: %v", protection.Invalid)
	case protection.Until.IsZero():
	case protection.Active:
		r.Remind(pod, corev1.EventTypeNormal, "DoNotDisruptUntil", "The pod is protected from disruption until %s", until)
	default:
		r.Remind(pod, corev1.EventTypeNormal, "DoNotDisruptGracePeriodElapsed", "The pod's protection from disruption ended at %s", until)
	}
}
