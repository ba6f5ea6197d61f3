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

// maxYielding bounds how long a pod keeps yielding to pods that have been unschedulable before. Where
// room is freed all the time, one that can never run would otherwise keep ours off for good.
const maxYielding = 3 * contention.Window

// NominatedByOthers returns the pods that other schedulers have nominated, by node name. The scheduler's filters count
// our own nominations already.
func (p *Plugin) NominatedByOthers() map[string][]*corev1.Pod {
	nominated := p.pending.Nominations.ByNode()
	for node, pods := range nominated {
		nominated[node] = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return p.pending.Serves(pod.Spec.SchedulerName) })
		if len(nominated[node]) == 0 {
			delete(nominated, node)
		}
	}
	return nominated
}

// respectsNomination reports whether a nominated pod's room is held against this one, as kube-scheduler holds it for its own.
func (s *search) respectsNomination(nominated *corev1.Pod) bool {
	return corehelpers.PodPriority(nominated) >= s.pod.priority
}

// checkNominations checks the node against the pods that other schedulers have nominated for it, and
// adds their requests to heldRoom.
func (s *search) checkNominations(info fwk.NodeInfo, heldRoom cluster.Resources) *fwk.Status {
	for _, nominated := range s.nominated[info.Node().Name] {
		respected := s.respectsNomination(nominated) || contention.IsBeingBound(nominated, podsOf(info))
		if !respected || hasPod(info, nominated.UID) {
			continue
		}
		if s.pod.conflictsOnPorts(nominated) {
			return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonNominated)
		}
		heldRoom.Add(cluster.Requests(nominated), 1)
	}
	if !s.pod.fitsBeside(heldRoom, info) {
		return fwk.NewStatus(fwk.Unschedulable, reasonNominated)
	}
	return nil
}

// checkContenders keeps the pod off room that another scheduler may be giving to its own pod at this moment.
// If both did, the kubelet would fail one of them.
func (s *search) checkContenders(pod *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	if s.contenders == nil || s.preempting {
		return nil
	}
	// A critical pod need not yield to a lower priority. Nor need one that has made the room by preemption,
	// which would only have to preempt again.
	takesPrecedence := s.pod.critical || pod.Status.NominatedNodeName == info.Node().Name
	heldRoom := cluster.Resources{}
	for c := range s.contenders.For(contendedNode{info}) {
		outranked := !c.Bound && corehelpers.PodPriority(c.Pod) < s.pod.priority && !slot.Critical(c.Pod)
		if s.yieldedTooLong && c.Tried || takesPrecedence && outranked {
			continue
		}
		if c.MustPreempt && corehelpers.PodPriority(c.Pod) <= s.pod.priority {
			continue
		}
		if heldRoom.Add(c.Requests, c.Count); !s.pod.fitsBeside(heldRoom, info) || s.pod.conflictsOnPorts(c.Pod) {
			s.yielded.Store(true)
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
