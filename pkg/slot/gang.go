package slot

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
)

// GangMode is what a pending member of a gang may do.
type GangMode int

const (
	// GangWaits keeps the pod out of the scheduler's queue. Every new member starts so.
	GangWaits GangMode = iota
	// GangBinds sends the pod to its slot. All of the gang's nodes take pods.
	GangBinds
	// GangPreempts lets the scheduler try the gang on all nodes, and preempt for it. It is only for the gangs
	// that kube-scheduler itself places and preempts for as a whole, once nothing can be bought for them.
	GangPreempts
	// GangReleased makes the pod an ordinary one: its gang runs already, or is none that we serve.
	GangReleased
)

// GangAdmission is the provisioner's decision about the pending members of one gang.
type GangAdmission struct {
	Mode GangMode
	// Quorum is how many members must have a node before any is bound, and Timeout how long each waits for that.
	Quorum  int
	Timeout time.Duration
}

// gangMembers has the pods that name a gang, bound or not, apart from those that are terminating or have
// scheduling gates. It has no lock of its own.
type gangMembers struct {
	// onChange is nil unless a loop decides about gangs. Until then every pod is an ordinary one.
	onChange func()
	byGang   map[cluster.GangID]map[types.UID]*corev1.Pod
	gangOf   map[types.UID]cluster.GangID
}

func (m *gangMembers) observe(pod *corev1.Pod) {
	id := cluster.GangOf(pod)
	if pod.DeletionTimestamp != nil || len(pod.Spec.SchedulingGates) > 0 || id.IsZero() || TiedToNode(pod) {
		m.remove(pod.UID)
		return
	}
	if m.gangOf[pod.UID] != id {
		m.remove(pod.UID)
	}
	if m.byGang[id] == nil {
		m.byGang[id] = map[types.UID]*corev1.Pod{}
	}
	last := m.byGang[id][pod.UID]
	m.byGang[id][pod.UID], m.gangOf[pod.UID] = pod, id
	if last == nil || last.Spec.NodeName == "" {
		m.changed()
	}
}

func (m *gangMembers) remove(uid types.UID) {
	id, known := m.gangOf[uid]
	if !known {
		return
	}
	delete(m.gangOf, uid)
	if delete(m.byGang[id], uid); len(m.byGang[id]) == 0 {
		delete(m.byGang, id)
	}
	m.changed()
}

func (m *gangMembers) changed() {
	if m.onChange != nil {
		m.onChange()
	}
}

// firstAdmission is that of a pod about which the provisioner has not decided yet.
func (m *gangMembers) firstAdmission(pod *corev1.Pod) GangAdmission {
	if m.onChange == nil || cluster.GangOf(pod).IsZero() {
		return GangAdmission{Mode: GangReleased}
	}
	return GangAdmission{Mode: GangWaits}
}

// EnableGangs announces that a loop calls AdmitGang. The function tells it that some gang's members have
// changed, and must not block. Call it before the informers start.
func (s *PendingPods) EnableGangs(onChange func()) { s.gangs.onChange = onChange }

// PendingGangs returns the gangs that have a member which is not bound.
func (s *PendingPods) PendingGangs() (ids []cluster.GangID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, members := range s.gangs.byGang {
		for uid := range members {
			if s.pods.byUID[uid] != nil {
				ids = append(ids, id)
				break
			}
		}
	}
	return ids
}

// GangMembers returns a gang's members, bound or not, the oldest first.
func (s *PendingPods) GangMembers(id cluster.GangID) []*corev1.Pod {
	s.mu.Lock()
	members := slices.Collect(maps.Values(s.gangs.byGang[id]))
	s.mu.Unlock()
	slices.SortFunc(members, func(a, b *corev1.Pod) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), compare.Ordinals(a.Name, b.Name))
	})
	return members
}

// AdmitGang applies a decision to the members that it was made about, and wakes those that may do more than
// before. A member that has come since then goes on waiting, so that a gang which is restarted is not taken for
// one that still runs.
func (s *PendingPods) AdmitGang(members []*corev1.Pod, admission GangAdmission) {
	s.scheduler.Wake(s.admitGang(members, admission))
}

func (s *PendingPods) admitGang(members []*corev1.Pod, admission GangAdmission) (wake []*corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, pod := range members {
		p := s.pods.byUID[pod.UID]
		if p == nil {
			continue
		}
		if p.admission.Mode != admission.Mode {
			s.signal()
			if admission.Mode != GangWaits {
				wake = append(wake, p.pod)
			}
		}
		if admission.Mode == GangWaits {
			// The pod may be on its way to Permit, where the quorum must still hold.
			p.admission.Mode = GangWaits
		} else {
			p.admission = admission
		}
	}
	return wake
}

// GangPermit decides about a pod that has just been assumed. If the wait is positive, too few of its gang's members
// have a node yet. Otherwise the members that are waiting may all be bound.
func (s *PendingPods) GangPermit(pod *corev1.Pod) (wait time.Duration, assumed []types.UID) {
	if cluster.GangOf(pod).IsZero() {
		return 0, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	assumed, bound := s.placedMembers(pod)
	if p := s.pods.byUID[pod.UID]; p != nil && len(assumed)+bound < p.admission.Quorum {
		return p.admission.Timeout, nil
	}
	return 0, assumed
}

// AssumedMembers returns the members of the pod's gang that are being bound, or are waiting to be.
func (s *PendingPods) AssumedMembers(pod *corev1.Pod) []types.UID {
	s.mu.Lock()
	defer s.mu.Unlock()
	assumed, _ := s.placedMembers(pod)
	return assumed
}

func (s *PendingPods) placedMembers(of *corev1.Pod) (assumed []types.UID, bound int) {
	for uid := range s.gangs.byGang[cluster.GangOf(of)] {
		if p := s.pods.byUID[uid]; p == nil {
			bound++
		} else if p.state == stateAssumed {
			assumed = append(assumed, uid)
		}
	}
	return assumed, bound
}

// AskGangToPreempt reports whether pods that kube-scheduler places as one group may preempt any pod.
func (s *PendingPods) AskGangToPreempt(pods []*corev1.Pod) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	rules, allowed := s.rules(time.Now()), false
	for _, pod := range pods {
		// DefaultPreemption has to run, and see the victims terminating, to keep a nomination.
		if p := s.findOrAdd(pod); p != nil && (rules.gangMode(p) == GangPreempts || rules.mayPreemptAny(p) || s.nominations.isActive(pod.UID)) {
			allowed = true
		}
	}
	for _, pod := range pods {
		if p := s.pods.byUID[pod.UID]; p != nil {
			p.waits.set(waitToPreempt, !allowed)
		}
	}
	return allowed
}
