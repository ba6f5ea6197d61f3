package disruption

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/uuid"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/surge"
)

// Move is some nodes that are to go together, and the room that their pods get instead.
type Move struct {
	Reason karpv1.DisruptionReason
	// Why completes the sentence "The node is being removed, because".
	Why    string
	Claims []*karpv1.NodeClaim
	// Only, if set, has the pods to evict. There is then one claim, and its node stays.
	Only []*corev1.Pod
	// Replacement is nil if nothing takes the place of the nodes.
	Replacement provisioner.Replacement
	// Late is set instead if the one node is terminated first, because it cannot be replaced while it runs.
	Late *provisioner.LateReplacement
	// Reboot has the one node drained and rebooted. The successors of the Stranded pods then have no room until it is back.
	Reboot   bool
	Stranded []*corev1.Pod
	// inherits is set if the Replacement is a node that an earlier leader launched.
	inherits bool
	// Recheck, if set, says why a claim should stay after all. It is called until the first deletion, or the last eviction of Only.
	Recheck func(*karpv1.NodeClaim) error
	// Done, if set, hears how a move that Start accepted has ended: nil means that its claims are being deleted, or that the pods of Only have gone.
	Done func(error)
}

func (m Move) nodeStays() bool { return len(m.Only) > 0 }

// launchesFirst reports whether a node of a static pool needs room under the pool's limit for this move.
func (m Move) launchesFirst() bool {
	return !m.nodeStays() && !m.Reboot && !m.inherits && m.Late == nil
}

// stranded returns the pods that are evicted although their successors have no room yet.
func (m Move) stranded() []*corev1.Pod {
	if m.Late != nil {
		return m.Late.Stranded
	}
	return m.Stranded
}

// onlyThese narrows a node's pods, in place, to those that are in only. If that is empty, it keeps them all.
func onlyThese(pods, only []*corev1.Pod) []*corev1.Pod {
	if len(only) == 0 {
		return pods
	}
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		return !slices.ContainsFunc(only, func(other *corev1.Pod) bool { return other.UID == pod.UID })
	})
}

// RoomReader is the part of provisioner.Room that the executor's checks ask.
type RoomReader interface {
	ClassesPending() bool
	AwaitsPods(claim *karpv1.NodeClaim) bool
	Schedules(pod *corev1.Pod) bool
}

// Executor is the one way by which nodes go by choice. It is safe for concurrent use.
//
//	check -> mark and taint -> reserve room -> await replacements -> surge -> last check -> record -> delete, evict or reboot
//	              \______________________ any failure, or a restart: roll back _____________________/
//
// A move lives in memory only. The marks that it leaves in the cluster mean nothing without it, and
// are removed by the same loop whether the move failed or its process died.
type Executor struct {
	env      *provisioner.Env
	room     RoomReader
	surge    *surge.Controller
	rollback *reconcile.Loop
	backoffs backoffs
	running  sync.WaitGroup
	// inherited are the replacements that an earlier leader bought.
	inherited inheritedReplacements
	released  releasedReservations

	mu    sync.Mutex
	moves map[string]*move
	// inMove has the claims that moves are removing, which the cache may not show yet.
	inMove sets.Set[types.UID]
	// deleting has those of them whose move has passed its last check of the budgets.
	deleting sets.Set[types.UID]
	// unconfirmed are the claims of failed moves, by name. A write that seemed to fail may have marked or
	// deleted one, so they spend their budget until the rollback has asked the API server.
	unconfirmed map[string]types.UID
}

// NewExecutor registers the executor's handlers.
func NewExecutor(env *provisioner.Env, room RoomReader, surger *surge.Controller) (*Executor, error) {
	e := &Executor{
		env:         env,
		room:        room,
		surge:       surger,
		backoffs:    newBackoffs(),
		inherited:   inheritedReplacements{cache: env.Cache},
		moves:       map[string]*move{},
		inMove:      sets.New[types.UID](),
		deleting:    sets.New[types.UID](),
		unconfirmed: map[string]types.UID{},
	}
	e.rollback = reconcile.NewLoop("rollback", e.rollBack).PruneWith(env.Cache.HasClaim)
	return e, errors.Join(e.watchLeftovers(), env.Cache.WatchClaims(e.released.claimChanged))
}

