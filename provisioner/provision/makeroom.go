package provision

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/drain"
)

// Pending returns the pods that nodes may be bought for and that have neither a node nor a nomination.
// Some of them may have a slot.
func (p *Provisioner) Pending() (pods []*corev1.Pod) {
	for _, key := range slices.Sorted(maps.Keys(p.ledger.Demand())) {
		pods = append(pods, p.ledger.Wanting(key)...)
	}
	return pods
}

// AlsoFor has the plan place these pending pods too, and hold slots for them.
func (r *Replacement) AlsoFor(pending []*corev1.Pod) *Replacement {
	r.pending = pending
	return r
}

// OnlyFor narrows the plan to these of the nodes' pods. The nodes then stay with their other pods, and
// go on counting against their pools' limits.
func (r *Replacement) OnlyFor(pods []*corev1.Pod) *Replacement {
	r.only = pods
	return r
}

func (r *Replacement) nodesStay() bool { return len(r.only) > 0 }

// moves reports whether the pod is one of those given to OnlyFor.
func (r *Replacement) moves(pod *corev1.Pod) bool {
	return slices.ContainsFunc(r.only, func(other *corev1.Pod) bool { return other.UID == pod.UID })
}

// drainOf returns what is evicted from one of the sources.
func (r *Replacement) drainOf(source *site) drain.Node {
	if r.nodesStay() {
		return drain.Part(source.node, slices.DeleteFunc(slices.Clone(source.pods), func(pod *corev1.Pod) bool { return !r.moves(pod) }))
	}
	return drain.Node{Node: source.node, Pods: source.pods}
}

// Renew restarts the time for which the move's slots are held against pods that no pool can help. It is
// for nodes that are drained one after another, which takes longer than that time.
func (r *Replacement) Renew() {
	p := r.provisioner
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, h := range r.held {
		if pl := h.entry.find(h.group); pl != nil && pl.Move {
			pl.Since = time.Now()
		}
	}
}
