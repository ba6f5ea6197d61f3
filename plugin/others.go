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

// maxGivingWay bounds how long a pod gives way, without a break, to pods that have been unschedulable before.
// Where room is freed all the time, one that can never run would otherwise keep ours off for good.
const maxGivingWay = 3 * contention.Window

// yieldsTo reports whether a nominated pod's room is held against this one, as kube-scheduler holds it for its own.
func (a *attempt) yieldsTo(nominated *corev1.Pod) bool {
	return corehelpers.PodPriority(nominated) >= a.pod.priority
}

// holdForNominated judges a node by the pods that other schedulers have nominated for it, and adds them to the room that is taken.
func (a *attempt) holdForNominated(info fwk.NodeInfo, taken cluster.Resources) *fwk.Status {
	for _, nominated := range a.nominated[info.Node().Name] {
		if !a.yieldsTo(nominated) || hasPod(info, nominated.UID) {
			continue
		}
		if a.pod.clashesOnPorts(nominated) {
			return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonNominated)
		}
		taken.Add(cluster.Requests(nominated), 1)
	}
	if !a.pod.fitsBeside(taken, info) {
		return fwk.NewStatus(fwk.Unschedulable, reasonNominated)
	}
	return nil
}

// giveWay keeps the pod off room that another scheduler may be giving to its own pod at this moment.
// If both did, the kubelet would fail one of them.
func (a *attempt) giveWay(pod *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	if a.contenders == nil || a.preempting {
		return nil
	}
	// A pod that has made the room by preemption would only have to preempt again.
	insists := a.pod.critical || pod.Status.NominatedNodeName == info.Node().Name
	taken := cluster.Resources{}
	for c := range a.contenders.For(nodeRoom{info}) {
		if a.outwaited && c.Tried || insists && !c.Bound && corehelpers.PodPriority(c.Pod) < a.pod.priority && !slot.Critical(c.Pod) {
			continue
		}
		if taken.Add(c.Requests, c.Count); !a.pod.fitsBeside(taken, info) || a.pod.clashesOnPorts(c.Pod) {
			a.gaveWay.Store(true)
			return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonGaveWay)
		}
	}
	return nil
}

func hasPod(info fwk.NodeInfo, uid types.UID) bool {
	return slices.ContainsFunc(info.GetPods(), func(resident fwk.PodInfo) bool { return resident.GetPod().UID == uid })
}

// nodeRoom implements contention.Node.
type nodeRoom struct{ fwk.NodeInfo }

var _ contention.Node = nodeRoom{}

func (n nodeRoom) Free(name corev1.ResourceName) int64 { return free(n.NodeInfo, name) }

func (n nodeRoom) Pods() iter.Seq[*corev1.Pod] { return podsOf(n.NodeInfo) }