// Run rolls back failed moves, and those of earlier processes, until the context ends.
func (e *Executor) Run(ctx context.Context) {
	defer meter.Expose(meter.PoolAllowedDisruptions, e.reportLimits)()
	e.running.Go(func() {
		reconcile.Every(ctx, "backoff", maxBackoff, func(context.Context) error { e.backoffs.forgetExpired(); return nil })
	})
	e.running.Go(func() { reconcile.Every(ctx, "vacancies", searchEvery, e.closeVacancies) })
	e.rollback.Run(ctx, rollbackWorkers)
	e.running.Wait()
}

// Moving counts the moves that have yet to delete their claims.
func (e *Executor) Moving() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.moves)
}

// Start checks a move and sets it going. On return its nodes are tainted and its room is reserved,
// so the next plan can be made; the rest goes on until it is done or the context ends.
func (e *Executor) Start(ctx context.Context, proposed Move) error {
	if err := e.checkNodes(e.env.Workloads.View(), proposed); err != nil {
		return err
	}
	m := &move{Move: proposed, id: reasonLabel(proposed.Reason) + "/" + string(uuid.NewUUID()), executor: e, expected: sets.New[types.UID]()}
	if err := e.admit(m); err != nil {
		return err
	}
	if err := reconcile.Safely(func() error { return m.begin(ctx) }); err != nil {
		m.end(ctx, err)
		return err
	}
	meter.Decisions.WithLabelValues(m.labels()...).Inc()
	if m.Late != nil {
		meter.TerminatedFirst.WithLabelValues(m.Claims[0].Labels[karpv1.LabelNodePool], reasonLabel(m.Reason), string(m.Late.Cause)).Inc()
	}
	e.running.Go(func() { m.run(ctx) })
	return nil
}

// BackOff keeps claims out of moves for a while, and for longer each time.
func (e *Executor) BackOff(claims ...*karpv1.NodeClaim) {
	for _, claim := range claims {
		e.backoffs.noteFailure(claim, time.Now())
	}
}

// admit spends the budget under the same lock that checks it.
func (e *Executor) admit(m *move) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if slices.ContainsFunc(m.Claims, func(claim *karpv1.NodeClaim) bool { return e.busy(m.Reason, claim) }) {
		return ErrBusy
	}
	if err := e.withinBudgets(m.Reason, m.Claims, e.leaving); err != nil {
		return err
	}
	e.moves[m.id] = m
	for _, claim := range m.Claims {
		e.inMove.Insert(claim.UID)
	}
	return nil
}

// spendBudget checks the budgets for the last time, and spends them under the same lock. Moves that
// have not come this far are left out, or a budget that shrank by one would end them all.
func (e *Executor) spendBudget(reason karpv1.DisruptionReason, claims []*karpv1.NodeClaim) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.withinBudgets(reason, claims, func(other *karpv1.NodeClaim) bool {
		return other.DeletionTimestamp != nil || e.deleting.Has(other.UID)
	}); err != nil {
		return err
	}
	for _, claim := range claims {
		e.deleting.Insert(claim.UID)
	}
	return nil
}

func (e *Executor) returnBudget(claims []*karpv1.NodeClaim) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, claim := range claims {
		e.deleting.Delete(claim.UID)
	}
}

func (e *Executor) forget(m *move, failed bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.moves, m.id)
	for _, claim := range m.Claims {
		e.inMove.Delete(claim.UID)
		if failed {
			e.unconfirmed[claim.Name] = claim.UID
		} else {
			e.deleting.Delete(claim.UID)
		}
	}
}

func (e *Executor) isInMove(claim *karpv1.NodeClaim) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.inMove.Has(claim.UID)
}

// busy needs the lock.
func (e *Executor) busy(reason karpv1.DisruptionReason, claim *karpv1.NodeClaim) bool {
	now := e.env.Cache.Claim(claim.Name)
	if now == nil || now.UID != claim.UID || e.leaving(now) || !provisioner.Initialized(now) && reason != karpv1.DisruptionReasonUnhealthy {
		return true
	}
	return e.isDestination(claim)
}

// leaving needs the lock.
func (e *Executor) leaving(claim *karpv1.NodeClaim) bool {
	return provisioner.Leaving(claim) || e.inMove.Has(claim.UID) || e.unconfirmed[claim.Name] == claim.UID
}

// isDestination needs the lock.
func (e *Executor) isDestination(claim *karpv1.NodeClaim) bool {
	for _, m := range e.moves {
		if slices.Contains(m.destinations, claim.Name) {
			return true
		}
	}
	return false
}

func reasonLabel(reason karpv1.DisruptionReason) string { return strings.ToLower(string(reason)) }
