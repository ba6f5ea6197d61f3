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
	"k8s.io/client-go/util/flowcontrol"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/static"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/surge"
)

const (
	firstRest   = 10 * time.Second
	longestRest = 10 * time.Minute
)

// ErrBusy means that a node is part of another move, awaits pods, or rests after a move that failed.
// It passes by itself.
var ErrBusy = errors.New("the node is busy")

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
	// Recheck, if set, says why a claim should stay after all. It is called until the first deletion, or the last eviction of Only.
	Recheck func(*karpv1.NodeClaim) error
	// Done, if set, hears how a move that Start accepted has ended: nil means that its claims are being deleted, or that the pods of Only have gone.
	Done func(error)
}

func (m Move) nodeStays() bool { return len(m.Only) > 0 }

// among narrows a node's pods, in place, to those that are in only. If that is empty, it keeps them all.
func among(pods, only []*corev1.Pod) []*corev1.Pod {
	if len(only) == 0 {
		return pods
	}
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		return !slices.ContainsFunc(only, func(other *corev1.Pod) bool { return other.UID == pod.UID })
	})
}

// Awaiter knows of pods that are on their way to a node, and which pods this scheduler binds.
type Awaiter interface {
	Awaited(claim *karpv1.NodeClaim) bool
	Schedules(pod *corev1.Pod) bool
}

// Executor is the one way by which nodes go by choice. It is safe for concurrent use.
//
//	check -> mark and taint -> reserve room -> await replacements -> surge -> last check -> record -> delete, or evict
//	              \______________________ any failure, or a restart: roll back _____________________/
//
// A move lives in memory only. The marks that it leaves in the cluster mean nothing without it, and
// are removed by the same loop whether the move failed or its process died.
type Executor struct {
	env      *provisioner.Env
	room     Awaiter
	surge    *surge.Controller
	rollback *reconcile.Loop
	rests    *flowcontrol.Backoff
	running  sync.WaitGroup

	mu    sync.Mutex
	moves map[string]*move
	// held are the claims that moves are removing, which the cache may not show yet.
	held sets.Set[types.UID]
	// condemned are those of them whose move has its turn to delete them.
	condemned sets.Set[types.UID]
	// unsettled are the claims of failed moves, by name. A write that seemed to fail may have marked or
	// deleted one, so they spend their budget until the rollback has asked the API server.
	unsettled map[string]types.UID
}

// NewExecutor registers the gate's handlers.
func NewExecutor(env *provisioner.Env, room Awaiter, surger *surge.Controller) (*Executor, error) {
	g := &Executor{
		env:       env,
		room:      room,
		surge:     surger,
		rests:     flowcontrol.NewBackOff(firstRest, longestRest),
		moves:     map[string]*move{},
		held:      sets.New[types.UID](),
		condemned: sets.New[types.UID](),
		unsettled: map[string]types.UID{},
	}
	g.rollback = reconcile.NewLoop("rollback", g.rollBack).Over(env.Cache.HasClaim)
	return g, g.watchLeftovers()
}

// Run rolls back failed moves, and those of earlier processes, until the context ends.
func (g *Executor) Run(ctx context.Context) {
	defer meter.Expose(meter.PoolAllowedDisruptions, g.reportLimits)()
	g.running.Go(func() {
		provisioner.Every(ctx, "rests", longestRest, func(context.Context) error { g.rests.GC(); return nil })
	})
	g.rollback.Run(ctx, rollbackWorkers)
	g.running.Wait()
}

// Check says why the claims cannot go together just now, if they cannot. It changes nothing.
func (g *Executor) Check(reason karpv1.DisruptionReason, claims ...*karpv1.NodeClaim) error {
	return g.check(g.env.Workloads.View(), Move{Reason: reason, Claims: claims})
}

func (g *Executor) check(view *workload.View, move Move) error {
	for _, claim := range move.Claims {
		if err := g.ObstacleAmong(view, move.Reason, claim, move.Only); err != nil {
			return err
		}
		if err := g.checkStatic(claim); err != nil && !move.nodeStays() {
			return err
		}
	}
	// The budgets come last, because they take a look at every node of the pool.
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.withinBudgets(move.Reason, move.Claims, g.leaving)
}

// Obstacle says what, other than a budget, keeps a node from going just now, if anything does. Give one
// view to all the calls of a pass, so that each workload is counted once.
func (g *Executor) Obstacle(view *workload.View, reason karpv1.DisruptionReason, claim *karpv1.NodeClaim) error {
	return g.ObstacleAmong(view, reason, claim, nil)
}

// ObstacleAmong is Obstacle for a move that evicts only these of the node's pods, or all of them if none is given.
func (g *Executor) ObstacleAmong(view *workload.View, reason karpv1.DisruptionReason, claim *karpv1.NodeClaim, only []*corev1.Pod) error {
	g.mu.Lock()
	busy := g.busy(reason, claim)
	g.mu.Unlock()
	node := g.env.Cache.NodeOf(claim)
	if busy || node == nil || node.DeletionTimestamp != nil || g.rests.IsInBackOffSinceUpdate(string(claim.UID), time.Now()) || g.awaitsPods(reason, claim) {
		return ErrBusy
	}
	pods := among(g.env.Cache.PodsOn(node.Name), only)
	if err := g.checkProtection(view, reason, claim, node, pods); err != nil {
		return err
	}
	if !overrulesPods(reason, claim) && slices.ContainsFunc(pods, g.surge.Surging) {
		// A move has ended, and the pod is yet to be put back.
		return ErrBusy
	}
	return g.checkAvailability(view, reason, claim, pods)
}

