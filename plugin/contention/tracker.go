package contention

import (
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

// Window is how long another scheduler is given to try a pod and bind it.
const Window = 3 * time.Second

// Tracker follows other schedulers' pending pods, and the nodes on which room is freed.
type Tracker struct {
	// ours is asked again at each use, because the name default-scheduler goes with a lease.
	ours func(schedulerName string) bool

	mu      sync.Mutex
	groups  map[nodeless.Key]*group
	pending map[types.UID]*group
	// freed has, by node name, when room was last freed.
	freed map[string]time.Time
	// incoming has the pods that are known to be on their way to a node, by the node's name.
	incoming   map[string][]incomingPod
	successors successors
	// view is nil once it is outdated.
	view *View
}

// group is the pending pods that the filters cannot tell apart.
type group struct {
	key nodeless.Key
	podConstraints
	pods int
	// untried has when each pod was seen, until its scheduler marks it unschedulable.
	untried map[types.UID]time.Time
}

// podConstraints is what decides whether a pod could go to a node.
type podConstraints struct {
	pod      *corev1.Pod
	requests cluster.Resources
	affinity nodeaffinity.RequiredNodeAffinity
}

func constraintsOf(pod *corev1.Pod) podConstraints {
	return podConstraints{pod, cluster.Requests(pod), nodeaffinity.GetRequiredNodeAffinity(pod)}
}

// incomingPod is a pod that has just been bound, which the scheduler's snapshot may not show yet, or a
// DaemonSet's or StatefulSet's pod that has just gone, whose successor is yet to be created.
type incomingPod struct {
	podConstraints
	bound bool
	at    time.Time
}

// New returns an empty tracker. The function says which scheduler names are served by this process.
func New(ours func(schedulerName string) bool) *Tracker {
	return &Tracker{ours: ours, groups: map[nodeless.Key]*group{}, pending: map[types.UID]*group{}, freed: map[string]time.Time{}, incoming: map[string][]incomingPod{},
		successors: successors{}}
}

// Observe takes note of another scheduler's new or changed pod, which is of the given group.
func (t *Tracker) Observe(pod *corev1.Pod, key nodeless.Key, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	g := t.pending[pod.UID]
	if node := pod.Spec.NodeName; node != "" && g != nil {
		t.incoming[node] = append(t.incoming[node], incomingPod{podConstraints{pod, g.requests, g.affinity}, true, now})
	}
	if pod.Spec.NodeName != "" && pod.DeletionTimestamp != nil && !t.ours(pod.Spec.SchedulerName) && t.successors.expect(pod, now) {
		t.view = nil
	}
	if pod.Spec.NodeName != "" || pod.DeletionTimestamp != nil || len(pod.Spec.SchedulingGates) > 0 {
		t.remove(pod.UID)
		return
	}
	if g == nil {
		t.successors.arrive(pod, now)
	}
	if g == nil || g.key != key {
		t.remove(pod.UID)
		if g = t.groups[key]; g == nil {
			g = &group{key: key, podConstraints: constraintsOf(pod), untried: map[types.UID]time.Time{}}
			t.groups[key] = g
		}
		g.pods++
		t.pending[pod.UID], g.untried[pod.UID] = g, now
	}
	if slot.MarkedUnschedulable(pod) {
		delete(g.untried, pod.UID)
	}
	t.view = nil
}

// Forget takes note of a pod that is gone or has finished.
func (t *Tracker) Forget(pod *corev1.Pod) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.remove(pod.UID)
	delete(t.successors, pod.UID)
	if incoming := t.incoming[pod.Spec.NodeName]; len(incoming) > 0 {
		t.incoming[pod.Spec.NodeName] = slices.DeleteFunc(slices.Clone(incoming), func(in incomingPod) bool { return in.bound && in.pod.UID == pod.UID })
		t.view = nil
	}
}

func (t *Tracker) remove(uid types.UID) {
	g := t.pending[uid]
	if g == nil {
		return
	}
	delete(t.pending, uid)
	delete(g.untried, uid)
	if g.pods--; g.pods == 0 {
		delete(t.groups, g.key)
	}
	t.view = nil
}

// Freed takes note that a node has more room, or takes more kinds of pods, than before. It must be
// called before the scheduler's cache shows that.
func (t *Tracker) Freed(node string, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.freed[node], t.view = now, nil
}

// AwaitSuccessor takes note that another scheduler's pod of a DaemonSet or a StatefulSet has left its node. The
// successor is created only now, and this room is the likeliest that it will get.
func (t *Tracker) AwaitSuccessor(pod *corev1.Pod, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.incoming[pod.Spec.NodeName] = append(t.incoming[pod.Spec.NodeName], incomingPod{constraintsOf(pod), false, now})
	t.view = nil
}

// Preempting takes note of a victim of ours before it is deleted. Its successor may be bound to any node a few milliseconds
// later, so a binding that was checked before our informer showed the deletion could still meet it there.
func (t *Tracker) Preempting(victim *corev1.Pod, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.ours(victim.Spec.SchedulerName) {
		t.successors.announce(victim, now)
		t.view = nil
	}
}

// HasPodFor reports whether another scheduler has a pending pod, or is about to have one, that could run on the node, given room.
func (t *Tracker) HasPodFor(node *corev1.Node) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, g := range t.groups {
		if !t.ours(g.pod.Spec.SchedulerName) && g.matches(node) {
			return true
		}
	}
	for expected := range t.successors.due(time.Now()) {
		if expected.matches(node) {
			return true
		}
	}
	return false
}

// Expire forgets what is older than Window. View does that too, but only a leader with pods to place calls it.
func (t *Tracker) Expire(now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.expire(now)
}

func (t *Tracker) expire(now time.Time) {
	old := func(at time.Time) bool { return now.Sub(at) >= Window }
	maps.DeleteFunc(t.freed, func(_ string, at time.Time) bool { return old(at) })
	for node, incoming := range t.incoming {
		// They are in the order of their times, and a view may share them.
		if i := slices.IndexFunc(incoming, func(in incomingPod) bool { return !old(in.at) }); i >= 0 {
			t.incoming[node] = incoming[i:]
		} else {
			delete(t.incoming, node)
		}
	}
	for _, g := range t.groups {
		maps.DeleteFunc(g.untried, func(_ types.UID, at time.Time) bool { return old(at) })
	}
	t.view = nil
}
