package room

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// Input is the cluster at one moment.
type Input struct {
	// Input has no groups. Held room shows in it as pods without a node name.
	planner.Input
	// Waiting are the pods to look at: pending ones, and those whose resize is deferred. Some may need no help.
	Waiting []*corev1.Pod
	// Pending are all pods that have no node and could run on a new one, however long they have waited.
	Pending []*corev1.Pod
	// Claims has the claim of each node that belongs to a pool, by the node's name. No other node is disrupted.
	Claims map[string]*karpv1.NodeClaim
	Rules  Rules
	Now    time.Time
}

// Rules tell what cannot be read from the snapshot.
type Rules interface {
	// Key returns the group of a pending pod, or of a bound pod's successor.
	Key(pod *corev1.Pod) nodeless.Key
	// AsJudged returns a pending pod, or a bound pod's successor, as its scheduler's filters will see it.
	AsJudged(pod *corev1.Pod) *corev1.Pod
	// Schedules reports whether the pod's scheduler keeps it off the room that is held for others.
	Schedules(pod *corev1.Pod) bool
	// Limit is how many of the pod's kind are evicted before their successors are waited for.
	Limit(pod *corev1.Pod) workload.Limit
	// Obstacle says what keeps the claim's node from going, budgets aside. If pods are given, it says
	// what keeps those from being evicted.
	Obstacle(claim *karpv1.NodeClaim, only ...*corev1.Pod) error
}

// Need is some pods that wait for room on one node, or within the limits of one pool.
type Need struct {
	// Node is empty if any node of the pool would do.
	Node string
	Pool string
	// Pods are in the order in which they are served: by priority, and then the oldest first.
	Pods []*corev1.Pod
	// Lacks is how much more the node would need for all of them.
	Lacks corev1.ResourceList
}

// String completes the sentence "The pod waits for room".
func (n Need) String() string {
	if n.Node == "" {
		return fmt.Sprintf("in NodePool %s, which is at its limits", n.Pool)
	}
	var amounts []string
	for name, quantity := range n.Lacks {
		amounts = append(amounts, fmt.Sprintf("%s %s", &quantity, name))
	}
	slices.Sort(amounts)
	return fmt.Sprintf("on node %s, which lacks %s", n.Node, strings.Join(amounts, " and "))
}

// Move is a way to make room: evicting some pods from a node that stays, or replacing nodes.
type Move struct {
	// Nodes are drained and removed, unless Evict is set.
	Nodes []string
	// Evict, if set, has the pods to move away from the only one of Nodes, which stays.
	Evict []*corev1.Pod
	// For are the pods that the move helps.
	For []*corev1.Pod
	// Placed are those of them that Plan places. The others run where the room is made, or are a DaemonSet's.
	Placed []*corev1.Pod
	// Plan has the new nodes, and a place for each evicted pod.
	Plan *planner.Plan

	// closed are the nodes that Plan was made without.
	closed closedNodes
}

// String describes the move, as in "room is made by".
func (m *Move) String() string {
	var types []string
	for i := range m.Plan.Nodes {
		types = append(types, m.Plan.Nodes[i].InstanceType.Name)
	}
	to := "other nodes"
	if len(types) > 0 {
		if to = "a new " + list(types); len(m.Plan.Existing) > 0 {
			to += " and other nodes"
		}
	}
	if len(m.Evict) > 0 {
		return fmt.Sprintf("moving %s to %s", Describe(m.Evict), to)
	}
	return fmt.Sprintf("replacing %s %s by %s", plural("node", len(m.Nodes)), list(m.Nodes), to)
}

// Describe names some pods, as in "pods shop/a, shop/b".
func Describe(pods []*corev1.Pod) string {
	names := make([]string, len(pods))
	for i, pod := range pods {
		names[i] = nameOf(pod)
	}
	return plural("pod", len(pods)) + " " + list(names)
}

func nameOf(pod *corev1.Pod) string { return pod.Namespace + "/" + pod.Name }

func plural(noun string, count int) string {
	if count == 1 {
		return noun
	}
	return noun + "s"
}

// list joins the first few items, so that an event stays short.
func list(items []string) string {
	const maxItems = 3
	if len(items) <= maxItems {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:maxItems], ", "), len(items)-maxItems)
}

func byUrgency(a, b *corev1.Pod) int {
	return cmp.Or(cmp.Compare(priority(b), priority(a)), a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(nameOf(a), nameOf(b)))
}
