package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	schedulerutil "k8s.io/kubernetes/pkg/scheduler/util"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/contention"
)

// otherBindingDelay is how long a binding waits for another scheduler's to show. One event, such as a drain or a release of
// several Deployments, often gives both schedulers a pod in the same millisecond. Nothing tells us what the other has
// chosen until its binding arrives, so this has to be a timer. Bindings wait side by side, so it costs no throughput.
const otherBindingDelay = 100 * time.Millisecond

// recheckingBinder is a profile that binds a pod only if its node still has room for it. Seconds pass between the filters
// and the binding while a volume is made or a gang gathers, and another scheduler may give the room away meanwhile. The
// kubelet would then fail the pod.
type recheckingBinder struct {
	framework.Framework
	// node reads the scheduler's cache, which has the pod on its node already.
	node func(name string) (cluster.Node, bool)
	// nominated returns the pods that other schedulers have nominated, by node name.
	nominated func() map[string][]*corev1.Pod
	// serves reports whether this process binds the pods of a scheduler name.
	serves     func(schedulerName string) bool
	contention *contention.Tracker
}

func (b recheckingBinder) RunBindPlugins(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, nodeName string) *fwk.Status {
	// Our taints do not spare the wait. The other scheduler may not have seen one yet, or its pod may tolerate it.
	if !b.serves(corev1.DefaultSchedulerName) {
		if err := b.awaitContenders(ctx, pod, nodeName); err != nil {
			return fwk.AsStatus(err)
		}
	}
	if name := b.missingResource(pod, nodeName); name != "" {
		return fwk.NewStatus(fwk.Unschedulable, fmt.Sprintf("node %s has run out of %s since it was chosen", nodeName, name))
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go b.cancelOnceTaken(ctx, cancel, pod, nodeName)
	return b.Framework.RunBindPlugins(ctx, state, pod, nodeName)
}

// cancelOnceTaken withdraws a binding that is still unanswered when its room has been taken. A request can wait for seconds
// in a rate limiter or the API server's queue, and client-go repeats a throttled one without asking us.
func (b recheckingBinder) cancelOnceTaken(ctx context.Context, cancel context.CancelFunc, pod *corev1.Pod, nodeName string) {
	for reconcile.Sleep(ctx, otherBindingDelay) {
		if b.missingResource(pod, nodeName) != "" {
			cancel()
		}
	}
}

// missingResource names a resource that the node no longer has enough of for the pod, or returns "".
func (b recheckingBinder) missingResource(pod *corev1.Pod, nodeName string) corev1.ResourceName {
	node, exists := b.node(nodeName)
	if !exists {
		return ""
	}
	return cmp.Or(overcommitted(&node, b.nominated()[nodeName], pod), takenHostPort(&node, pod))
}

// takenHostPort names a host port of the pod that another of the node's pods has too, or returns "".
func takenHostPort(node *cluster.Node, pod *corev1.Pod) corev1.ResourceName {
	wanted := fwk.HostPortInfo{}
	for _, port := range schedulerutil.GetHostPorts(pod) {
		wanted.Add(port.HostIP, string(port.Protocol), port.HostPort)
	}
	if len(wanted) == 0 {
		return ""
	}
	for _, other := range node.Pods {
		for _, port := range schedulerutil.GetHostPorts(other) {
			if other.UID != pod.UID && wanted.CheckConflict(port.HostIP, string(port.Protocol), port.HostPort) {
				return corev1.ResourceName(fmt.Sprint("host port ", port.HostPort))
			}
		}
	}
	return ""
}

// awaitContenders lets another scheduler bind the pods that it may be giving the same room, or put them elsewhere. Those
// may have come since the filters ran. A critical pod does not wait for them. Their pods may never run, so the wait is
// limited. It does not end just after room was freed on the node, since their scheduler then tries them again.
func (b recheckingBinder) awaitContenders(ctx context.Context, pod *corev1.Pod, nodeName string) error {
	for until := time.Now().Add(contention.Window); reconcile.Sleep(ctx, otherBindingDelay); {
		node, exists := b.node(nodeName)
		contenders, requests := b.contention.View(time.Now()), cluster.Requests(pod)
		if !exists || contenders == nil || slot.Critical(pod) || !contenders.Contests(withoutPod{&node, requests}, requests) {
			return nil
		}
		if time.Now().After(until) && time.Since(contenders.FreedAt(nodeName)) > otherBindingDelay {
			return nil
		}
	}
	return ctx.Err()
}

// withoutPod implements contention.Node for a node on which the room of an assumed pod with these requests counts as free.
type withoutPod struct {
	node     *cluster.Node
	requests cluster.Resources
}

func (w withoutPod) Node() *corev1.Node          { return w.node.Node }
func (w withoutPod) Pods() iter.Seq[*corev1.Pod] { return slices.Values(w.node.Pods) }

func (w withoutPod) Free(name corev1.ResourceName) int64 {
	return cluster.Amount(name, w.node.Node.Status.Allocatable[name]) - w.node.Used()[name] + w.requests[name]
}

// overcommitted names a resource that the pod requests, and of which the node's pods request more than it has, with
// those that another scheduler is binding. One that the node does not list is not the kubelet's to count.
func overcommitted(node *cluster.Node, nominated []*corev1.Pod, pod *corev1.Pod) corev1.ResourceName {
	used := maps.Clone(node.Used())
	for _, other := range nominated {
		if contention.IsBeingBound(other, slices.Values(node.Pods)) {
			used.Add(cluster.Requests(other), 1)
		}
	}
	for name, amount := range cluster.Requests(pod) {
		if has := cluster.Amount(name, node.Node.Status.Allocatable[name]); amount > 0 && has > 0 && used[name] > has {
			return name
		}
	}
	return ""
}
