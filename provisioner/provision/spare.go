package provision

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

// firstSeatingWait is how long a new leader removes no node as empty or underused while it has yet to seat the buffers.
const firstSeatingWait = time.Minute

// Buffers is where the CapacityBuffers come from.
type Buffers interface {
	// Wanted returns those that are usable, in order of name.
	Wanted() []headroom.Buffer
	// Report says, by name, what has become of those last returned.
	Report(standings map[string]headroom.Status)
	// OnChange asks for a call whenever Wanted may answer differently.
	OnChange(changed func())
}

// spareRoom is the state of the loop that seats buffers. The seats themselves are in the book.
type spareRoom struct {
	// source is nil unless KeepSpareRoom was called.
	source  Buffers
	filters planner.Filters
	loop    *reconcile.Loop
	// settled is closed, under mu, once a pass has left out no spare pod.
	settled chan struct{}
	// lastLeft maps a node's name to when a pod last left it.
	lastLeft sync.Map
	// seated names the nodes that had seats after the last pass.
	seated    atomic.Pointer[sets.Set[string]]
	notBefore time.Time

	// The rest is guarded by mu.
	buffers []headroom.Buffer
	// moves counts the times that a replacement has moved seats, which outdates a pass under way.
	moves   int
	misfits map[string]misfits
}

// KeepSpareRoom makes Run keep the room that the buffers ask for. The filters are the loop's own, so
// that real pods never wait for it. Call it before the informers start.
func (p *Provisioner) KeepSpareRoom(source Buffers, filters planner.Filters) error {
	s := &p.spare
	s.source, s.filters, s.misfits = source, filters, map[string]misfits{}
	s.loop, s.settled = reconcile.NewLoop("headroom", p.seatBuffers), make(chan struct{})
	s.wake()
	source.OnChange(s.wake)
	return errors.Join(
		p.env.Cache.WatchPods(func(old, pod *corev1.Pod) {
			switch seated := s.seated.Load(); {
			case seated == nil:
				// No pass has run, as on a standby.
			case pod == nil:
				s.lastLeft.Store(old.Spec.NodeName, time.Now())
			case seated.Has(pod.Spec.NodeName) && (old == nil || old.Spec.NodeName == ""):
				s.wake()
			}
		}),
		p.env.Cache.WatchClaims(func(old, claim *karpv1.NodeClaim) {
			if old == nil || claim == nil || provisioner.Leaving(old) != provisioner.Leaving(claim) ||
				!old.DeletionTimestamp.Equal(claim.DeletionTimestamp) || provisioner.Initialized(old) != provisioner.Initialized(claim) {
				s.wake()
			}
		}),
		p.env.Cache.WatchPools(func(old, pool *karpv1.NodePool) {
			if old == nil || pool == nil || old.Generation != pool.Generation {
				s.wake()
			}
		}))
}

func (s *spareRoom) wake() {
	if s.source != nil {
		s.loop.AddAfter(seatingKey, seatingLag)
	}
}

func (s *spareRoom) isSettled() bool {
	select {
	case <-s.settled:
		return true
	default:
		return false
	}
}

// isUnwanted reports whether no seat anywhere is of use. It needs the lock.
func (s *spareRoom) isUnwanted() bool { return s.source == nil || s.isSettled() && len(s.buffers) == 0 }

// KnowBuffers gives the stored seats their pods. A provisioner that is never run needs it for SnapshotWithSpareRoom.
func (p *Provisioner) KnowBuffers(buffers []headroom.Buffer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spare.buffers = buffers
}

// Buffered implements provisioner.Room.
func (p *Provisioner) Buffered(claim *karpv1.NodeClaim) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.spare.isUnwanted() {
		return false
	}
	// The book is read only once the cache has the last leader's writes, which is when started is set.
	unsure := !p.spare.isSettled() && (p.started.IsZero() || time.Since(p.started) < firstSeatingWait)
	return unsure || len(p.entryFor(claimHolder(claim.Name), claim).spare) > 0
}

