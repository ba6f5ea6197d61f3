package slot

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corelisters "k8s.io/client-go/listers/core/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
)

// Policy is whose pods nodes are bought for, and how long they wait for one.
type Policy struct {
	// Others names the schedulers, besides this one's profiles, whose unschedulable pods get nodes.
	// It may have AnyScheduler.
	Others []string
	// Wait is the longest that a pod keeps off the room that its plan left unused on other new nodes.
	Wait time.Duration
	// PreemptionWait is how long a pod that a node can be bought for refrains from preempting pods
	// whose priority is zero or more.
	PreemptionWait time.Duration
}

// AnyScheduler stands for every scheduler name in Policy.Others.
const AnyScheduler = "*"

// BuysFor reports whether the unschedulable pods of another scheduler get nodes.
func (p Policy) BuysFor(schedulerName string) bool {
	return slices.Contains(p.Others, AnyScheduler) || slices.Contains(p.Others, schedulerName)
}

// Scheduler is the part of the scheduler that a ledger needs.
type Scheduler interface {
	// Serves reports whether pods of this scheduler name are ours to bind just now.
	Serves(schedulerName string) bool
	// Wake has pods tried again at once.
	Wake(pods []*corev1.Pod)
	// Node returns a node and its pods, if it exists.
	Node(name string) (cluster.Node, bool)
}

// PendingPods matches pending pods with slots. The scheduler reports to it and asks it what each pod
// should do; the provisioner reads the demand from it and publishes the supply.
//
// The scheduler's queue calls in while holding its own lock, so nothing is woken under ours.
type PendingPods struct {
	Policy
	// Refusals has a lock of its own, which is taken after mu.
	Refusals Refusals

	scheduler Scheduler
	pods      corelisters.PodLister
	changed   chan struct{}
	published chan struct{}
	expected  atomic.Bool
	// board is nil while no provisioner is at work. It is replaced under mu.
	board atomic.Pointer[Slots]
	// keys maps every pod's UID to its group. A bound pod stays in the group that it was bound in.
	keys sync.Map

	mu          sync.Mutex
	pending     map[types.UID]*pendingPod
	groups      map[nodeless.Key]*pendingGroup
	spotShares  spotShares
	nominations map[types.UID]*nomination
	// placeholders has the bound pods of negative priority.
	placeholders sets.Set[types.UID]
	// placedElsewhere has, by group, the node of each pod that had a slot and took other room.
	placedElsewhere map[nodeless.Key][]string
	// arrivals numbers the pending pods.
	arrivals    uint64
	publishedAt time.Time
	// loosened is set from the release of some room until the pods turned away have been woken.
	loosened     bool
	readmittedAt time.Time
}

// NewPendingPods returns an empty ledger. Feed it with Observe and Forget from the lister's informer.
func NewPendingPods(policy Policy, scheduler Scheduler, pods corelisters.PodLister) *PendingPods {
	return &PendingPods{
		Policy:       policy,
		scheduler:    scheduler,
		pods:         pods,
		changed:      make(chan struct{}, 1),
		published:    make(chan struct{}),
		pending:      map[types.UID]*pendingPod{},
		groups:       map[nodeless.Key]*pendingGroup{},
		nominations:  map[types.UID]*nomination{},
		placeholders: sets.New[types.UID](),
		spotShares:   spotShares{members: map[types.UID]member{}, counts: map[spotshare.Workload]map[berth]int{}},
	}
}

// Serves reports whether pods of this scheduler name are bound by this scheduler just now.
func (l *PendingPods) Serves(schedulerName string) bool { return l.scheduler.Serves(schedulerName) }

// Key returns the pod's group, without working it out again.
func (l *PendingPods) Key(pod *corev1.Pod) nodeless.Key {
	if key, known := l.keys.Load(pod.UID); known {
		return key.(nodeless.Key)
	}
	return nodeless.KeyOf(pod)
}

// Changed receives after the demand may have changed. It is for one reader.
func (l *PendingPods) Changed() <-chan struct{} { return l.changed }

func (l *PendingPods) signal() {
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

// Observe takes note of a new or changed pod.
func (l *PendingPods) Observe(pod *corev1.Pod) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.observe(pod)
}

