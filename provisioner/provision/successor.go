package provision

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

// leaver is a pod on a leaving node, at the size that room is planned for, and the group of its successor.
type leaver struct {
	pod *corev1.Pod
	key nodeless.Key
}

func (p *Provisioner) leaverOf(view *workload.View, pod *corev1.Pod) leaver {
	if sized := view.AtSuccessorSize(pod); sized != pod {
		return leaver{sized, nodeless.KeyOf(sized)}
	}
	return leaver{pod, p.ledger.Key(pod)}
}

// sortOutLeavers decides which pods of the leaving nodes need room elsewhere, and which stay for now.
func (p *Provisioner) sortOutLeavers(sites []*site) {
	view := p.env.Workloads.View()
	for _, s := range sites {
		switch {
		case s.draining:
			p.splitPods(view, s, view.NeedsRoom(s.pods, provisioner.DrainOf(s.claim, view.Now)))
		case s.moving:
			p.splitPods(view, s, func(pod *corev1.Pod) bool { _, reserved := s.reservedFor[pod.UID]; return reserved })
		case s.leaving:
			p.splitPods(view, s, workload.Movable)
		}
	}
}

// splitPods sets a site's leavers to the movable pods that need room. Its other movable pods stay.
func (p *Provisioner) splitPods(view *workload.View, s *site, needsRoom func(*corev1.Pod) bool) {
	s.leavers, s.staying = nil, nil
	for _, pod := range s.pods {
		switch {
		case !workload.Movable(pod):
		case needsRoom(pod):
			s.leavers = append(s.leavers, p.leaverOf(view, pod))
		case pod.DeletionTimestamp == nil:
			s.staying = append(s.staying, pod)
		}
	}
}

// Successors answers, for one moment, what the successors of bound pods will be.
type Successors struct {
	provisioner *Provisioner
	view        *workload.View
}

// Successors returns answers that go by the view.
func (p *Provisioner) Successors(view *workload.View) Successors { return Successors{p, view} }

// Key returns the group whose slots the pod's successor takes.
func (s Successors) Key(pod *corev1.Pod) nodeless.Key {
	if headroom.IsSpare(pod) {
		return s.provisioner.Key(pod)
	}
	return s.provisioner.leaverOf(s.view, pod).key
}

// AsJudged returns the pod's successor as the filters of its scheduler would see it.
func (s Successors) AsJudged(pod *corev1.Pod) *corev1.Pod {
	return s.provisioner.AsJudged(s.view.AtSuccessorSize(pod))
}

// AsJudged returns a pod as the filters of its scheduler would see it before it has a node.
func (p *Provisioner) AsJudged(pod *corev1.Pod) *corev1.Pod {
	if pod = cluster.Recreated(pod); p.ledger.Serves(pod.Spec.SchedulerName) {
		return slot.Overlooking(pod)
	}
	return pod
}
