package slot

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
)

// Policy is whose pods nodes are bought for, and how long they wait for one.
type Policy struct {
	// Others names the schedulers, besides this one's profiles, whose unschedulable pods get nodes.
	Others []string
	// Wait is the longest that a pod keeps to its slots while there is free room elsewhere.
	Wait time.Duration
	// PreemptionWait is how long a pod that a node can be bought for refrains from preempting.
	PreemptionWait time.Duration
}

// Scheduler is the part of the scheduler that a ledger needs.
type Scheduler interface {
	// Serves reports whether pods of this scheduler name are ours to bind just now.
	Serves(schedulerName string) bool
	// Wake has pods tried again at once.
	Wake(pods []*corev1.Pod)
}

// Ledger matches pending pods with slots. The scheduler reports to it and asks it what each pod
// should do; the provisioner reads the demand from it and publishes the supply.
//
// The scheduler's queue calls in while holding its own lock, so nothing is woken under ours.
type Ledger struct {
	Policy
	// Refusals has a lock of its own, which is taken after mu.
	Refusals Refusals

	scheduler Scheduler
	pods      corelisters.PodLister
	changed   chan struct{}
	published chan struct{}
	expected  atomic.Bool
	// board is nil while no provisioner is at work. It is replaced under mu.
	board atomic.Pointer[Board]
	// keys maps every pod's UID to its group. A bound pod stays in the group that it was bound in.
	keys sync.Map

	mu          sync.Mutex
	pending     map[types.UID]*pendingPod
	groups      map[nodeless.Key]*pendingGroup
	roll        roll
	publishedAt time.Time
	// loosened is set from the release of some room until the pods turned away have been woken.
	loosened     bool
	readmittedAt time.Time
}

type pendingGroup struct {
	pods     map[types.UID]*pendingPod
	priority int32
	// planning is set while the planner has the group's pods.
	planning bool
	nudged   time.Time
	// rejected is when one of its pods last failed an attempt, and unfit when that was for want of a node.
	rejected, unfit time.Time
}

type pendingPod struct {
	pod     *corev1.Pod
	key     nodeless.Key
	arrived time.Time
	// failed is when a scheduler first found no node for it.
	failed time.Time
	// covered is set while an open slot is counted as this pod's, which was first so at firstCovered.
	covered      bool
	firstCovered time.Time
	assumed      bool
	// unassumed is the node that the pod was last taken back from, until Rejected says why.
	unassumed string
	// preempting is set from leave to preempt until that has failed or the pod shows its nomination.
	preempting      bool
	triedPreemption bool
	// These four record what the pod was last told, so that it is woken when that changes.
	waiting, deniedPreemption, turnedAway, sided bool
}

// wantsNode is false for a pod that has found room, or is making some.
func (p *pendingPod) wantsNode() bool {
	return !p.assumed && !p.preempting && p.pod.Status.NominatedNodeName == ""
}

// NewLedger returns an empty ledger. Feed it with Observe and Forget from the lister's informer.
func NewLedger(policy Policy, scheduler Scheduler, pods corelisters.PodLister) *Ledger {
	return &Ledger{
		Policy:    policy,
		scheduler: scheduler,
		pods:      pods,
		changed:   make(chan struct{}, 1),
		published: make(chan struct{}),
		pending:   map[types.UID]*pendingPod{},
		groups:    map[nodeless.Key]*pendingGroup{},
		roll:      roll{members: map[types.UID]member{}, counts: map[spotshare.Workload]map[berth]int{}},
	}
}

// Serves reports whether pods of this scheduler name are bound by this scheduler just now.
func (l *Ledger) Serves(schedulerName string) bool { return l.scheduler.Serves(schedulerName) }

// Key returns the pod's group, without working it out again.
func (l *Ledger) Key(pod *corev1.Pod) nodeless.Key {
	if key, known := l.keys.Load(pod.UID); known {
		return key.(nodeless.Key)
	}
	return nodeless.KeyOf(pod)
}

