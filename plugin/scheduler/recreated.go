package scheduler

import (
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	schedulercache "k8s.io/kubernetes/pkg/scheduler/backend/cache"
)

// recreatedPodCache tells a pod from its successor of the same name. When a StatefulSet's pod is replaced while
// the watch is down, the informer reports one update, and the stock cache ends the process if the node differs.
type recreatedPodCache struct {
	schedulercache.Cache
	// enqueue adds a successor without a node to the queue. The stock event handler does not, since it
	// takes the update of a bound pod for that of a pod that is still bound.
	enqueue func(*corev1.Pod)
}

func (c recreatedPodCache) UpdatePod(logger klog.Logger, old, pod *corev1.Pod) error {
	if old.UID == pod.UID {
		return c.Cache.UpdatePod(logger, old, pod)
	}
	if pod.Spec.NodeName == "" {
		defer c.enqueue(pod)
		return c.RemovePod(logger, old)
	}
	return errors.Join(c.RemovePod(logger, old), c.AddPod(logger, pod))
}
