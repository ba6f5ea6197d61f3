package scheduler

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	schedulerqueue "k8s.io/kubernetes/pkg/scheduler/backend/queue"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

const (
	// Up to crowd, unschedulable pods stay in the queue, where the stock metrics count them.
	maxUnschedulableInQueue = 500
	sweepInterval           = 500 * time.Millisecond
)

// parkedPods takes a crowd of pods out of the scheduler's queue while their nodes are on their way. The
// queue looks at each of its unschedulable pods whenever a node changes or a pod is bound, which in a
// burst takes time in the square of its size.
//
// A pod may be in both places, and then loses nothing. Like the queue, the lobby goes by names, so that
// a namesake that it has taken out by mistake is put back.
type parkedPods struct {
	queue schedulerqueue.SchedulingQueue
	pods  corelisters.PodLister
	route func(*corev1.Pod) slot.Route
	ours  func(schedulerName string) bool

	mu         sync.Mutex
	outOfQueue sets.Set[cache.ObjectName]
}

func (l *parkedPods) run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := reconcile.Safely(func() error { l.sweep(ctx); return nil }); err != nil {
			klog.FromContext(ctx).Error(err, "Could not review the parked pods; will retry")
		}
	}, sweepInterval)
}

// sweep takes out the pods that can only wait, and puts back those that no longer do.
func (l *parkedPods) sweep(ctx context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for name := range l.outOfQueue {
		if pod := l.pending(name); pod == nil || !l.route(pod).Parked {
			l.requeue(ctx, name)
		}
	}
	unschedulable := l.queue.UnschedulablePods()
	if len(unschedulable)+len(l.outOfQueue) <= maxUnschedulableInQueue {
		return
	}
	for _, pod := range unschedulable {
		if route := l.route(pod); route.Parked && len(route.Nodes) == 0 {
			l.queue.Delete(klog.FromContext(ctx), pod)
			l.outOfQueue.Insert(cache.MetaObjectToName(pod))
		}
	}
}

// wake has pods tried again at once, wherever they are.
func (l *parkedPods) wake(ctx context.Context, pods map[string]*corev1.Pod) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, pod := range pods {
		if name := cache.MetaObjectToName(pod); l.outOfQueue.Has(name) {
			l.requeue(ctx, name)
		}
	}
	l.queue.Activate(klog.FromContext(ctx), pods)
}

func (l *parkedPods) requeue(ctx context.Context, name cache.ObjectName) {
	l.outOfQueue.Delete(name)
	if pod := l.pending(name); pod != nil {
		// Unlike Add, this adds the pod only if the queue does not have it.
		l.queue.Update(ctx, pod, pod)
	}
}

// pending returns the pod of this name, if it is ours to bind.
func (l *parkedPods) pending(name cache.ObjectName) *corev1.Pod {
	pod, err := l.pods.Pods(name.Namespace).Get(name.Name)
	if err != nil || pod.Spec.NodeName != "" || !l.ours(pod.Spec.SchedulerName) {
		return nil
	}
	return pod
}