// Changed receives after the demand may have changed. It is for one reader.
func (l *Ledger) Changed() <-chan struct{} { return l.changed }

func (l *Ledger) signal() {
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

// Observe takes note of a new or changed pod.
func (l *Ledger) Observe(pod *corev1.Pod) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.observe(pod)
}

func (l *Ledger) observe(pod *corev1.Pod) {
	defer l.enrol(pod)
	if pod.Spec.NodeName != "" {
		if _, known := l.keys.Load(pod.UID); !known {
			l.keys.Store(pod.UID, nodeless.KeyOf(surge.Restored(pod)))
		}
		if p := l.pending[pod.UID]; p != nil {
			l.Refusals.forget(p.key, pod.Spec.NodeName)
		}
		l.remove(pod.UID)
		return
	}
	key := nodeless.KeyOf(pod)
	l.keys.Store(pod.UID, key)
	if pod.DeletionTimestamp != nil || len(pod.Spec.SchedulingGates) > 0 || TiedToNode(pod) {
		l.remove(pod.UID)
		return
	}
	p := l.pending[pod.UID]
	if p == nil || p.key != key {
		p = l.add(pod, key)
	}
	if nominated := pod.Status.NominatedNodeName; nominated != p.pod.Status.NominatedNodeName {
		p.preempting = false
		l.signal()
	}
	p.pod = pod
	if p.failed.IsZero() && markedUnschedulable(pod) {
		p.failed = time.Now()
		l.signal()
	}
}

func (l *Ledger) add(pod *corev1.Pod, key nodeless.Key) *pendingPod {
	p := &pendingPod{pod: pod, key: key, arrived: time.Now()}
	if old := l.pending[pod.UID]; old != nil {
		// An edit moved the pod to another group. It may be parked for the old one's slots.
		p.failed, p.assumed, p.waiting, p.deniedPreemption, p.turnedAway = old.failed, old.assumed, old.waiting, old.deniedPreemption, old.turnedAway
		p.sided = old.sided
		l.remove(pod.UID)
	}
	group := l.groups[key]
	if group == nil {
		group = &pendingGroup{pods: map[types.UID]*pendingPod{}, priority: corehelpers.PodPriority(pod)}
		l.groups[key] = group
	}
	l.pending[pod.UID], group.pods[pod.UID] = p, p
	l.signalIfPlanned(key)
	return p
}

// Forget takes note of a pod that is gone or has finished.
func (l *Ledger) Forget(pod *corev1.Pod) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.remove(pod.UID)
	l.roll.strike(pod.UID)
	l.keys.Delete(pod.UID)
}

func (l *Ledger) remove(uid types.UID) {
	p := l.pending[uid]
	if p == nil {
		return
	}
	delete(l.pending, uid)
	group := l.groups[p.key]
	delete(group.pods, uid)
	if len(group.pods) == 0 {
		delete(l.groups, p.key)
	}
	l.signalIfPlanned(p.key)
}

// signalIfPlanned spares the provisioner the news of pods that simply fit.
func (l *Ledger) signalIfPlanned(key nodeless.Key) {
	if l.Board().Groups[key] != nil {
		l.signal()
	}
}

// TiedToNode reports whether the pod belongs to one node, so that no other is of use to it.
func TiedToNode(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && (owner.Kind == "DaemonSet" || owner.Kind == "Node")
}

// markedUnschedulable includes a denied binding, which is all that another scheduler shows of it.
func markedUnschedulable(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse &&
			(c.Reason == corev1.PodReasonUnschedulable || c.Reason == corev1.PodReasonSchedulerError && describesDenial(c.Message))
	})
}

// Demand is a group's pods that have no room yet.
type Demand struct {
	Pod   *corev1.Pod
	Count int
	// Stuck is set once one pod has failed: that speaks for its classmates, which the scheduler
	// may take minutes to get to.
	Stuck bool
	// Latest is when the group got stuck or last grew.
	Latest time.Time
	// Rejected is when this scheduler last tried one of the pods in vain.
	Rejected time.Time
	// Unfit is when that was because no node took the pod, and not because of an error.
	Unfit time.Time
}

