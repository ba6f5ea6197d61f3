package slots

import (
	"maps"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// history is what the passes remember about the active nodes.
type history map[*state.NodeState]*nodeHistory

type nodeHistory struct {
	// waitingSince is since when the node has been able to take the pods of its slots, and none has come.
	// All that time, its slots have awaited waitingFor pods.
	waitingSince time.Time
	waitingFor   int

	// revalidate asks for the planner to check the slots. lastCause is why that was last asked for, so
	// that it is asked once for each cause.
	revalidate bool
	lastCause  string

	// maxPods is the most pods that a new node has had or held room for, without its DaemonSets'.
	maxPods int
	// lostPods is set once a pod has left or a slot has shrunk, so that the node has room that no plan has seen.
	lostPods bool
}

func (h history) of(n *state.Node) *nodeHistory {
	if h[n.NodeState] == nil {
		h[n.NodeState] = &nodeHistory{}
	}
	return h[n.NodeState]
}

// stopWaiting is for a node that awaits no pod. Its next slot gets the whole timeout.
func (h history) stopWaiting(n *state.Node) {
	if known := h[n.NodeState]; known != nil {
		known.waitingSince = time.Time{}
	}
}

// prune forgets all but these nodes.
func (h history) prune(nodes []*state.Node) {
	active := make(map[*state.NodeState]bool, len(nodes))
	for _, n := range nodes {
		active[n.NodeState] = true
	}
	maps.DeleteFunc(h, func(s *state.NodeState, _ *nodeHistory) bool { return !active[s] })
}

func (h history) anyToRevalidate() bool {
	for _, node := range h {
		if node.revalidate {
			return true
		}
	}
	return false
}

func (h *nodeHistory) countPods(n *state.Node) {
	pods := n.TotalOpen()
	for _, pod := range n.Pods {
		if !workload.PerNode(pod) {
			pods++
		}
	}
	h.lostPods = h.lostPods || pods < h.maxPods
	h.maxPods = max(h.maxPods, pods)
}
