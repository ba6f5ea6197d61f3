package gangs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/gang"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

const (
	// A PodGroup may have more pods than its minimum. Its first plan waits until none has come for quietTime, or for maxGatherTime.
	quietTime, maxGatherTime = time.Second, 10 * time.Second
	// A gang that had no plan is planned for again once the cluster has changed, but no sooner than after
	// minRetryDelay, and in any case after maxRetryDelay.
	minRetryDelay, maxRetryDelay = time.Second, time.Minute
	// A plan that fails is followed by a pause of pauseFactor times its duration, which bounds the CPU that retries take.
	pauseFactor  = 4
	solveTimeout = 30 * time.Second
)

// failedPlan is why a gang got no plan, and what that depended on.
type failedPlan struct {
	reason string
	at     time.Time
	// version is that of the cluster.
	version int64
	demand  demand
}

// demand sums up what a gang lacks. A failed plan is tried again at once if that changes.
type demand struct{ pods, required, refusals int }

func (s *subject) demand(now time.Time) demand {
	return demand{s.shortfall.Pods(), s.shortfall.Required, len(s.attempt.standingRefusals(now))}
}

func (c *Controller) version() int64 { return c.config.State.InputsVersion() + c.roomVersion.Load() }

// dueForPlanning returns, in their order, the gangs to plan for now. One that was unplaceable is retried before its
// time if a later one is planned for, which could otherwise take what has been freed. Booked requests whose pods
// have come go before all others, since they only need to be given the room that they hold.
func (c *Controller) dueForPlanning(ranked []*subject) (due []*subject) {
	now, version := time.Now(), c.version()
	var booked []*subject
	for _, s := range slices.Backward(ranked) {
		if s.treatment == asGang {
			s.attempt.noteLaunches(s.bought, now)
		}
		if s.failedPlan != nil && s.failedPlan.demand != s.demand(now) {
			s.failedPlan = nil
		}
		if !c.lacksRoom(s, now) {
			continue
		}
		if s.failedPlan == nil && s.stage == gang.Booked && len(s.surplus) > 0 {
			booked = append(booked, s)
			continue
		}
		if s.failedPlan == nil {
			due = append(due, s)
			continue
		}
		age := now.Sub(s.failedPlan.at)
		if stale := s.failedPlan.version != version || age >= maxRetryDelay; stale && (len(due) > 0 || age >= minRetryDelay && !now.Before(c.retryAfter)) {
			due = append(due, s)
		}
	}
	due = append(due, booked...)
	slices.Reverse(due)
	return due
}

// lacksRoom reports whether a plan is what the gang waits for.
func (c *Controller) lacksRoom(s *subject, now time.Time) bool {
	switch {
	case s.treatment != asGang || s.shortfall.Required == 0 || s.need.Required > s.need.Pods() || s.classesPending:
		return false
	case now.Before(s.backoff.until) || s.isOverdue(c.config.Timeout, now) || len(s.attempt.refusals) > maxRefusals:
		return false
	case len(brokenFleets(s.bought)) > 0 || s.cancelling:
		// They count against their pool's limits until the informer shows that they are deleted.
		return false
	case s.booking != nil || len(s.held) > 0:
		return true
	}
	// Another scheduler may yet find the pods room.
	needsUs := slices.ContainsFunc(s.members.Pending, func(pod *corev1.Pod) bool {
		return c.config.State.PendingPods.Serves(pod.Spec.SchedulerName) || slot.MarkedUnschedulable(pod)
	})
	return needsUs && (now.Sub(s.grewAt) >= quietTime || now.Sub(s.firstSeen) >= maxGatherTime && s.id.Kind != cluster.GangOfRequest)
}

// outcome is what planning for a gang has decided.
type outcome struct {
	committed *state.CommittedPlan
	// unneeded are the nodes that the plan leaves without a purpose.
	unneeded []*state.Node
	// startOver is set if the gang can be had whole only without the room that it holds.
	startOver bool
}

// plan finds room for all that the gang lacks, or records why there is none.
func (c *Controller) plan(ctx context.Context, s *subject) error {
	began, version := time.Now(), c.version()
	result, reason, err := c.solveAndCommit(ctx, s)
	if err != nil {
		reason = "planning failed; the scheduler's log has the cause"
	}
	if s.failedPlan = nil; reason != "" {
		now := time.Now()
		s.failedPlan = &failedPlan{reason: reason, at: now, version: version, demand: s.demand(now)}
		c.retryAfter = slices.MaxFunc([]time.Time{c.retryAfter, now}, time.Time.Compare).Add(pauseFactor * now.Sub(began))
		return err
	}
	defer c.observe(s)
	if result.startOver {
		klog.FromContext(ctx).Info("A gang gives up its room, since it can be had whole elsewhere", "gang", s.id.String())
		c.admit(s, slot.GangAdmission{Mode: slot.GangWaits})
		return c.releaseAll(ctx, s)
	}
	if result.committed == nil {
		return nil
	}
	errs := []error{c.config.Launcher.Launch(ctx, result.committed), c.remove(ctx, s, result.unneeded)}
	// A request must not be reported as provisioned while its room is known only to this process.
	for _, placement := range result.committed.Plan.Existing {
		errs = append(errs, c.config.State.Persist(ctx, result.committed.Request.Nodes[placement.NodeName].ID))
	}
	return errors.Join(errs...)
}