// Demand returns the groups that nodes may be bought for.
func (l *Ledger) Demand() map[nodeless.Key]Demand {
	l.mu.Lock()
	defer l.mu.Unlock()
	demand := make(map[nodeless.Key]Demand, len(l.groups))
	for key, group := range l.groups {
		d := Demand{Rejected: group.rejected, Unfit: group.unfit}
		var stuckAt time.Time
		for _, p := range group.pods {
			if !p.wantsNode() {
				continue
			}
			d.Pod = p.pod
			d.Count++
			d.Stuck = d.Stuck || p.covered || !p.failed.IsZero()
			if p.arrived.After(d.Latest) {
				d.Latest = p.arrived
			}
			if !p.failed.IsZero() && (stuckAt.IsZero() || p.failed.Before(stuckAt)) {
				stuckAt = p.failed
			}
		}
		if stuckAt.After(d.Latest) {
			d.Latest = stuckAt
		}
		if d.Count > 0 && (l.Serves(d.Pod.Spec.SchedulerName) || slices.Contains(l.Others, d.Pod.Spec.SchedulerName)) {
			demand[key] = d
		}
	}
	return demand
}

// BeginPlanning returns the pods of the groups that have no room yet, those without a slot first.
// None of them may preempt until EndPlanning, so that no pod both preempts and is bought for.
func (l *Ledger) BeginPlanning(keys []nodeless.Key) map[nodeless.Key][]*corev1.Pod {
	l.mu.Lock()
	defer l.mu.Unlock()
	pods := make(map[nodeless.Key][]*corev1.Pod, len(keys))
	for _, key := range keys {
		if group := l.groups[key]; group != nil {
			group.planning = true
			pods[key] = group.wanting()
		}
	}
	return pods
}

// EndPlanning follows BeginPlanning, once the outcome is published.
func (l *Ledger) EndPlanning() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, group := range l.groups {
		group.planning = false
	}
}

// Seeking reports whether one of the group's pods has neither a node nor a nomination. Unlike Demand,
// it counts a pod during each of its tries at preemption.
func (l *Ledger) Seeking(key nodeless.Key) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if group := l.groups[key]; group != nil {
		for _, p := range group.pods {
			if !p.assumed && p.pod.Status.NominatedNodeName == "" {
				return true
			}
		}
	}
	return false
}

// Wanting returns a group's pods that have no room yet, those without a slot first.
func (l *Ledger) Wanting(key nodeless.Key) []*corev1.Pod {
	l.mu.Lock()
	defer l.mu.Unlock()
	if group := l.groups[key]; group != nil {
		return group.wanting()
	}
	return nil
}

func (g *pendingGroup) wanting() []*corev1.Pod {
	var uncovered, covered []*corev1.Pod
	for _, p := range slices.SortedFunc(maps.Values(g.pods), byArrival) {
		switch {
		case !p.wantsNode():
		case p.covered:
			covered = append(covered, p.pod)
		default:
			uncovered = append(uncovered, p.pod)
		}
	}
	return append(uncovered, covered...)
}

func byArrival(a, b *pendingPod) int { return a.arrived.Compare(b.arrived) }

// Nominated returns, by node name, the pods that are making room for themselves by preemption.
func (l *Ledger) Nominated() map[string][]*corev1.Pod {
	l.mu.Lock()
	defer l.mu.Unlock()
	nominated := map[string][]*corev1.Pod{}
	for _, p := range l.pending {
		if name := p.pod.Status.NominatedNodeName; name != "" && !p.assumed {
			nominated[name] = append(nominated[name], p.pod)
		}
	}
	return nominated
}

// Binding reports whether the scheduler has chosen a node for the pod, and the pod does not show it yet.
func (l *Ledger) Binding(pod *corev1.Pod) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.pending[pod.UID] != nil
}
