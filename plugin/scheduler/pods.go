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
func (s *Scheduler) Wake(pods []*corev1.Pod) {
	ours := make(map[string]*corev1.Pod, len(pods))
	for _, pod := range pods {
		if s.Serves(pod.Spec.SchedulerName) {
			ours[string(pod.UID)] = pod
		}
	}
	if len(ours) > 0 {
		s.parked.wake(context.Background(), ours)
	}
}

// watchPods feeds the pending pods, and the tracker of other schedulers' pods.
func (s *Scheduler) watchPods() (cache.ResourceEventHandlerRegistration, error) {
	return s.Informers.Core().V1().Pods().Informer().AddEventHandler(reconcile.Handler(func(old, pod *corev1.Pod) {
		if old != nil && (pod == nil || old.UID != pod.UID) {
			s.PendingPods.Forget(old)
			s.contention.Forget(old)
		}
		if pod == nil {
			return
		}
		// The tracker hears of a bound pod before its nomination ends, so that its room is held without a gap.
		if pod.Spec.NodeName != "" {
			s.contention.Observe(pod, "", time.Now())
		}
		s.PendingPods.Observe(pod)
		if pod.Spec.NodeName == "" && !s.Serves(pod.Spec.SchedulerName) {
			s.contention.Observe(pod, s.PendingPods.Key(pod), time.Now())
		}
		if old != nil && old.Spec.NodeName == "" && pod.Spec.NodeName != "" && s.leading.Load() && !s.Serves(pod.Spec.SchedulerName) {
			if info, err := s.scheduler.Cache.GetNode(pod.Spec.NodeName); err == nil && info.Node() != nil {
				plugin.CountConflict(pod, info)
			}
		}
	}))
}