// SnapshotWithSpareRoom is Snapshot with the buffers' pods bound to their seats. It also returns the buffers.
// A new leader answers once it has seated them, or after firstSeatingWait.
func (p *Provisioner) SnapshotWithSpareRoom(ctx context.Context) (planner.Input, []headroom.Buffer, error) {
	if err := p.awaitLoaded(ctx); err != nil {
		return planner.Input{}, nil, err
	}
	if p.spare.source != nil {
		// started is set for good before loaded is closed.
		select {
		case <-p.spare.settled:
		case <-time.After(time.Until(p.started.Add(firstSeatingWait))):
		case <-ctx.Done():
			return planner.Input{}, nil, ctx.Err()
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	q := p.snapshot(time.Now())
	p.furnish(q)
	return q.Input, p.spare.buffers, nil
}

// furnish binds the spare pods on the nodes that stay.
func (p *Provisioner) furnish(q *question) {
	buffers := headroom.ByName(p.spare.buffers)
	for i := range q.Cluster.Nodes {
		node := &q.Cluster.Nodes[i]
		if s := q.sites[node.Node.Name]; len(s.spare) > 0 && !s.leaving && !s.stalled {
			node.Pods, node.Requested = slices.Concat(node.Pods, s.sparePods(buffers)), nil
		}
	}
}

func (s *site) sparePods(buffers map[string]*headroom.Buffer) (pods []*corev1.Pod) {
	for _, name := range slices.Sorted(maps.Keys(s.spare)) {
		if b := buffers[name]; b != nil {
			pods = append(pods, b.Bound(s.name(), s.spare[name])...)
		}
	}
	return pods
}

func (e *entry) setSeats(seats headroom.Slots) {
	if !maps.Equal(e.spare, seats) {
		e.spare, e.dirty = seats, true
	}
}

// WithSpareRoom makes the replacement keep all spare room whole, or fail. Its solver gets the spare pods
// among the others. Any other replacement leaves them to the next pass, so that no node that has to go depends on them.
func (r *Replacement) WithSpareRoom() *Replacement {
	r.carriesSpare = true
	return r
}

// askForSpare adds the spare pods to a replacement's question, whose real pods are in it already.
func (r *Replacement) askForSpare(q *question, sites []*site) {
	p := r.provisioner
	p.furnish(q)
	for i := range q.Groups {
		q.Groups[i].Pod = headroom.Blind(q.Groups[i].Pod, p.spare.buffers)
	}
	movers, buffers := map[nodeless.Key][]*corev1.Pod{}, headroom.ByName(p.spare.buffers)
	for _, s := range sites {
		if r.sources[s.holder] {
			for _, pod := range s.sparePods(buffers) {
				movers[p.Key(pod)] = append(movers[p.Key(pod)], pod)
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(movers)) {
		p.ask(q, key, movers[key])
	}
}

// seatChange is some seats that a replacement has added to a node, or taken from it.
type seatChange struct {
	entry  *entry
	buffer string
	count  int
}

// leaveSeats takes the seats off the sources if the plan has found them others, and asks for a pass.
func (r *Replacement) leaveSeats() {
	p := r.provisioner
	p.mu.Lock()
	defer p.mu.Unlock()
	for h := range r.sources {
		if e := p.book[h]; e != nil && r.carriesSpare {
			for buffer, count := range e.spare {
				r.reseated = append(r.reseated, seatChange{e, buffer, -count})
			}
			e.setSeats(nil)
		}
	}
	if len(r.reseated) > 0 {
		p.spare.moves++
	}
	p.spare.wake()
}

// returnSeats takes back what Reserve did to the seats. It needs the lock.
func (r *Replacement) returnSeats() {
	for _, change := range r.reseated {
		change.entry.setSeats(change.entry.spare.With(change.buffer, -change.count))
	}
	if len(r.reseated) > 0 {
		r.provisioner.spare.moves++
	}
	r.reseated = nil
}
