package plugin

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/defaultpreemption"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/patch"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// taintPropagationDelay lets other schedulers see a node's taint before they see its victims go. They
// watch nodes and pods separately, and give no sign of what they have seen.
const taintPropagationDelay = 100 * time.Millisecond

// prepareForPreemption is called just before DefaultPreemption runs for the pod.
func (p *Plugin) prepareForPreemption(state fwk.CycleState, pod *corev1.Pod, victims slot.Victims) {
	if victims == slot.Placeholders {
		p.placeholdersOnly.Store(&pod.UID)
	} else {
		p.placeholdersOnly.Store(nil)
	}
	s := searchOf(state)
	if s == nil {
		return
	}
	s.preempting = true
	if s.canReplaceTaintFilter {
		// Preemption reads the pod afresh, without the tolerations that the search added, and would find no
		// node that has the reserved or the exclusive taint. So our Filter takes over from TaintToleration.
		s.tolerantPod = slot.ToleratingOurTaints(pod)
		state.SetSkipFilterPlugins(state.GetSkipFilterPlugins().Clone().Delete(Name).Insert(names.TaintToleration))
	}
}

// wrapPreemption narrows the victims of the profile's DefaultPreemption, and keeps other schedulers off
// the room that it frees.
func (p *Plugin) wrapPreemption(profile framework.Framework) {
	for _, extension := range profile.EnqueueExtensions() {
		stock, found := extension.(*defaultpreemption.DefaultPreemption)
		if !found {
			continue
		}
		stock.IsEligiblePod = func(_ fwk.NodeInfo, victim preemption.Victim, preemptor *corev1.Pod) bool {
			return p.mayPreempt(preemptor, victim)
		}
		preempt := stock.Executor.PreemptPod
		stock.Executor.PreemptPod = func(ctx context.Context, c preemption.Candidate, preemptor preemption.ExecutorPreemptor, victim *corev1.Pod, plugin string) (bool, error) {
			p.contention.Preempting(victim, time.Now())
			if p.isContested(c) {
				if err := addReservedTaint(ctx, profile.ClientSet(), c.Name()); err != nil {
					klog.FromContext(ctx).Error(err, "Preempting although another scheduler may take the room")
				}
			}
			return preempt(ctx, c, preemptor, victim, plugin)
		}
	}
}

// mayPreempt reports whether a pod of lower priority may be the preemptor's victim.
func (p *Plugin) mayPreempt(preemptor *corev1.Pod, victim preemption.Victim) bool {
	if slices.ContainsFunc(victim.Pods(), func(info fwk.PodInfo) bool { return !p.canTakeRoomOf(info.GetPod()) }) {
		return false
	}
	if restricted := p.placeholdersOnly.Load(); restricted == nil || *restricted != preemptor.UID {
		return true
	}
	return victim.Priority() < 0 && !slices.ContainsFunc(victim.Pods(), func(info fwk.PodInfo) bool { return p.awaitsVolumes(info.GetPod()) })
}

// awaitsVolumes reports whether we are binding a pod that has volumes. Preemption would not delete it, but leave it pending
// with volumes in this zone, which its spread or affinity may rule out once the other replicas have nodes.
func (p *Plugin) awaitsVolumes(pod *corev1.Pod) bool {
	return cluster.HasAttachedVolumes(pod) && p.pending.Binding(pod)
}

// canTakeRoomOf reports whether preempting a pod would leave its room to the preemptor.
func (p *Plugin) canTakeRoomOf(pod *corev1.Pod) bool {
	// A pod that is stuck in its termination frees nothing, and a nomination would keep a node from being bought.
	if pod.DeletionTimestamp != nil && !workload.Ending(pod, time.Now()) {
		return false
	}
	// Nothing keeps another scheduler from giving the room to a successor that tolerates the reserved taint. If we bound
	// our pod in the same moment, the kubelet would reject one of them. If we waited, we would preempt again and again.
	return p.pending.Serves(pod.Spec.SchedulerName) || workload.ControllerID(pod) == "" || !cluster.ToleratesTaint(pod, &slot.TaintReserved)
}

// isContested reports whether another scheduler, which cannot see our nomination, has or will have a pod
// for the victims' room. It would take the room, and we would preempt again, without end.
func (p *Plugin) isContested(c preemption.Candidate) bool {
	node, err := p.nodes.Get(c.Name())
	// Only a provisioner that is at work removes the taint again.
	if err != nil || !p.pending.Slots().Reserves {
		return false
	}
	return p.contention.HasPodFor(node) ||
		slices.ContainsFunc(c.Victims().Pods, func(victim *corev1.Pod) bool { return !p.pending.Serves(victim.Spec.SchedulerName) })
}

// addReservedTaint keeps other schedulers off a node. The provisioner removes the taint once no pod of
// ours is nominated there.
func addReservedTaint(ctx context.Context, client kubernetes.Interface, name string) error {
	nodes := client.CoreV1().Nodes()
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := nodes.Get(ctx, name, metav1.GetOptions{})
		if err != nil || slices.ContainsFunc(node.Spec.Taints, slot.IsReserved) {
			return err
		}
		reserved := node.DeepCopy()
		reserved.Spec.Taints = append(reserved.Spec.Taints, slot.TaintReserved)
		_, err = patch.Object(ctx, nodes, node, reserved, patch.OptimisticLock)
		return err
	})
	if err != nil {
		return fmt.Errorf("adding the taint %s to node %s: %w", slot.TaintReserved.Key, name, err)
	}
	reconcile.Sleep(ctx, taintPropagationDelay)
	return nil
}
