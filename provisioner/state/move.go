package state

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

// AnnotationOverLimit has the value "true". It marks a claim whose share of its pool's limits has passed to a replacement.
// Its node goes as soon as it may, for as long as the pool is over its limits, whichever process marked it.
//
// A new leader treats such a node as leaving from the start, so the stored slots of the node's pods stay held.
// Were they given up for a moment, pending pods would take the room, and the pool could not get back within its limits.
const AnnotationOverLimit = provisioner.AnnotationPrefix + "over-limit.v1"

type moveStage int

const (
	noMove moveStage = iota
	// moveReserved lasts until the informer shows the claim as chosen for disruption.
	moveReserved
	moveObserved
)

// Move is what a node knows of the room that is reserved for its pods on other nodes.
type Move struct {
	stage moveStage
	// inherited is set for a claim that had AnnotationOverLimit when it was first seen, until Disown is called.
	inherited bool
	// pods are those that room is reserved for. The value is true once a pod's successor may take the room.
	pods map[types.UID]bool

	// Ceded is the part of the node's charge against its pool's limits that its replacements have taken over.
	Ceded cluster.Resources
	// Stranded is one of the pods, if its group no longer has room for all that are to move.
	Stranded *corev1.Pod
}

// Active reports whether room is reserved for the node's pods.
func (m *Move) Active() bool { return m.stage != noMove }

// Begin records that room is reserved for these pods. They are the keys of the map, whose values must
// be false. The nodes of one move share the map.
func (m *Move) Begin(pods map[types.UID]bool) {
	m.stage, m.pods, m.Stranded = moveReserved, pods, nil
}

// End takes Begin back.
func (m *Move) End() {
	m.stage, m.pods, m.Stranded = noMove, map[types.UID]bool{}, nil
}

// AdmitSuccessors lets the successors of these pods take the reserved room before the node drains.
func (m *Move) AdmitSuccessors(pods []*corev1.Pod) {
	if m.Active() {
		for _, pod := range pods {
			m.pods[pod.UID] = true
		}
	}
}

// Resume keeps an inherited move going after the earlier leader's marks on the claim have been rolled back.
func (m *Move) Resume() {
	if m.Active() || m.inherited {
		m.stage = moveReserved
	}
}

// Disown stops AnnotationOverLimit from keeping pods off the node.
func (m *Move) Disown() { m.inherited = false }

// observe follows whether the claim is chosen for disruption. A move that fails while it deletes its
// nodes is rolled back without a call to End, so the move is over when the claim is chosen no longer.
func (m *Move) observe(chosen bool) {
	switch {
	case m.Active() && chosen:
		m.stage = moveObserved
	case m.stage == moveObserved:
		m.stage = noMove
	}
}

func (m *Move) includes(pod *corev1.Pod) bool {
	_, included := m.pods[pod.UID]
	return included
}

// withholds reports whether the room that is reserved for the pod is still kept from its group's pending pods.
func (m *Move) withholds(pod *corev1.Pod) bool { return m.Active() && !m.pods[pod.UID] }
