package plugin

import (
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/contention"
)

// maxYielding bounds how long a pod gives way, without a break, to pods that have been unschedulable before.
// Where room is freed all the time, one that can never run would otherwise keep ours off for good.
const maxYielding = 3 * contention.Window

// respectsNomination reports whether a nominated pod's room is held against this one, as kube-scheduler holds it for its own.
func (a *search) respectsNomination(nominated *corev1.Pod) bool {
	return corehelpers.PodPriority(nominated) >= a.pod.priority
}

// checkNominations judges a node by the pods that other schedulers have nominated for it, and adds them to the room that is taken.
func (a *search) checkNominations(info fwk.NodeInfo, heldRoom cluster.Resources) *fwk.Status {
	for _, nominated := range a.nominated[info.Node().Name] {
		if !a.respectsNomination(nominated) || hasPod(info, nominated.UID) {
			continue
		}
		if a.pod.conflictsOnPorts(nominated) {
			return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonNominated)
		}
		heldRoom.Add(cluster.Requests(nominated), 1)
	}
	if !a.pod.fitsBeside(heldRoom, info) {
		return fwk.NewStatus(fwk.Unschedulable, reasonNominated)
	}
	return nil
}

// checkContenders keeps the pod off room that another scheduler may be giving to its own pod at this moment.
// If both did, the kubelet would fail one of them.
func (a *search) checkContenders(pod *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	if a.contenders == nil || a.preempting {
		return nil
	}
	// A pod that has made the room by preemption would only have to preempt again.
	insists := a.pod.critical || pod.Status.NominatedNodeName == info.Node().Name
	heldRoom := cluster.Resources{}
	for c := range a.contenders.For(contendedNode{info}) {
		if a.yieldedTooLong && c.Tried || insists && !c.Bound && corehelpers.PodPriority(c.Pod) < a.pod.priority && !slot.Critical(c.Pod) {
			continue
		}
		if c.MustPreempt && corehelpers.PodPriority(c.Pod) <= a.pod.priority {
			continue
		}
		if heldRoom.Add(c.Requests, c.Count); !a.pod.fitsBeside(heldRoom, info) || a.pod.conflictsOnPorts(c.Pod) {
			a.yielded.Store(true)
			return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonYielded)
		}
	}
	return nil
}

func hasPod(info fwk.NodeInfo, uid types.UID) bool {
	return slices.ContainsFunc(info.GetPods(), func(podInfo fwk.PodInfo) bool { return podInfo.GetPod().UID == uid })
}

// contendedNode implements contention.Node.
type contendedNode struct{ fwk.NodeInfo }

var _ contention.Node = contendedNode{}

func (n contendedNode) Free(name corev1.ResourceName) int64 { return free(n.NodeInfo, name) }

func (n contendedNode) Pods() iter.Seq[*corev1.Pod] { return podsOf(n.NodeInfo) }
