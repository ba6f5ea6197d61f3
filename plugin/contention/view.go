package contention

import (
	"iter"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// viewLifetime is how long a view is reused if no event outdates it. The end of a Window shows that much later.
const viewLifetime = 100 * time.Millisecond

// View is the contenders at one moment. It never changes.
type View struct {
	takenAt time.Time
	// untried are those that their scheduler is yet to try, and tried the others.
	tried, untried []podCount
	freed          map[string]time.Time
	incoming       map[string][]incomingPod
}

type podCount struct {
	podConstraints
	count int
}

// Contender is some pods of another scheduler that may be on their way to a node.
type Contender struct {
	// Pod stands for them, and Requests are those of one.
	Pod      *corev1.Pod
	Requests cluster.Resources
	Count    int
	// Bound is set for a pod that is certain to be there.
	Bound bool
	// Tried is set if their scheduler has found no node for them before. It may never find one.
	Tried bool
	// MustPreempt is set if they do not fit. They get the room only at the expense of pods of lower priority.
	MustPreempt bool
}

// Node is a node as the scheduler's snapshot has it.
type Node interface {
	Node() *corev1.Node
	// Free is how much of a resource no pod requests.
	Free(corev1.ResourceName) int64
	// Pods yields the node's pods.
	Pods() iter.Seq[*corev1.Pod]
}

// View returns the contenders, or nil if no node has any.
func (t *Tracker) View(now time.Time) *View {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.groups)+len(t.incoming)+len(t.successors) == 0 {
		return nil
	}
	if t.view == nil || now.Sub(t.view.takenAt) >= viewLifetime {
		t.expire(now)
		t.view = &View{takenAt: now, freed: maps.Clone(t.freed), incoming: maps.Clone(t.incoming)}
		for expected := range t.successors.due(now) {
			t.view.untried = append(t.view.untried, podCount{expected.podConstraints, 1})
		}
		for _, g := range t.groups {
			if t.ours(g.pod.Spec.SchedulerName) {
				continue
			}
			if tried := g.pods - len(g.untried); tried > 0 {
				t.view.tried = append(t.view.tried, podCount{g.podConstraints, tried})
			}
			if len(g.untried) > 0 {
				t.view.untried = append(t.view.untried, podCount{g.podConstraints, len(g.untried)})
			}
		}
	}
	if len(t.view.untried)+len(t.view.incoming) == 0 && len(t.view.freed) == 0 {
		return nil
	}
	return t.view
}

// For yields the contenders for a node's free room. It goes by requests, node affinity and taints, and
// so may yield pods that their scheduler will put elsewhere, or nowhere.
func (v *View) For(node Node) iter.Seq[Contender] {
	return func(yield func(Contender) bool) {
		name := node.Node().Name
		for _, in := range v.incoming[name] {
			if !in.isOn(node) && !yield(Contender{Pod: in.pod, Requests: in.requests, Count: 1, Bound: in.bound}) {
				return
			}
		}
		_, freed := v.freed[name]
		if !freed && len(v.untried) == 0 {
			return
		}
		preempted := preemptedOn(node)
		yieldAll := func(groups []podCount, tried bool) bool {
			for _, g := range groups {
				fits := g.fits(node, preempted)
				// A DaemonSet's pod has no other node, so this is where it is about to preempt, if it may.
				mustPreempt := !fits && !tried && workload.Daemon(g.pod)
				contender := Contender{Pod: g.pod, Requests: g.requests, Count: g.count, Tried: tried, MustPreempt: mustPreempt}
				if (fits || mustPreempt) && g.matches(node.Node()) && !yield(contender) {
					return false
				}
			}
			return true
		}
		if yieldAll(v.untried, false) && freed {
			yieldAll(v.tried, true)
		}
	}
}

// Contests reports whether the node's free room is too little for both its contenders and a pod with these requests.
func (v *View) Contests(node Node, requests cluster.Resources) bool {
	theirs := cluster.Resources{}
	for c := range v.For(node) {
		if !c.MustPreempt {
			theirs.Add(c.Requests, c.Count)
		}
	}
	for name, amount := range requests {
		if theirs[name] > 0 && amount+theirs[name] > node.Free(name) {
			return true
		}
	}
	return false
}

// FreedAt is when room was last freed on a node, if that was within Window.
func (v *View) FreedAt(node string) time.Time { return v.freed[node] }

// isOn reports whether the node shows the pod already, or its successor, which in a StatefulSet has the same name.
func (in incomingPod) isOn(node Node) bool {
	for pod := range node.Pods() {
		succeeds := pod.Namespace == in.pod.Namespace && pod.Name == in.pod.Name
		if workload.Daemon(in.pod) {
			succeeds = cluster.OwnerOf(pod, "DaemonSet") == cluster.OwnerOf(in.pod, "DaemonSet")
		}
		if pod.UID == in.pod.UID || !in.bound && succeeds {
			return true
		}
	}
	return false
}

// preemptedOn sums the requests of the node's victims. A scheduler deletes those before it writes its
// nomination, so their successors may be here first, and their room has to count as the preemptor's until then.
func preemptedOn(node Node) cluster.Resources {
	requests := cluster.Resources{}
	for pod := range node.Pods() {
		if workload.Preempted(pod) {
			requests.Add(cluster.Requests(pod), 1)
		}
	}
	return requests
}

func (c podConstraints) fits(node Node, preempted cluster.Resources) bool {
	for name, amount := range c.requests {
		if amount > node.Free(name)+preempted[name] {
			return false
		}
	}
	return true
}

func (c podConstraints) matches(node *corev1.Node) bool {
	matches, _ := c.affinity.Match(node) // A broken term matches nothing.
	return matches && cluster.Tolerates(c.pod, node, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute)
}

// IsBeingBound reports whether another scheduler may have chosen the node for a pod that it has nominated there, and now
// waits for the pod's volumes or devices. It will then bind the pod without another look, whatever has taken the room.
// A pod that has preempted is still to be tried again, for as long as its victims are on the node.
func IsBeingBound(nominated *corev1.Pod, onNode iter.Seq[*corev1.Pod]) bool {
	waits := len(nominated.Spec.ResourceClaims) > 0 || slices.ContainsFunc(nominated.Spec.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil || v.Ephemeral != nil
	})
	for pod := range onNode {
		if !waits || pod.UID == nominated.UID || mayBeVictimOf(nominated, pod) {
			return false
		}
	}
	return waits
}

// mayBeVictimOf reports whether the nominated pod's scheduler has preempted this pod, and may have done so for that one.
func mayBeVictimOf(nominated, pod *corev1.Pod) bool {
	scheduler, preempted := workload.PreemptedBy(pod)
	return preempted && scheduler == nominated.Spec.SchedulerName && corehelpers.PodPriority(pod) < corehelpers.PodPriority(nominated)
}
