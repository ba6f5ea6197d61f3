package provisioner

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// TellOfProtection tells the pod's owner, in an event, what has become of a do-not-disrupt annotation other than "true".
func (e *Env) TellOfProtection(pod *corev1.Pod, now time.Time) {
	protection := workload.ProtectionOf(pod, now)
	until := protection.Until.UTC().Format(time.RFC3339)
	switch {
	case protection.Invalid != nil:
		e.Events.Remind(pod, corev1.EventTypeWarning, "InvalidDoNotDisruptAnnotation", "The pod is not protected: %v", protection.Invalid)
	case protection.Until.IsZero():
	case protection.Active:
		e.Events.Remind(pod, corev1.EventTypeNormal, "DoNotDisruptUntil", "The pod is protected from disruption until %s", until)
	default:
		e.Events.Remind(pod, corev1.EventTypeNormal, "DoNotDisruptGracePeriodElapsed", "The pod's protection from disruption ended at %s", until)
	}
}
