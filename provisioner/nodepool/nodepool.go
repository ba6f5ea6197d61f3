// Package nodepool keeps each NodePool's status, conditions and annotations current.
package nodepool

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

const (
	workers = 4
	// debounce gathers the changes of a burst of claims into few writes.
	debounce, debouncePerClaim = 500 * time.Millisecond, 4 * time.Millisecond
)

// Options turn on what is off by default.
type Options struct {
	// StaticCapacity is set if pools with spec.replicas are served.
	StaticCapacity bool
}

// Controller is the loop over NodePools.
type Controller struct {
	env     *provisioner.Env
	loop    *reconcile.Loop
	options Options

	mu sync.Mutex
	// unrecorded holds, for each pool, the launches that its annotation lacks yet: true for one that timed out.
	unrecorded map[string][]bool
}

// New registers the loop's handlers.
func New(env *provisioner.Env, options Options) (*Controller, error) {
	c := &Controller{env: env, options: options, unrecorded: map[string][]bool{}}
	c.loop = reconcile.NewLoop("nodepool", c.sync).PruneWith(env.Cache.HasPool)
	env.Cloud.OnChange(c.classChanged)
	return c, errors.Join(
		env.Cache.WatchPools(func(_, pool *karpv1.NodePool) {
			if pool != nil {
				c.loop.Add(pool.Name)
			}
		}),
		env.Cache.WatchClaims(func(old, claim *karpv1.NodeClaim) {
			c.claimChanged(old)
			c.claimChanged(claim)
		}),
		// A device plugin adds to a node's capacity long after its claim has last changed.
		env.Cache.WatchNodes(func(old, node *corev1.Node) {
			if old != nil && node != nil && !maps.EqualFunc(old.Status.Capacity, node.Status.Capacity, resource.Quantity.Equal) {
				c.claimChanged(env.Cache.ClaimOf(node))
			}
		}),
	)
}

// Run works until the context ends.
func (c *Controller) Run(ctx context.Context) {
	defer meter.Expose(meter.PoolUsage, c.reporter(func(pool *karpv1.NodePool) corev1.ResourceList { return pool.Status.Resources }))()
	defer meter.Expose(meter.PoolLimit, c.reporter(func(pool *karpv1.NodePool) corev1.ResourceList { return pool.Spec.Limits }))()
	c.loop.Run(ctx, workers)
}

func (c *Controller) reporter(resources func(*karpv1.NodePool) corev1.ResourceList) func(meter.Report) {
	return func(report meter.Report) {
		for _, pool := range c.env.Cache.Pools() {
			for name, quantity := range resources(pool) {
				report(quantity.AsApproximateFloat64(), pool.Name, string(name))
			}
		}
	}
}

// LaunchEnded notes that a claim's node has initialised, or has failed to in time. A failure that is put
// down to the claim's zone is not held against the pool.
func (c *Controller) LaunchEnded(claim *karpv1.NodeClaim, timedOut bool) {
	if !timedOut {
		c.env.Zones.Initialized(claim)
	} else if pool := c.env.Cache.PoolOf(claim); pool != nil && c.env.Zones.Failed(claim) {
		c.env.Events.Warning(pool, "ZoneFailing", "NodeClaim %s did not start in %s, so new nodes keep out of that zone for now", claim.Name, provisioner.ZoneOf(claim))
		return
	}
	name := claim.Labels[karpv1.LabelNodePool]
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unrecorded[name] = append(c.unrecorded[name], timedOut); timedOut {
		c.loop.Add(name)
	} else {
		c.loop.AddAfter(name, c.env.Cache.ScaledDelay(0, debouncePerClaim))
	}
}

func (c *Controller) claimChanged(claim *karpv1.NodeClaim) {
	if claim != nil {
		c.loop.AddAfter(claim.Labels[karpv1.LabelNodePool], c.env.Cache.ScaledDelay(debounce, debouncePerClaim))
	}
}

func (c *Controller) classChanged(class string) {
	for _, pool := range c.env.Cache.Pools() {
		if pool.Spec.Template.Spec.NodeClassRef.Name == class {
			c.loop.Add(pool.Name)
		}
	}
}

func (c *Controller) sync(ctx context.Context, name string) (time.Duration, error) {
	c.mu.Lock()
	launches := c.unrecorded[name]
	c.mu.Unlock()

	pool, err := c.env.Cache.NodePools.Get(name)
	if err != nil {
		c.dropRecorded(name, len(launches))
		return 0, kube.IgnoreNotFound(err)
	}
	ref := pool.Spec.Template.Spec.NodeClassRef
	if !ref.IsEC2NodeClass() {
		c.env.Events.Warning(pool, "UnsupportedNodeClass", "%s", whyIgnored(ref))
		return kube.RemindAfter, nil
	}
	class, now := c.env.Cloud.Class(ref.Name), time.Now()
	if class.Pending {
		// The cloud calls back once it knows. Until then the status of an earlier process stands.
		return 0, nil
	}

	pool, err = c.env.Writer.EditPool(ctx, pool, func(pool *karpv1.NodePool) { annotate(pool, class, launches, now) })
	if err != nil {
		return 0, kube.IgnoreNotFound(err)
	}
	c.dropRecorded(name, len(launches))

	usage := c.usage(name)
	updated, err := c.env.Writer.EditPoolStatus(ctx, pool, func(pool *karpv1.NodePool) {
		c.setConditions(pool, class, launches, now)
		pool.Status.Resources, pool.Status.Nodes = usage, usage.Name(karpv1.ResourceNodes, "").Value()
	})
	if err != nil {
		return 0, kube.IgnoreNotFound(err)
	}
	c.reportConditions(pool, updated)
	return max(provisioner.LaunchHistoryOf(updated).PausedUntil.Sub(now), 0), nil
}

func (c *Controller) dropRecorded(name string, count int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unrecorded[name] = c.unrecorded[name][count:]; len(c.unrecorded[name]) == 0 {
		delete(c.unrecorded, name)
	}
}

// annotate writes the pool's hash and brings its launch history up to date.
func annotate(pool *karpv1.NodePool, class cloud.ClassStatus, launches []bool, now time.Time) {
	if pool.Annotations == nil {
		pool.Annotations = map[string]string{}
	}
	maps.Copy(pool.Annotations, provisioner.PoolHashAnnotations(pool))

	history := provisioner.LaunchHistoryOf(pool)
	if history.PoolGeneration != pool.Generation || history.ClassGeneration != class.Generation {
		history = provisioner.LaunchHistory{PoolGeneration: pool.Generation, ClassGeneration: class.Generation}
	}
	for _, timedOut := range launches {
		history = history.With(timedOut, now)
	}
	if !now.Before(history.PausedUntil) {
		history.PausedUntil = time.Time{}
	}
	delete(pool.Annotations, provisioner.AnnotationLaunches)
	if text, err := json.Marshal(history); err == nil && history.Timeouts() > 0 {
		pool.Annotations[provisioner.AnnotationLaunches] = string(text)
	}
}