// solveAndCommit returns a reason if the gang can have no room.
func (c *Controller) solveAndCommit(ctx context.Context, s *subject) (result outcome, reason string, err error) {
	if s.gang.Unsupported != "" {
		return result, s.gang.Unsupported, nil
	}
	defer c.config.State.LockPlanning()()
	rest, whole := c.planningRequests(s)
	if rest == nil {
		return result, "", nil
	}
	solving, cancel := context.WithTimeout(ctx, solveTimeout)
	defer cancel()
	var solution gang.Solution
	err = reconcile.Safely(func() (err error) {
		solution, result.startOver, err = s.solve(solving, rest, whole)
		return err
	})
	if err != nil || solution.Plan == nil {
		return result, solution.Reason, err
	}
	fleets := solution.Fleets()
	rest.GangClaims = map[*planner.Node]cluster.GangClaim{}
	refusalOf := map[*planner.Node]*gang.Refusal{}
	for i, fleet := range fleets {
		claim := cluster.GangClaim{Gang: s.id, Fleet: string(uuid.NewUUID()), FleetSize: len(fleet.Nodes)}
		for _, node := range fleet.Nodes {
			rest.GangClaims[node], refusalOf[node] = claim, &fleets[i].IfRefused
		}
	}
	if result.committed, err = c.config.Launcher.Commit(rest, solution.Plan, nil); err != nil {
		return result, "", err
	}
	result.unneeded = c.vacate(s, s.surplus, state.Exchanged)
	c.config.Slots.Sync(ctx)
	for _, n := range result.committed.NewNodes {
		if s.attempt.launching == nil {
			s.attempt.launching = map[string]*gang.Refusal{}
		}
		s.attempt.launching[n.Claim.Name] = refusalOf[n.Planned]
	}
	if nodes := len(solution.Plan.Nodes); nodes > 0 {
		s.attempt.began = cmp.Or(s.attemptBegan(time.Now()), time.Now())
		if s.object != nil {
			c.config.Kube.Events.Normal(s.object, "GangLaunching", "Launching %d node(s) in %s for %d pod(s), at $%.4f an hour",
				nodes, cmp.Or(solution.Zone, "any zone"), solution.Pods, solution.Plan.HourlyCost())
		}
	}
	return result, "", nil
}

// planningRequests observes the gang afresh. The first request is for what it lacks, and is nil if that is nothing any more. The
// second is for all of it, as though it held nothing. That is nil if it holds nothing, or has a member on a node.
func (c *Controller) planningRequests(s *subject) (rest, whole *state.Request) {
	locked := c.config.State.Lock()
	defer locked.Unlock()
	nodes := c.observeOn(locked, locked.AllNodes, s)
	now := time.Now()
	if s.attempt.noteLaunches(s.bought, now); !c.lacksRoom(s, now) {
		return nil, nil
	}
	request := func(nodes []*state.Node, vacancies []state.Vacancy, need gang.Need) *state.Request {
		r := locked.NewGangRequest(nodes, s.id, vacancies, now)
		for key, pods := range need.Groups {
			r.AddGroup(key, pods)
		}
		for i := range r.Cluster.Nodes {
			// A request of the class check-capacity is for room that can be used now.
			node := &r.Cluster.Nodes[i]
			node.Closed = node.Closed || s.gang.BuysNothing && r.Nodes[node.Node.Name].Phase != state.Ready
		}
		return r
	}
	if len(s.held) > 0 && s.members.Placed() == 0 {
		gone := sets.New(slices.Concat(boughtOnlyFor(s.id, s.held, now), s.uselessNodes())...)
		whole = request(slices.DeleteFunc(slices.Clone(nodes), gone.Has), s.held, s.need)
	}
	return request(nodes, s.surplus, s.shortfall), whole
}

// solve tries, in this order: the room of the pods' stand-ins; the rest of the gang in the zone that it is in; all of it
// afresh, for which it must start over; and the rest in any zone.
func (s *subject) solve(ctx context.Context, rest, whole *state.Request) (solution gang.Solution, startOver bool, err error) {
	var vacancies []gang.Vacancy
	for _, v := range s.surplus {
		vacancies = append(vacancies, gang.Vacancy{NodeName: v.Node.Name(), Group: v.Slot.Group, Pods: v.Pods})
	}
	if plan, err := gang.Exchange(ctx, rest.Input, s.shortfall, vacancies); err != nil || plan != nil {
		return gang.Solution{Plan: plan, Pods: s.shortfall.Pods()}, false, err
	}
	problem := gang.Problem{Input: rest.Input, Required: s.shortfall.Required, Zones: s.zones,
		SingleZone: s.gang.SingleZone, BuysNothing: s.gang.BuysNothing, Refusals: s.attempt.standingRefusals(time.Now())}
	promised := s.promisedZones()
	if len(promised) > 0 {
		// The pods that are to come may have been given a selector for that zone.
		problem.Zones, problem.SingleZone = promised, true
	}
	if whole != nil {
		here, afresh := problem, problem
		here.SingleZone = problem.SingleZone || len(problem.Zones) <= 1
		if solution, err = gang.Solve(ctx, here); err != nil || solution.Plan != nil {
			return solution, false, err
		}
		afresh.Input, afresh.Required, afresh.Zones, afresh.SingleZone = whole.Input, s.need.Required, promised, here.SingleZone
		if solution, err = gang.Solve(ctx, afresh); err != nil || solution.Plan != nil {
			return gang.Solution{}, err == nil, err
		}
	}
	solution, err = gang.Solve(ctx, problem)
	return solution, false, err
}
