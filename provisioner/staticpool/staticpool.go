// Package staticpool keeps each NodePool that has spec.replicas at that number of nodes.
package staticpool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	appslisters "k8s.io/client-go/listers/apps/v1"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/static"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

const (
	workers = 2
	// syncDelay gathers the changes of a burst of claims into few syncs.
	syncDelay   = 250 * time.Millisecond
	syncTimeout = 2 * time.Minute
	// maxPerSync bounds what one sync launches or removes, so that pending pods and a corrected count get their turn.
	maxPerSync = 100
	nextSync   = time.Second
	retryAfter = 15 * time.Second
	// A pool whose claims end without an instance waits ever longer before it makes more.
	minBackoff, maxBackoff = time.Second, time.Minute
)

// Grower creates claims.
type Grower interface {
	// Grow creates up to limit of the claims that a static pool lacks. An error says why some could not be had.
	Grow(ctx context.Context, pool *karpv1.NodePool, limit int) error
}

// Controller is the loop over static pools.
type Controller struct {
	env         *provisioner.Env
	grower      Grower
	replicaSets appslisters.ReplicaSetLister
	loop        *reconcile.Loop
	backoff     *flowcontrol.Backoff
	// failed holds the names of the pools that have lost an unlaunched claim since they last grew.
	failed sync.Map
}

// New registers the loop's handlers. It starts nothing.
func New(env *provisioner.Env, grower Grower) (*Controller, error) {
	c := &Controller{env: env, grower: grower, replicaSets: env.Cache.Informers.Apps().V1().ReplicaSets().Lister(),
		backoff: flowcontrol.NewBackOff(minBackoff, maxBackoff)}
	c.loop = reconcile.NewLoop("static", c.sync).PruneWith(env.Cache.HasPool)
	env.Cloud.OnChange(func(string) {
		for _, pool := range c.pools() {
			c.loop.AddAfter(pool.Name, syncDelay)
		}
	})
	return c, errors.Join(
		env.Cache.WatchPools(func(_, pool *karpv1.NodePool) {
			if pool != nil && pool.Spec.Replicas != nil {
				c.loop.Add(pool.Name)
			}
		}),
		env.Cache.WatchClaims(c.claimChanged),
	)
}

// Run works until the context ends.
func (c *Controller) Run(ctx context.Context) {
	defer meter.Expose(meter.PoolReplicas, func(report meter.Report) {
		for _, pool := range c.pools() {
			report(float64(*pool.Spec.Replicas), pool.Name, "desired")
			report(float64(static.Count(pool, c.env.Cache.ClaimsOf(pool.Name)).Ready), pool.Name, "ready")
		}
	})()
	c.loop.Run(ctx, workers)
}

func (c *Controller) pools() []*karpv1.NodePool {
	return slices.DeleteFunc(c.env.Cache.Pools(), func(pool *karpv1.NodePool) bool { return !c.serves(pool) })
}

func (c *Controller) serves(pool *karpv1.NodePool) bool {
	return pool != nil && pool.Spec.Replicas != nil && pool.DeletionTimestamp == nil && pool.Spec.Template.Spec.NodeClassRef.IsEC2NodeClass()
}

func (c *Controller) claimChanged(old, claim *karpv1.NodeClaim) {
	gone := claim == nil
	if gone {
		claim = old
	}
	pool := c.env.Cache.PoolOf(claim)
	if !c.serves(pool) {
		return
	}
	ends := old != nil && old.DeletionTimestamp == nil && (gone || claim.DeletionTimestamp != nil)
	if ends && !condition.IsTrue(claim, karpv1.ConditionLaunched) {
		c.failed.Store(pool.Name, true)
	}
	c.loop.AddAfter(pool.Name, syncDelay)
}

func (c *Controller) sync(ctx context.Context, name string) (time.Duration, error) {
	pool, err := c.env.Cache.NodePools.Get(name)
	if err != nil || !c.serves(pool) {
		return 0, kube.IgnoreNotFound(err)
	}
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	counts := static.Count(pool, c.env.Cache.ClaimsOf(name))
	if counts.Launchable() == 0 && counts.Surplus() == 0 {
		if counts.Deficit() == 0 {
			return 0, nil
		}
		c.env.Events.Remind(pool, corev1.EventTypeWarning, "ReplicasMissing", "No node is launched: %s", counts)
		return retryAfter, nil
	}

	// A cache that lags would have the same nodes launched, or removed, twice.
	pool, claims, err := c.readLive(ctx, name)
	if err != nil || !c.serves(pool) {
		return 0, kube.IgnoreNotFound(err)
	}
	switch counts = static.Count(pool, claims); {
	case counts.Surplus() > 0:
		return nextSync, c.shrink(ctx, pool, claims)
	case counts.Launchable() > 0:
		return c.grow(ctx, pool, counts), nil
	default:
		return retryAfter, nil
	}
}

