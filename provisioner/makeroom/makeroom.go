// Package makeroom makes room for pods that no further node can help: it moves other pods away, or replaces nodes
// by larger ones. Package pkg/room decides, and every move goes through the disruption executor.
//
// A need (room.Need) is some pods that wait for room on one node, or in one pool that is at its limits.
package makeroom

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/klog/v2"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/room"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/provisioning"
)

const (
	reason      = workload.ReasonUndersized
	reasonLabel = "undersized"
	passKey     = "cluster"
	// minWait is how long a pod waits before room is made for it. By then a batch has closed, and a pod that can preempt has done so.
	minWait = 15 * time.Second
	// A pass may read every pod, so it follows the last after minPause, or pausePerClaim for each claim, or idleFactor times as long as it took.
	minPause, pausePerClaim, idleFactor = 2 * time.Second, 10 * time.Millisecond, 10
	// decisionsPerPass bounds a pass. Needs that are blocked back off, so the others get their turn.
	decisionsPerPass = 20
	passTimeout      = time.Minute
	// A need for which no move was found is looked at again after minRetry, and twice as long each time, up to maxRetry.
	// After a move that was rolled back, and may have bought a node in vain, the bound is maxRetryAfterRollback.
	minRetry, maxRetry, maxRetryAfterRollback = 5 * time.Second, 30 * time.Second, 30 * time.Minute
	// maxEvents is how many of a need's pods get an event.
	maxEvents = 20
)

// Replacer holds room for the pods that are evicted to make room.
type Replacer interface {
	movePlanner
	PlanWith(reason karpv1.DisruptionReason, claims []*karpv1.NodeClaim, solver provisioning.Solver) *provisioning.Replacement
	Inherit(ctx context.Context, reason karpv1.DisruptionReason, claims []*karpv1.NodeClaim) (*provisioning.Inherited, error)
}

// movePlanner plans room for all pods of the claims' nodes.
type movePlanner interface {
	PlanWithout(ctx context.Context, reason karpv1.DisruptionReason, claims []*karpv1.NodeClaim) (provisioner.Replacement, error)
}

// Controller looks for pods that need room made, and hands the moves for them to the disruption executor.
type Controller struct {
	Reader
	replacer Replacer
	loop     *reconcile.Loop
	// blocked backs off from needs for which no move was found, and rolledBack from those whose move failed. The keys are needIDs.
	blocked, rolledBack *flowcontrol.Backoff
	repacks             *repacker
	// noNeedFound backs off from waiting pods among which a search found no need, such as those that no node can hold. The keys are their UIDs.
	noNeedFound *flowcontrol.Backoff

	// mu guards the rest, which moves write as they end.
	mu      sync.Mutex
	history room.History
	// inProgress are the pods that moves are under way for.
	inProgress sets.Set[types.UID]
}

// New starts nothing.
func New(reader Reader, replacer Replacer) *Controller {
	c := &Controller{Reader: reader, replacer: replacer, repacks: newRepacker(reader.Env, reader.Executor, replacer), inProgress: sets.New[types.UID](),
		blocked: flowcontrol.NewBackOff(minRetry, maxRetry), noNeedFound: flowcontrol.NewBackOff(minPause, maxRetry),
		rolledBack: flowcontrol.NewBackOff(maxRetry, maxRetryAfterRollback)}
	c.loop = reconcile.NewLoop("room", c.pass)
	return c
}

// Run works until the context ends.
func (c *Controller) Run(ctx context.Context) {
	if err := c.repacks.resume(ctx, func(claims []*karpv1.NodeClaim) (renewable, error) { return c.replacer.Inherit(ctx, reason, claims) }); err != nil {
		// It fails only once the context has ended.
		return
	}
	c.loop.Add(passKey)
	c.loop.Run(ctx, 1)
}

func (c *Controller) pass(ctx context.Context, _ string) (time.Duration, error) {
	began := time.Now()
	c.blocked.GC()
	c.noNeedFound.GC()
	c.rolledBack.GC()
	c.repacks.advance(ctx)
	// A pass that fails is followed by the same pause as any other.
	if err := reconcile.Safely(func() error { return c.serveNeeds(ctx) }); err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Could not look for pods that need room; will retry")
	}
	return max(c.Env.Cache.ScaledDelay(minPause, pausePerClaim), idleFactor*time.Since(began)), nil
}

func (c *Controller) serveNeeds(ctx context.Context) error {
	// Moves outlive the pass, so only the planning has this deadline.
	planning, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	waiting := c.waiting(func(pod *corev1.Pod, since time.Time) bool {
		return time.Since(since) >= minWait && !c.isInProgress(pod)
	})
	if !slices.ContainsFunc(waiting, func(pod *corev1.Pod) bool { return !c.noNeedFound.IsInBackOffSinceUpdate(string(pod.UID), time.Now()) }) {
		waiting = nil
	}
	search, err := c.search(planning, waiting)
	if err != nil {
		return err
	}
	var needs []room.Need
	if search != nil {
		needs = search.Needs
	}
	if len(needs) == 0 {
		for _, pod := range waiting {
			c.noNeedFound.Next(string(pod.UID), time.Now())
		}
	}
	meter.Eligible.WithLabelValues(reasonLabel).Set(float64(len(slices.DeleteFunc(slices.Clone(needs), func(need room.Need) bool { return need.Node == "" }))))
	decisions := 0
	for _, need := range needs {
		id, now := needID(need), time.Now()
		if slices.ContainsFunc(need.Pods, c.isInProgress) || c.blocked.IsInBackOffSinceUpdate(id, now) || c.rolledBack.IsInBackOffSinceUpdate(id, now) {
			continue
		}
		err := c.check(&need)
		if err == nil {
			if decisions++; decisions > decisionsPerPass {
				break
			}
			var move *room.Move
			if move, err = search.Decide(planning, need); err == nil {
				err = c.start(ctx, id, need, move)
			}
			if err != nil {
				c.blocked.Next(id, now)
			}
		}
		if planning.Err() != nil {
			return planning.Err()
		}
		if err != nil {
			c.recordEvent(need.Pods, corev1.EventTypeWarning, "WaitingForRoom", "The pod waits for room %s. None is made just now: %v", need, err)
		}
	}
	return nil
}

