package explain

import (
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/decode"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// refusalPrefixes begin the message of the event by which our provisioner, and Karpenter's, say that a pod gets no node.
var refusalPrefixes = []string{kube.NoNodeCanBeBought, "Failed to schedule pod, "}

// refusalOf returns the reason in the pod's latest such event, unless the provisioner would have repeated it by now.
// It returns "" if there is none, or if events may not be read.
func (e *Explainer) refusalOf(ctx context.Context, pod *corev1.Pod) (reason string) {
	events, err := e.env.Kube.CoreV1().Events(pod.Namespace).List(ctx, metav1.ListOptions{
		FieldSelector: fields.Set{"involvedObject.uid": string(pod.UID), "reason": "FailedScheduling"}.String()})
	if err != nil {
		return ""
	}
	newest := time.Now().Add(-kube.RemindAfter - time.Minute)
	for i := range events.Items {
		event := &events.Items[i]
		for _, prefix := range refusalPrefixes {
			if text, is := strings.CutPrefix(event.Message, prefix); is && event.InvolvedObject.UID == pod.UID && event.LastTimestamp.After(newest) {
				newest, reason = event.LastTimestamp.Time, decode.OneLine(strings.TrimSuffix(text, "."))
			}
		}
	}
	return reason
}