func (c *Controller) readLive(ctx context.Context, name string) (*karpv1.NodePool, []*karpv1.NodeClaim, error) {
	api := c.env.Karpenter.KarpenterV1()
	pool, err := api.NodePools().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, nil, fmt.Errorf("reading NodePool %s: %w", name, err)
	}
	list, err := api.NodeClaims().List(ctx, metav1.ListOptions{LabelSelector: karpv1.LabelNodePool + "=" + name})
	if err != nil {
		return nil, nil, fmt.Errorf("listing the NodeClaims of NodePool %s: %w", name, err)
	}
	claims := make([]*karpv1.NodeClaim, len(list.Items))
	for i := range list.Items {
		claims[i] = &list.Items[i]
	}
	return pool, claims, nil
}

// grow returns when to look again.
func (c *Controller) grow(ctx context.Context, pool *karpv1.NodePool, counts static.Counts) time.Duration {
	now := time.Now()
	if _, failed := c.failed.LoadAndDelete(pool.Name); failed && !c.backoff.IsInBackOffSinceUpdate(pool.Name, now) {
		c.backoff.GC()
		c.backoff.Next(pool.Name, now)
	}
	if c.backoff.IsInBackOffSinceUpdate(pool.Name, now) || c.env.Cloud.Class(pool.Spec.Template.Spec.NodeClassRef.Name).Pending {
		return max(c.backoff.Get(pool.Name)/4, nextSync)
	}
	// The grower says this too, but only after it has listed every node.
	if cause := provisioner.LaunchBackoff(pool, now); cause != "" {
		c.env.Events.Remind(pool, corev1.EventTypeWarning, "ReplicasMissing", "The pool cannot launch all of its replicas: %s", cause)
		return retryAfter
	}
	if err := c.grower.Grow(ctx, pool, min(counts.Launchable(), maxPerSync)); err != nil {
		c.env.Events.Remind(pool, corev1.EventTypeWarning, "ReplicasMissing", "The pool cannot launch all of its replicas: %v", err)
		return retryAfter
	}
	return nextSync
}

func (c *Controller) shrink(ctx context.Context, pool *karpv1.NodePool, claims []*karpv1.NodeClaim) error {
	now := time.Now()
	members := make([]static.Member, len(claims))
	for i, claim := range claims {
		members[i] = c.member(claim, now)
	}
	surplus := static.Shrink(pool, members)
	for _, claim := range surplus[:min(len(surplus), maxPerSync)] {
		if err := c.env.Writer.DeleteClaim(ctx, claim, "scaled_down"); err != nil {
			return err
		}
		c.env.Events.Normal(claim, "ScaledDown", "The node is being removed, because NodePool %s has more than its %d replicas", pool.Name, *pool.Spec.Replicas)
	}
	return nil
}

func (c *Controller) member(claim *karpv1.NodeClaim, now time.Time) static.Member {
	m, node := static.Member{Claim: claim}, c.env.Cache.NodeOf(claim)
	if node == nil {
		return m
	}
	pods, view := c.env.Cache.PodsOn(node.Name), c.env.Workloads.View()
	m.Protected = node.Annotations[karpv1.AnnotationDoNotDisrupt] == "true" ||
		slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return view.Protection(pod, workload.Renewal) != nil })
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !c.occupies(pod) })
	m.Occupied, m.Cost = len(pods) > 0, consolidate.DisruptionCost(claim, pods, now)
	return m
}

// occupies reports whether a pod would miss its node. When a surge is rolled back, the old pod is the
// one that serves, and a successor that does not is about to be deleted.
func (c *Controller) occupies(pod *corev1.Pod) bool {
	if surge.Released(pod) {
		return pod.DeletionTimestamp == nil
	}
	if owner := surge.Owner(pod); owner != nil {
		if set, err := c.replicaSets.ReplicaSets(pod.Namespace).Get(owner.Name); err == nil && surge.Starting(pod, set) {
			return false
		}
	}
	return workload.Movable(pod)
}