// CheckPDBs says what, other than an annotation, keeps a pod on its node, given that it may surge.
func (g *Executor) CheckPDBs(pod *corev1.Pod) error { return g.surge.CheckPDBs(pod) }

// checkStatic says why a static pool cannot launch a node's replacement, if it cannot.
func (g *Executor) checkStatic(claim *karpv1.NodeClaim) error {
	pool := g.env.Cache.PoolOf(claim)
	if !isStatic(pool) {
		return nil
	}
	tally := static.Count(pool, g.env.Cache.ClaimsOf(pool.Name))
	if tally.Surplus() > 0 {
		// The node may be one of those that go anyway.
		return ErrBusy
	}
	return tally.CheckReplacement()
}

// Moving counts the moves that have yet to delete their claims.
func (g *Executor) Moving() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.moves)
}

func (g *Executor) awaitsPods(reason karpv1.DisruptionReason, claim *karpv1.NodeClaim) bool {
	// Pods that wait for a broken node are better off without it.
	return reason != karpv1.DisruptionReasonUnhealthy && g.room.Awaited(claim) && !g.mends(reason, claim)
}

// mends reports whether the claim's node has to go anyway, and holds a successor that fails.
func (g *Executor) mends(reason karpv1.DisruptionReason, claim *karpv1.NodeClaim) bool {
	return workload.MotiveOf(reason) == workload.Renewal && g.env.Workloads.View().Mends(g.env.Cache.PodsOn(claim.Status.NodeName))
}

// Start checks a move and sets it going. On return its nodes are tainted and its room is reserved,
// so the next plan can be made; the rest goes on until it is done or the context ends.
func (g *Executor) Start(ctx context.Context, proposed Move) error {
	if err := g.check(g.env.Workloads.View(), proposed); err != nil {
		return err
	}
	m := &move{Move: proposed, id: reasonLabel(proposed.Reason) + "/" + string(uuid.NewUUID()), executor: g, expected: sets.New[types.UID]()}
	if err := g.hold(m); err != nil {
		return err
	}
	if err := reconcile.Safely(func() error { return m.begin(ctx) }); err != nil {
		m.end(ctx, err)
		return err
	}
	meter.Decisions.WithLabelValues(m.labels()...).Inc()
	g.running.Go(func() { m.run(ctx) })
	return nil
}

// BackOff keeps claims out of moves for a while, and for longer each time.
func (g *Executor) BackOff(claims ...*karpv1.NodeClaim) {
	for _, claim := range claims {
		g.rests.Next(string(claim.UID), time.Now())
	}
}

// hold spends the budget under the same lock that checks it.
func (g *Executor) hold(m *move) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if slices.ContainsFunc(m.Claims, func(claim *karpv1.NodeClaim) bool { return g.busy(m.Reason, claim) }) {
		return ErrBusy
	}
	if err := g.withinBudgets(m.Reason, m.Claims, g.leaving); err != nil {
		return err
	}
	g.moves[m.id] = m
	for _, claim := range m.Claims {
		g.held.Insert(claim.UID)
	}
	return nil
}

// condemn checks the budgets for the last time, and spends them under the same lock. Moves that
// have not come this far are left out, or a budget that shrank by one would end them all.
func (g *Executor) condemn(reason karpv1.DisruptionReason, claims []*karpv1.NodeClaim) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := g.withinBudgets(reason, claims, func(other *karpv1.NodeClaim) bool {
		return other.DeletionTimestamp != nil || g.condemned.Has(other.UID)
	}); err != nil {
		return err
	}
	for _, claim := range claims {
		g.condemned.Insert(claim.UID)
	}
	return nil
}

func (g *Executor) reprieve(claims []*karpv1.NodeClaim) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, claim := range claims {
		g.condemned.Delete(claim.UID)
	}
}

func (g *Executor) letGo(m *move, failed bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.moves, m.id)
	for _, claim := range m.Claims {
		g.held.Delete(claim.UID)
		if failed {
			g.unsettled[claim.Name] = claim.UID
		} else {
			g.condemned.Delete(claim.UID)
		}
	}
}

func (g *Executor) holds(claim *karpv1.NodeClaim) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.held.Has(claim.UID)
}

// busy needs the lock.
func (g *Executor) busy(reason karpv1.DisruptionReason, claim *karpv1.NodeClaim) bool {
	now := g.env.Cache.Claim(claim.Name)
	if now == nil || now.UID != claim.UID || g.leaving(now) || !provisioner.Initialized(now) && reason != karpv1.DisruptionReasonUnhealthy {
		return true
	}
	return g.isDestination(claim)
}

// leaving needs the lock.
func (g *Executor) leaving(claim *karpv1.NodeClaim) bool {
	return provisioner.Leaving(claim) || g.held.Has(claim.UID) || g.unsettled[claim.Name] == claim.UID
}

// isDestination needs the lock.
func (g *Executor) isDestination(claim *karpv1.NodeClaim) bool {
	for _, m := range g.moves {
		if slices.Contains(m.destinations, claim.Name) {
			return true
		}
	}
	return false
}

func reasonLabel(reason karpv1.DisruptionReason) string { return strings.ToLower(string(reason)) }
