package scheduler

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin"
)

// Wake implements slot.Scheduler.
func (h *Scheduler) Wake(pods []*corev1.Pod) {
	ours := make(map[string]*corev1.Pod, len(pods))
	for _, pod := range pods {
		if h.Serves(pod.Spec.SchedulerName) {
			ours[string(pod.UID)] = pod
		}
	}
	if len(ours) > 0 {
		h.lobby.wake(context.Background(), ours)
	}
}

// watchPods feeds the ledger, and the tracker of other schedulers' pods.
func (h *Scheduler) watchPods() (cache.ResourceEventHandlerRegistration, error) {
	return h.Informers.Core().V1().Pods().Informer().AddEventHandler(reconcile.Handler(func(old, pod *corev1.Pod) {
		if old != nil && (pod == nil || old.UID != pod.UID) {
			h.Ledger.Forget(old)
			h.others.Forget(old)
		}
		if pod == nil {
			return
		}
		// The pod is a contender for its node before it ceases to be nominated, so that its room is never unheld.
		if pod.Spec.NodeName != "" {
			h.others.Observe(pod, "", time.Now())
		}
		h.Ledger.Observe(pod)
		if pod.Spec.NodeName == "" && !h.Serves(pod.Spec.SchedulerName) {
			h.others.Observe(pod, h.Ledger.Key(pod), time.Now())
		}
		if old != nil && old.Spec.NodeName == "" && pod.Spec.NodeName != "" && h.leading.Load() && !h.Serves(pod.Spec.SchedulerName) {
			if info, err := h.scheduler.Cache.GetNode(pod.Spec.NodeName); err == nil && info.Node() != nil {
				plugin.CountConflict(pod, info)
			}
		}
	}))
}
