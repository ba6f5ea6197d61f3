package scheduler

import (
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/klog/v2"
	schedulercache "k8s.io/kubernetes/pkg/scheduler/backend/cache"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/contention"
)

// freedRoomCache tells the contention tracker of freed room, and the plugin of pods that leave, before the scheduler can
// see either. An event handler of our own could come too late, since each handler has its own goroutine.
type freedRoomCache struct {
	schedulercache.Cache
	contention *contention.Tracker
	serves     func(schedulerName string) bool
	// podLeaves is told of each pod that begins to terminate, and again when it is gone.
	podLeaves func(*corev1.Pod)
}

func (c freedRoomCache) RemovePod(logger klog.Logger, pod *corev1.Pod) error {
	c.podLeaves(pod)
	c.contention.Freed(pod.Spec.NodeName, time.Now())
	if (workload.Daemon(pod) || workload.Stateful(pod)) && !c.serves(pod.Spec.SchedulerName) {
		c.contention.AwaitSuccessor(pod, time.Now())
	}
	return c.Cache.RemovePod(logger, pod)
}

func (c freedRoomCache) UpdatePod(logger klog.Logger, old, pod *corev1.Pod) error {
	if pod.DeletionTimestamp != nil && old.DeletionTimestamp == nil {
		c.podLeaves(pod)
	}
	// Only a pod whose spec has been edited can have been resized.
	if workload.Preempted(pod) && !workload.Preempted(old) || pod.Generation > 1 && !maps.Equal(cluster.Requests(old), cluster.Requests(pod)) {
		c.contention.Freed(pod.Spec.NodeName, time.Now())
	}
	return c.Cache.UpdatePod(logger, old, pod)
}

func (c freedRoomCache) AddNode(logger klog.Logger, node *corev1.Node) {
	c.contention.Freed(node.Name, time.Now())
	c.Cache.AddNode(logger, node)
}

func (c freedRoomCache) UpdateNode(logger klog.Logger, old, node *corev1.Node) {
	if !equality.Semantic.DeepEqual(old.Spec, node.Spec) || !maps.Equal(old.Labels, node.Labels) ||
		!equality.Semantic.DeepEqual(old.Status.Allocatable, node.Status.Allocatable) {
		c.contention.Freed(node.Name, time.Now())
	}
	c.Cache.UpdateNode(logger, old, node)
}
