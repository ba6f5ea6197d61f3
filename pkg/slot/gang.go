package slot

import (
	"cmp"
	"maps"
	"slices"
	"sync"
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

// Gangs keeps the members of each gang, applies the provisioner's decisions to them, and tells the scheduler when
// enough of them have a node. Of a pending pod it reads the state and writes the admission.
//
// It is safe for concurrent use, apart from Enable. Callers outside this package need no lock, and PendingPods holds mu
// when it calls observe, remove and firstAdmission.
type Gangs struct {
	scheduler     Scheduler
	demandChanged demandSignal
	// onChange is nil unless a loop decides about gangs. Until then every pod is an ordinary one.
	onChange func()

	// mu is PendingPods.mu. It guards the fields below.
	mu      *sync.Mutex
	pending *podIndex
	// byGang has the pods that name a gang, bound or not, apart from those that are terminating or have scheduling gates.
	byGang map[cluster.GangID]map[types.UID]*corev1.Pod
	gangOf map[types.UID]cluster.GangID
}

func newGangs(mu *sync.Mutex, pending *podIndex, scheduler Scheduler, demandChanged demandSignal) *Gangs {
	return &Gangs{
		scheduler:     scheduler,
		demandChanged: demandChanged,
		mu:            mu,
		pending:       pending,
		byGang:        map[cluster.GangID]map[types.UID]*corev1.Pod{},
		gangOf:        map[types.UID]cluster.GangID{},
	}
}

func (g *Gangs) observe(pod *corev1.Pod) {
	id := cluster.GangOf(pod)
	if pod.DeletionTimestamp != nil || len(pod.Spec.SchedulingGates) > 0 || id.IsZero() || TiedToNode(pod) {
		g.remove(pod.UID)
		return
	}
	if g.gangOf[pod.UID] != id {
		g.remove(pod.UID)
	}
	if g.byGang[id] == nil {
		g.byGang[id] = map[types.UID]*corev1.Pod{}
	}
	last := g.byGang[id][pod.UID]
	g.byGang[id][pod.UID], g.gangOf[pod.UID] = pod, id
	if last == nil || last.Spec.NodeName == "" {
		g.changed()
	}
}

func (g *Gangs) remove(uid types.UID) {
	id, known := g.gangOf[uid]
	if !known {
		return
	}
	delete(g.gangOf, uid)
	if delete(g.byGang[id], uid); len(g.byGang[id]) == 0 {
		delete(g.byGang, id)
	}
	g.changed()
}

func (g *Gangs) changed() {
	if g.onChange != nil {
		g.onChange()
	}
}

// firstAdmission is that of a pod about which the provisioner has not decided yet.
func (g *Gangs) firstAdmission(pod *corev1.Pod) GangAdmission {
	if g.onChange == nil || cluster.GangOf(pod).IsZero() {
		return GangAdmission{Mode: GangReleased}
	}
	return GangAdmission{Mode: GangWaits}
}

// Enable announces that a loop calls Admit. The function tells it that some gang's members have
// changed, and must not block. Call it before the informers start.
func (g *Gangs) Enable(onChange func()) { g.onChange = onChange }

// Pending returns the gangs that have a member which is not bound.
func (g *Gangs) Pending() (ids []cluster.GangID) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for id, members := range g.byGang {
		for uid := range members {
			if g.pending.byUID[uid] != nil {
				ids = append(ids, id)
				break
			}
		}
	}
	return ids
}

// Members returns a gang's members, bound or not, the oldest first.
func (g *Gangs) Members(id cluster.GangID) []*corev1.Pod {
	g.mu.Lock()
	members := slices.Collect(maps.Values(g.byGang[id]))
	g.mu.Unlock()
	slices.SortFunc(members, func(a, b *corev1.Pod) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), compare.Ordinals(a.Name, b.Name))
	})
	return members
}

// Admit applies a decision to the members that it was made about, and wakes those that may do more than
// before. A member that has come since then goes on waiting, so that a gang which is restarted is not taken for
// one that still runs.
func (g *Gangs) Admit(members []*corev1.Pod, admission GangAdmission) {
	g.scheduler.Wake(g.admit(members, admission))
}

func (g *Gangs) admit(members []*corev1.Pod, admission GangAdmission) (wake []*corev1.Pod) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, pod := range members {
		p := g.pending.byUID[pod.UID]
		if p == nil {
			continue
		}
		if p.admission.Mode != admission.Mode {
			g.demandChanged.send()
			if admission.Mode != GangWaits {
				wake = append(wake, p.pod)
			}
		}
		if admission.Mode == GangWaits {
			// The pod may be on its way to the scheduler's Permit, where the quorum must still hold.
			p.admission.Mode = GangWaits
		} else {
			p.admission = admission
		}
	}
	return wake
}

// Permit decides about a pod that has just been assumed. If the wait is positive, too few of its gang's members
// have a node yet. Otherwise the members that are waiting may all be bound.
func (g *Gangs) Permit(pod *corev1.Pod) (wait time.Duration, assumed []types.UID) {
	if cluster.GangOf(pod).IsZero() {
		return 0, nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	assumed, bound := g.placedMembers(pod)
	if p := g.pending.byUID[pod.UID]; p != nil && len(assumed)+bound < p.admission.Quorum {
		return p.admission.Timeout, nil
	}
	return 0, assumed
}

// AssumedMembers returns the members of the pod's gang that are being bound, or are waiting to be.
func (g *Gangs) AssumedMembers(pod *corev1.Pod) []types.UID {
	g.mu.Lock()
	defer g.mu.Unlock()
	assumed, _ := g.placedMembers(pod)
	return assumed
}

func (g *Gangs) placedMembers(of *corev1.Pod) (assumed []types.UID, bound int) {
	for uid := range g.byGang[cluster.GangOf(of)] {
		if p := g.pending.byUID[uid]; p == nil {
			bound++
		} else if p.state == stateAssumed {
			assumed = append(assumed, uid)
		}
	}
	return assumed, bound
}