func (l *PendingPods) observe(pod *corev1.Pod) {
	defer l.enrol(pod)
	if pod.Spec.NodeName != "" {
		l.observeBound(pod)
		return
	}
	key := nodeless.KeyOf(pod)
	l.keys.Store(pod.UID, key)
	defer l.observeNomination(pod)
	if pod.DeletionTimestamp != nil || len(pod.Spec.SchedulingGates) > 0 || TiedToNode(pod) {
		l.remove(pod.UID)
		return
	}
	p := l.pending[pod.UID]
	if p == nil || p.key != key {
		p = l.add(pod, key)
	}
	p.pod = pod
	if p.failed.IsZero() && MarkedUnschedulable(pod) {
		p.failed = time.Now()
		l.signal()
	}
}

func (l *PendingPods) observeBound(pod *corev1.Pod) {
	if _, known := l.keys.Load(pod.UID); !known {
		l.keys.Store(pod.UID, nodeless.KeyOf(surge.Restored(pod)))
	}
	if p := l.pending[pod.UID]; p != nil {
		l.Refusals.forget(p.key, pod.Spec.NodeName)
	}
	if isPlaceholder(pod) {
		l.placeholders.Insert(pod.UID)
	}
	l.endNomination(pod.UID)
	l.remove(pod.UID)
}

func (l *PendingPods) add(pod *corev1.Pod, key nodeless.Key) *pendingPod {
	l.arrivals++
	p := &pendingPod{pod: pod, key: key, arrived: time.Now(), arrival: l.arrivals}
	if old := l.pending[pod.UID]; old != nil {
		// An edit moved the pod to another group. It may be parked for the old one's slots.
		p.failed, p.assumed, p.told = old.failed, old.assumed, old.told
		l.remove(pod.UID)
	}
	if n := l.nominations[pod.UID]; n != nil {
		p.nominated = n.stands
	}
	group := l.groups[key]
	if group == nil {
		group = &pendingGroup{priority: corehelpers.PodPriority(pod)}
		l.groups[key] = group
	}
	l.pending[pod.UID] = p
	group.insert(p)
	l.signalIfPlanned(key)
	return p
}

// find returns the pod's entry even if the scheduler has seen the pod before the ledger has.
func (l *PendingPods) find(pod *corev1.Pod) *pendingPod {
	if l.pending[pod.UID] == nil {
		// What the lister still has, the informer has yet to report as gone, so nothing leaks.
		if current, err := l.pods.Pods(pod.Namespace).Get(pod.Name); err == nil && current.UID == pod.UID {
			l.observe(current)
		}
	}
	return l.pending[pod.UID]
}

// Forget takes note of a pod that is gone or has finished.
func (l *PendingPods) Forget(pod *corev1.Pod) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.endNomination(pod.UID)
	l.remove(pod.UID)
	l.spotShares.strike(pod.UID)
	l.placeholders.Delete(pod.UID)
	l.keys.Delete(pod.UID)
	if pod.Spec.NodeName != "" && len(l.Slots().Groups) > 0 {
		// Pods that wait for a node may have the room that this one leaves.
		l.signal()
	}
}

func (l *PendingPods) remove(uid types.UID) {
	p := l.pending[uid]
	if p == nil {
		return
	}
	delete(l.pending, uid)
	group := l.groups[p.key]
	if group.delete(p); len(group.pods) == 0 {
		delete(l.groups, p.key)
	}
	l.signalIfPlanned(p.key)
}

// signalIfPlanned spares the provisioner the news of pods that simply fit.
func (l *PendingPods) signalIfPlanned(key nodeless.Key) {
	if l.Slots().Groups[key] != nil {
		l.signal()
	}
}

// TiedToNode reports whether the pod belongs to one node, so that no other is of use to it.
func TiedToNode(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && (owner.Kind == "DaemonSet" || owner.Kind == "Node")
}

// MarkedUnschedulable reports whether the pod's scheduler has found no node for it. That includes a
// denied binding, which is all that another scheduler shows of it.
func MarkedUnschedulable(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse &&
			(c.Reason == corev1.PodReasonUnschedulable || c.Reason == corev1.PodReasonSchedulerError && describesDenial(c.Message))
	})
}

// Binding reports whether the scheduler has chosen a node for the pod, and the pod does not show it yet.
func (l *PendingPods) Binding(pod *corev1.Pod) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.pending[pod.UID] != nil
}
