package gangs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/gang"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

// cause is why a gang's room was given back. The values appear in a metric.
type cause string

const (
	causeTimeout    cause = "timeout"
	causeNoCapacity cause = "no_capacity"
	causeYielded    cause = "yielded"
)

// giveBack ends an attempt: the gang holds nothing afterwards, and backs off.
func (c *Controller) giveBack(ctx context.Context, s *subject, why cause, reason string) error {
	s.backoff.add(reason, time.Now())
	s.attempt, s.failedPlan = attempt{}, nil
	givenBack.WithLabelValues(string(why)).Inc()
	if s.object != nil {
		c.config.Kube.Events.Warning(s.object, "GangGivenBack", "The gang could not be completed: %s", s.backoff.reason)
	}
	return errors.Join(c.enter(ctx, s, BackingOff, s.backoff.reason), c.releaseAll(ctx, s))
}

// breakDeadlocks leaves, in each pool, only the first of the gangs that hold part of their room and can get no more.
// Each may hold the share of a limit that the other lacks.
func (c *Controller) breakDeadlocks(ctx context.Context, ranked []*subject) {
	var kept []*subject
	for _, s := range ranked {
		switch {
		case s.phase != Unplaceable || len(s.held) == 0:
		case !slices.ContainsFunc(kept, func(earlier *subject) bool { return sharePool(earlier, s) }):
			kept = append(kept, s)
		default:
			c.try(ctx, s, func(ctx context.Context, s *subject) error {
				return c.giveBack(ctx, s, causeYielded, "it and a gang that comes before it each had only part of their room")
			})
		}
	}
}

// sharePool reports whether the gangs hold room in the same pool, or both on nodes of none.
func sharePool(a, b *subject) bool {
	poolsOf := func(s *subject) sets.Set[string] {
		pools := sets.New[string]()
		for _, v := range s.held {
			pools.Insert(ptr.Deref(v.Node.Claim, karpv1.NodeClaim{}).Labels[karpv1.LabelNodePool])
		}
		return pools
	}
	return poolsOf(a).Intersection(poolsOf(b)).Len() > 0
}

// releaseSurplus releases room that no pod needs. That of stand-ins goes at once, since no controller replaces one.
func (c *Controller) releaseSurplus(ctx context.Context, s *subject, surplus []state.Vacancy, now time.Time) error {
	if len(surplus) == 0 {
		s.surplusSince = time.Time{}
		return nil
	}
	if s.surplusSince = cmp.Or(s.surplusSince, now); now.Sub(s.surplusSince) < surplusTime {
		locked := c.config.State.Lock()
		surplus = slices.DeleteFunc(slices.Clone(surplus), func(v state.Vacancy) bool { return v.Slot.Pod == nil || !gang.IsStandIn(v.Slot.Pod) })
		locked.Unlock()
	} else if len(surplus) == len(s.held) && s.phase == Waiting {
		s.attempt = attempt{}
	}
	return c.release(ctx, s, surplus)
}

// release gives up room, and removes the nodes that were bought for nothing else.
func (c *Controller) release(ctx context.Context, s *subject, room []state.Vacancy) error {
	return c.remove(ctx, s, c.vacate(s, room, state.Released))
}

// releaseAll also removes the gang's new nodes that have lost their slots, as one does that turns out too small.
func (c *Controller) releaseAll(ctx context.Context, s *subject) error {
	locked := c.config.State.Lock()
	useless := s.uselessNodes()
	locked.Unlock()
	return errors.Join(c.release(ctx, s, s.held), c.remove(ctx, s, useless))
}

// uselessNodes needs the state lock.
func (s *subject) uselessNodes() (useless []*state.Node) {
	for _, n := range s.bought {
		if !n.Phase.Leaving() && !n.HasSlots() && !hasWork(n) {
			useless = append(useless, n)
		}
	}
	return useless
}

// vacate shrinks the slots, except on the nodes that it returns for removal. Those keep their slots until their claims are
// deleted, so that a leader which dies in between leaves the next one the record of what is to go.
func (c *Controller) vacate(s *subject, room []state.Vacancy, reason state.LossReason) []*state.Node {
	if len(room) == 0 {
		return nil
	}
	// Another gang may be waiting for the room.
	c.roomVersion.Add(1)
	defer c.config.State.NotifyChanged()
	defer c.config.State.Lock().Unlock()
	unneeded := boughtOnlyFor(s.id, room, time.Now())
	for _, v := range room {
		if !slices.Contains(unneeded, v.Node) && v.Node.SlotOf(v.Slot.Group) == v.Slot {
			v.Node.ShrinkSlot(v.Slot, min(v.Pods, v.Open()), reason)
		}
	}
	return unneeded
}

// boughtOnlyFor returns the nodes that were bought for the room, and would have no pod and no slot without it. A node from an
// earlier run of the gang is not among them: its pool says whether it goes when it is empty. It needs the state lock.
func boughtOnlyFor(id cluster.GangID, room []state.Vacancy, now time.Time) (nodes []*state.Node) {
	vacated, bought := map[*state.Node]int{}, map[*state.Node]bool{}
	for _, v := range room {
		vacated[v.Node] += v.Pods
		bought[v.Node] = bought[v.Node] || v.Node.IsNew || v.Node.BoughtFor(v.Slot, now)
	}
	for n, pods := range vacated {
		if bought[n] && cluster.GangClaimOf(n.Claim).Gang == id && pods >= n.TotalOpen() && !hasWork(n) {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

func hasWork(n *state.Node) bool {
	return slices.ContainsFunc(n.Pods, func(pod *corev1.Pod) bool { return !workload.PerNode(pod) && !workload.Static(pod) })
}

// remove deletes the claims of nodes that the gang has not used.
func (c *Controller) remove(ctx context.Context, s *subject, nodes []*state.Node) error {
	var errs []error
	for _, n := range nodes {
		// A claim that the informer is yet to show has no UID to delete it by. The next pass finds it again.
		claim := c.config.Kube.Cache.Claim(n.Claim.Name)
		if claim == nil {
			continue
		}
		deleting, cancel := context.WithTimeout(ctx, callTimeout)
		err := c.config.Kube.Writer.DeleteClaim(deleting, claim, "gang_released")
		cancel()
		if errs = append(errs, err); err != nil {
			continue
		}
		locked := c.config.State.Lock()
		n.Cancelled = true
		locked.Unlock()
		delete(s.attempt.launching, claim.Name)
		c.config.Kube.Events.Normal(claim, "LaunchCancelled", "The node was bought for %s, which no longer holds room on it", s.id)
	}
	return errors.Join(errs...)
}
