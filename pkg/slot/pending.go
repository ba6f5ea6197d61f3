package slot

import (
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
)

// Scheduler is the part of the scheduler that PendingPods needs.
type Scheduler interface {
	// Serves reports whether pods of this scheduler name are ours to bind just now.
	Serves(schedulerName string) bool
	// Wake has pods tried again at once.
	Wake(pods []*corev1.Pod)
	// Node returns a node and its pods, if it exists.
	Node(name string) (cluster.Node, bool)
}

// PendingPods matches the pods that have no node with slots. The scheduler reports each attempt to it,
// and asks it where each pod should go. The provisioner reads the demand from it, and publishes slots.
//
// It is safe for concurrent use. The scheduler's queue calls in while it holds its own lock, so
// Scheduler.Wake must never be called under mu.
type PendingPods struct {
	Policy
	// Nominations and Gangs share mu, because they read and write the state of the pending pods.
	Nominations *Nominations
	Gangs       *Gangs
	// Refusals has a lock of its own, which is taken after mu.
	Refusals Refusals
	// These three are read without a lock.
	Emptying EmptyingNodes
	groupKeys
	publishedSlots

	scheduler Scheduler
	lister    corelisters.PodLister
	changed   demandSignal

	// mu guards the fields below.
	mu         sync.Mutex
	pods       *podIndex
	reviewer   reviewer
	spotShares spotShares
	// placeholders has the bound pods of negative priority.
	placeholders sets.Set[types.UID]
	// placedElsewhere has, by group, the node of each pod that had a slot and took other room.
	placedElsewhere map[nodeless.Key][]string
	// regroupedAt is the version of groupKeys.context by which all pending pods were last sorted.
	regroupedAt int64
}

// NewPendingPods returns an empty set. Feed it with Observe and Forget from the lister's informer.
func NewPendingPods(policy Policy, scheduler Scheduler, lister corelisters.PodLister) *PendingPods {
	s := &PendingPods{
		Policy:         policy,
		publishedSlots: publishedSlots{first: make(chan struct{})},
		scheduler:      scheduler,
		lister:         lister,
		changed:        make(demandSignal, 1),
		pods:           newPodIndex(),
		spotShares:     newSpotShares(),
		placeholders:   sets.New[types.UID](),
	}
	s.Nominations = newNominations(&s.mu, s.pods, &s.Policy, scheduler, s.changed)
	s.Gangs = newGangs(&s.mu, s.pods, scheduler, s.changed)
	s.reviewer = reviewer{pending: s.pods}
	return s
}

// Serves reports whether pods of this scheduler name are bound by this scheduler just now.
func (s *PendingPods) Serves(schedulerName string) bool { return s.scheduler.Serves(schedulerName) }

// Observe takes note of a new or changed pod, whether or not it has a node.
func (s *PendingPods) Observe(pod *corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.observe(pod)
}

func (s *PendingPods) observe(pod *corev1.Pod) {
	key := s.groupKeys.observe(pod)
	if pod.Spec.NodeName == "" {
		s.observeUnbound(pod, key)
		s.Nominations.observe(pod)
	} else {
		s.observeBound(pod)
	}
	s.spotShares.observe(pod, key)
	s.Gangs.observe(pod)
}

func (s *PendingPods) observeUnbound(pod *corev1.Pod, key nodeless.Key) {
	if pod.DeletionTimestamp != nil || len(pod.Spec.SchedulingGates) > 0 || TiedToNode(pod) {
		s.remove(pod.UID)
		return
	}
	p := s.pods.byUID[pod.UID]
	if p == nil || p.group.key != key {
		p = s.add(pod, key)
	} else {
		s.pods.update(p, pod)
	}
	// This is how the pods of other schedulers, and those that an earlier leader tried, reach the provisioner.
	if MarkedUnschedulable(pod) {
		s.markUnschedulable(p, time.Now())
	}
}

func (s *PendingPods) observeBound(pod *corev1.Pod) {
	if p := s.pods.byUID[pod.UID]; p != nil {
		s.Refusals.forget(p.group.key, pod.Spec.NodeName)
	}
	if isPlaceholder(pod) {
		s.placeholders.Insert(pod.UID)
	}
	s.Nominations.end(pod.UID)
	s.remove(pod.UID)
}

// Forget takes note of a pod that is gone or has finished.
func (s *PendingPods) Forget(pod *corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.Nominations.end(pod.UID)
	s.remove(pod.UID)
	s.spotShares.remove(pod.UID)
	s.Gangs.remove(pod.UID)
	s.placeholders.Delete(pod.UID)
	s.forgetKey(pod.UID)
	if pod.Spec.NodeName != "" && len(s.Slots().Groups) > 0 {
		// Pods that wait for a node may take the room that this one leaves.
		s.changed.send()
	}
}

// findOrAdd returns the pod's entry even if the scheduler's event handler has seen the pod before ours
// has. It returns nil for a pod that is not pending.
func (s *PendingPods) findOrAdd(pod *corev1.Pod) *pendingPod {
	if p := s.pods.byUID[pod.UID]; p != nil {
		s.regroup(p)
	} else {
		// If the lister still has the pod, the informer has yet to report its deletion, so the entry cannot leak.
		if current, err := s.lister.Pods(pod.Namespace).Get(pod.Name); err == nil && current.UID == pod.UID {
			s.observe(current)
		}
	}
	return s.pods.byUID[pod.UID]
}

func (s *PendingPods) add(pod *corev1.Pod, key nodeless.Key) *pendingPod {
	p := &pendingPod{pod: pod, state: s.Nominations.stateBetweenAttempts(pod.UID), addedAt: time.Now(), admission: s.Gangs.firstAdmission(pod)}
	if old := s.pods.byUID[pod.UID]; old != nil {
		// An edit has moved the pod to another group. If it waits for the old group's slots, it must still be woken.
		p.unschedulableAt, p.waits = old.unschedulableAt, old.waits
		if old.state == stateAssumed {
			p.state = stateAssumed
		}
		s.remove(pod.UID)
	}
	s.pods.insert(p, key)
	s.signalIfPlanned(key)
	return p
}

func (s *PendingPods) remove(uid types.UID) {
	if p := s.pods.byUID[uid]; p != nil {
		s.pods.delete(p)
		s.signalIfPlanned(p.group.key)
	}
}

// regroupAll moves the pending pods whose key the context has changed. It is called under mu.
func (s *PendingPods) regroupAll() {
	version := s.context.Version()
	var mayHaveChanged []*pendingPod
	for _, group := range s.pods.groups {
		if version != s.regroupedAt || nodeless.HasEphemeralVolume(group.pods[0].pod) {
			mayHaveChanged = append(mayHaveChanged, group.pods...)
		}
	}
	s.regroupedAt = version
	for _, p := range mayHaveChanged {
		s.regroup(p)
	}
}

func (s *PendingPods) regroup(p *pendingPod) {
	if s.Key(p.pod) != p.group.key {
		s.observe(p.pod)
	}
}
