package report

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// RoomWait is some pods that wait for room, and what can be done for them.
type RoomWait struct {
	// Pods are namespace/name.
	Pods []string `json:"pods"`
	// Node is empty if the pods wait for room within the limits of NodePool.
	Node     string `json:"node,omitempty"`
	NodePool string `json:"nodePool"`
	// Lacks is how much more the node would need.
	Lacks corev1.ResourceList `json:"lacks,omitempty"`
	// Where completes the sentence "The pods wait for room".
	Where string `json:"where"`
	// Move, if there is one, completes the sentence "Room can be made by".
	Move string `json:"move,omitempty"`
	// Blocker is why there is no move, or why it cannot start now.
	Blocker string `json:"blocker,omitempty"`
	// UnderWay is set, in place of both, if the node is already being cleared or removed.
	UnderWay bool `json:"underWay,omitempty"`
}

// wait writes what can be done for pods that wait for room. The subject ends in a form of "wait".
func (p *printer) wait(subject string, w RoomWait) {
	p.line("%s for room %s.", subject, w.Where)
	switch {
	case w.UnderWay:
	case w.Move == "":
		p.line("  None can be made: %s.", w.Blocker)
	case w.Blocker == "":
		p.line("  It can be made by %s.", w.Move)
	default:
		p.line("  It can be made by %s, but %s.", w.Move, w.Blocker)
	}
}

func podsWait(pods []string) string {
	if len(pods) == 1 {
		return "Pod " + pods[0] + " waits"
	}
	subject := "Pods " + strings.Join(pods[:min(len(pods), maxListed)], ", ")
	if len(pods) > maxListed {
		subject += " and others"
	}
	return subject + " wait"
}
