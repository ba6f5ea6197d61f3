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
	// Up to maxUnschedulableInQueue, parked pods stay in the queue, where the stock metrics count them.
	maxUnschedulableInQueue = 500
	sweepInterval           = 500 * time.Millisecond
)

// parkedPods takes parked pods out of the scheduler's queue once it has many, and puts each back when its
// wait is over. The queue looks at each of its unschedulable pods whenever a node changes or a pod is
// bound, so a burst would take time in the square of its size.
//
// It does no harm if a pod is both here and in the queue. Pods are kept by name, as in the queue, so if a
// recreated pod is taken out in place of its predecessor, it is put back too.
type parkedPods struct {
	queue schedulerqueue.SchedulingQueue
	pods  corelisters.PodLister
	route func(*corev1.Pod) slot.Route
	ours  func(schedulerName string) bool

	mu         sync.Mutex
	outOfQueue sets.Set[cache.ObjectName]
}

func (p *parkedPods) run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := reconcile.Safely(func() error { p.sweep(ctx); return nil }); err != nil {
			klog.FromContext(ctx).Error(err, "Could not review the parked pods; will retry")
		}
	}, sweepInterval)
}

// sweep takes out the pods that can only wait, and puts back those that no longer do.
func (p *parkedPods) sweep(ctx context.Context) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for name := range p.outOfQueue {
		if pod := p.pending(name); pod == nil || !p.route(pod).Parked {
			p.requeue(ctx, name)
		}
	}
	unschedulable := p.queue.UnschedulablePods()
	if len(unschedulable)+len(p.outOfQueue) <= maxUnschedulableInQueue {
		return
	}
	for _, pod := range unschedulable {
		if route := p.route(pod); route.Parked && len(route.Nodes) == 0 {
			p.queue.Delete(klog.FromContext(ctx), pod)
			p.outOfQueue.Insert(cache.MetaObjectToName(pod))
		}
	}
}

// wake has pods tried again at once, wherever they are.
func (p *parkedPods) wake(ctx context.Context, pods map[string]*corev1.Pod) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, pod := range pods {
		if name := cache.MetaObjectToName(pod); p.outOfQueue.Has(name) {
			p.requeue(ctx, name)
		}
	}
	p.queue.Activate(klog.FromContext(ctx), pods)
}

func (p *parkedPods) requeue(ctx context.Context, name cache.ObjectName) {
	p.outOfQueue.Delete(name)
	if pod := p.pending(name); pod != nil {
		// Unlike Add, this adds the pod only if the queue does not have it.
		p.queue.Update(ctx, pod, pod)
	}
}

// pending returns the pod of this name, if it is ours to bind.
func (p *parkedPods) pending(name cache.ObjectName) *corev1.Pod {
	pod, err := p.pods.Pods(name.Namespace).Get(name.Name)
	if err != nil || pod.Spec.NodeName != "" || !p.ours(pod.Spec.SchedulerName) {
		return nil
	}
	return pod
}