func needID(need room.Need) string {
	return need.Pool + "/" + need.Node + "/" + string(need.Pods[0].UID)
}

func (c *Controller) isInProgress(pod *corev1.Pod) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.inProgress.Has(pod.UID)
}

// check says why it is not worth planning for a need just now. It takes the pods whose workloads are in backoff
// (see room.History) out of the need, unless that is all of them.
func (c *Controller) check(need *room.Need) error {
	var claimName string
	if claim := c.claimOf(need.Node); claim != nil {
		if !provisioner.Initialized(claim) {
			return errors.New("the node is still starting")
		}
		claimName = claim.Name
	}
	var pause error
	c.mu.Lock()
	pods := slices.DeleteFunc(slices.Clone(need.Pods), func(pod *corev1.Pod) bool {
		err := c.history.Check(pod, claimName, time.Now())
		if err != nil {
			pause = err
		}
		return err != nil
	})
	c.mu.Unlock()
	if len(pods) == 0 {
		return pause
	}
	if need.Pods = pods; need.Node == "" && c.repacks.underWay(need.Pool) {
		return errors.New("some of its nodes are being replaced for other pods")
	}
	_, err := budgetLeft(c.Env, c.Executor, need.Pool)
	return err
}

// start hands a move to the disruption executor. The ID is the one that the need had before check.
func (c *Controller) start(ctx context.Context, id string, need room.Need, move *room.Move) error {
	claims := make([]*karpv1.NodeClaim, len(move.Nodes))
	for i, name := range move.Nodes {
		if claims[i] = c.claimOf(name); claims[i] == nil {
			return fmt.Errorf("node %s is gone", name)
		}
	}
	held := &sharedReplacement{renewable: c.replacer.PlanWith(reason, claims, move.Solve).AlsoFor(move.Placed).OnlyFor(move.Evict), env: c.Env}
	proposed := disruption.Move{
		Reason: reason, Why: "room is needed for " + room.Describe(move.For), Claims: claims, Only: move.Evict, Replacement: held,
		Recheck: func(*karpv1.NodeClaim) error { return c.stillNeeded(move.For, held.destinations) },
		Done:    func(failure error) { c.moveEnded(id, need, move, claims, held, failure) },
	}
	c.setInProgress(move.For, true)
	var err error
	if need.Node == "" {
		err = c.repacks.start(ctx, need.Pool, proposed, held)
	} else {
		err = c.Executor.Start(ctx, proposed)
	}
	if err != nil {
		c.setInProgress(move.For, false)
		return err
	}
	klog.FromContext(ctx).Info("Making room", "pod", klog.KObj(move.For[0]), "pods", len(move.For), "by", move.String())
	c.recordEvent(move.For, corev1.EventTypeNormal, "MakingRoom", "The pod waits for room %s. It is being made by %s", need, move)
	return nil
}

func (c *Controller) setInProgress(pods []*corev1.Pod, inProgress bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, pod := range pods {
		if inProgress {
			c.inProgress.Insert(pod.UID)
		} else {
			c.inProgress.Delete(pod.UID)
		}
	}
}

// stillNeeded fails once each of the pods is gone, or has found room that the move did not make.
func (c *Controller) stillNeeded(pods []*corev1.Pod, destinations []string) error {
	isDestination := func(node string) bool {
		claim := c.claimOf(node)
		return claim != nil && slices.Contains(destinations, claim.Name)
	}
	for _, was := range pods {
		pod, err := c.Env.Cache.Pods.Pods(was.Namespace).Get(was.Name)
		if err != nil || pod.UID != was.UID || pod.DeletionTimestamp != nil {
			continue
		}
		_, waits := room.WaitingSince(pod)
		if waits || pod.Spec.NodeName+pod.Status.NominatedNodeName == "" || isDestination(pod.Spec.NodeName) || isDestination(pod.Status.NominatedNodeName) {
			return nil
		}
	}
	return fmt.Errorf("room is no longer needed for %s", room.Describe(pods))
}

func (c *Controller) moveEnded(id string, need room.Need, move *room.Move, sources []*karpv1.NodeClaim, held *sharedReplacement, failure error) {
	defer c.setInProgress(move.For, false)
	if failure != nil {
		c.rolledBack.Next(id, time.Now())
		if c.stillNeeded(move.For, nil) == nil {
			c.recordEvent(move.For, corev1.EventTypeWarning, "WaitingForRoom", "The pod waits for room %s. A move for it was given up: %v", need, failure)
		}
		return
	}
	withNewRoom := held.bought
	if len(move.Evict) > 0 {
		// The node looks underused until the waiting pods have taken the room.
		c.Executor.BackOff(sources...)
		withNewRoom = append(withNewRoom, sources[0].Name)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.history.Made(move.For, withNewRoom, time.Now())
}

func (c *Controller) recordEvent(pods []*corev1.Pod, eventType, eventReason, format string, args ...any) {
	for _, pod := range pods[:min(len(pods), maxEvents)] {
		c.Env.Events.Remind(pod, eventType, eventReason, format, args...)
	}
}
