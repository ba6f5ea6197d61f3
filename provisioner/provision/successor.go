package provision

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

// AsJudged returns a pod as the filters of its scheduler would see it, or its successor.
func (p *Provisioner) AsJudged(pod *corev1.Pod) *corev1.Pod {
	if pod = cluster.Recreated(pod); p.ledger.Serves(pod.Spec.SchedulerName) {
		return slot.Overlooking(pod)
	}
	return pod
}
