package workload

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

// Protection is what a pod's do-not-disrupt annotation amounts to at one moment.
type Protection struct {
	Active bool
	// Until is when a protection given as a duration ends or ended. It is zero until the pod starts.
	Until time.Time
	// Invalid says why the annotation cannot be read. It then protects nothing.
	Invalid error
}

// ProtectionOf reads a pod's do-not-disrupt annotation. A pod that is ending has no protection.
func ProtectionOf(pod *corev1.Pod, now time.Time) Protection {
	value, annotated := pod.Annotations[karpv1.AnnotationDoNotDisrupt]
	if !annotated || value == "false" || Finished(pod) || pod.DeletionTimestamp != nil {
		return Protection{}
	}
	if value == "true" {
		return Protection{Active: true}
	}
	length, err := time.ParseDuration(value)
	if err != nil || length <= 0 {
		return Protection{Invalid: fmt.Errorf("%s: %.64q is neither \"true\" nor a positive duration such as 30m", karpv1.AnnotationDoNotDisrupt, value)}
	}
	if pod.Status.StartTime == nil {
		return Protection{Active: true}
	}
	until := pod.Status.StartTime.Add(length)
	return Protection{Active: now.Before(until), Until: until}
}
