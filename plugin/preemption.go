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

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/patch"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// taintLag lets other schedulers see a node's taint before they see its victims go.
const taintLag = 100 * time.Millisecond

// PostFilter runs just before preemption. While a node can be bought instead, it leaves preemption only the placeholders.
func (p *Plugin) PostFilter(_ context.Context, state fwk.CycleState, pod *corev1.Pod, _ fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	a := searchOf(state)
	if a != nil && a.yielded.Load() {
		return nil, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonNoPreemptionAfterYield)
	}
	victims := slot.NoVictims
	if a == nil || !a.slotsOnly {
		victims = p.pending.AskToPreempt(pod)
	}
	switch victims {
	case slot.NoVictims:
		return nil, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonProvisionFirst)
	case slot.Placeholders:
		p.placeholdersOnly.Store(&pod.UID)
	case slot.AnyVictims:
		p.placeholdersOnly.Store(nil)
	}
	if a != nil {
		a.preempting = true
	}
	a.overlookInPreemption(state, pod)
	return nil, fwk.NewStatus(fwk.Unschedulable)
}

// overlookInPreemption has Filter judge taints in place of the stock filter. Preemption reads the
// pod afresh, without the tolerations that we add, and would find no node with one of our taints.
func (a *search) overlookInPreemption(state fwk.CycleState, pod *corev1.Pod) {
	if a == nil || !a.canReplaceTaintFilter {
		return
	}
	a.tolerantPod = slot.Overlooking(pod)
	state.SetSkipFilterPlugins(state.GetSkipFilterPlugins().Clone().Delete(Name).Insert(names.TaintToleration))
}

// attachPreemption narrows the victims of the profile's stock preemption, and keeps the room that it
// frees from other schedulers.
func (p *Plugin) attachPreemption(profile framework.Framework) {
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
			if p.isContested(c) {
				if err := reserve(ctx, profile.ClientSet(), c.Name()); err != nil {
					klog.FromContext(ctx).Error(err, "Preempting although another scheduler may take the room")
				}
			}
			return preempt(ctx, c, preemptor, victim, plugin)
		}
	}
}

func (p *Plugin) mayPreempt(preemptor *corev1.Pod, victim preemption.Victim) bool {
	// A pod that is stuck in its termination frees nothing, and a nomination would keep a node from being bought.
	if slices.ContainsFunc(victim.Pods(), func(info fwk.PodInfo) bool {
		return info.GetPod().DeletionTimestamp != nil && !workload.Ending(info.GetPod(), time.Now())
	}) {
		return false
	}
	restricted := p.placeholdersOnly.Load()
	return victim.Priority() < 0 || restricted == nil || *restricted != preemptor.UID
}

// isContested reports whether another scheduler, which cannot see our nomination, has or will have a pod
// for the victims' room. It would take the room, and we would preempt again, without end.
func (p *Plugin) isContested(c preemption.Candidate) bool {
	node, err := p.nodes.Get(c.Name())
	// Only a provisioner that is at work lifts the taint again.
	if err != nil || !p.pending.Slots().Reserves {
		return false
	}
	return p.contention.HasPodFor(node) ||
		slices.ContainsFunc(c.Victims().Pods, func(victim *corev1.Pod) bool { return !p.pending.Serves(victim.Spec.SchedulerName) })
}

// reserve puts the reserved taint on a node. The provisioner lifts it once no pod of ours is nominated there.
func reserve(ctx context.Context, client kubernetes.Interface, name string) error {
	nodes := client.CoreV1().Nodes()
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := nodes.Get(ctx, name, metav1.GetOptions{})
		if err != nil || slices.ContainsFunc(node.Spec.Taints, slot.IsReserved) {
			return err
		}
		reserved := node.DeepCopy()
		reserved.Spec.Taints = append(reserved.Spec.Taints, slot.TaintReserved)
		_, err = patch.Object(ctx, nodes, node, reserved, patch.Locked)
		return err
	})
	if err != nil {
		return fmt.Errorf("adding the taint %s to node %s: %w", slot.TaintReserved.Key, name, err)
	}
	reconcile.Sleep(ctx, taintLag)
	return nil
}
