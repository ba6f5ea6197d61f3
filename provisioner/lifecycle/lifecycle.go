// Package lifecycle takes a NodeClaim from its creation to a node that is fit for pods, and deletes
// it when it fails on the way, expires or loses its instance.
//
//	created -> Launched -> Registered -> Initialized -> expired
//	   | 5m        | 15m        | 15m or 1h                 |
//	   +-----------+------------+------> deleted <----------+
//
// Package termination takes over once a claim that has an instance is being deleted.
package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/meter"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

const (
	// A worker waits while the cloud merges its call with others, so a burst needs one for each claim.
	workers        = 1000
	requestsAtOnce = 32
	// syncTimeout frees a worker from a call that never returns.
	syncTimeout = 2 * time.Minute
	// maxSleep keeps the queue from holding the timers of claims that are long gone.
	maxSleep = time.Hour
)

// History learns how launches end.
type History interface {
	LaunchEnded(claim *karpv1.NodeClaim, timedOut bool)
}

// Annotator saves a write to each claim, by joining annotations that can wait to another write.
type Annotator interface {
	AnnotateLater(ctx context.Context, claim *karpv1.NodeClaim, annotations map[string]string) error
	IsAnnotating(claim *karpv1.NodeClaim) bool
}

// Controller is the loop over NodeClaims.
type Controller struct {
	env       *provisioner.Env
	history   History
	annotator Annotator
	loop      *reconcile.Loop
	// started is nil unless this process leads.
	started atomic.Pointer[time.Time]
}

// New registers the loop's handlers.
func New(env *provisioner.Env, history History, annotator Annotator) (*Controller, error) {
	c := &Controller{env: env, history: history, annotator: annotator}
	c.loop = reconcile.NewLoop("lifecycle", c.sync).PruneWith(env.Cache.HasClaim)
	return c, errors.Join(env.Cache.WatchClaims(c.claimChanged), env.Cache.WatchPools(c.poolChanged),
		env.Cache.WatchNodesByClaim(c.loop.Add), env.Cache.WatchNodeDevices(c.onDevices))
}

// Run works until the context ends.
func (c *Controller) Run(ctx context.Context) {
	c.started.Store(new(time.Now().Truncate(time.Second)))
	c.loop.Run(kube.WithConcurrencyLimit(ctx, requestsAtOnce), workers)
}

func (c *Controller) claimChanged(old, claim *karpv1.NodeClaim) {
	if claim == nil {
		return
	}
	if started := c.started.Load(); old == nil && started != nil && !claim.CreationTimestamp.Time.Before(*started) && claim.Spec.NodeClassRef.IsEC2NodeClass() {
		relaxed := strconv.FormatBool(claim.Annotations[karpv1.AnnotationMinValuesRelaxed] == "true")
		meter.ClaimsCreated.WithLabelValues(provisioner.WhyBought(claim), claim.Labels[karpv1.LabelNodePool], relaxed).Inc()
	}
	// A failed launch writes to the claim, which must not bring on the next attempt before its time.
	launching := old != nil && old.UID == claim.UID && claim.Status.ProviderID == "" && claim.DeletionTimestamp == nil
	if !launching {
		c.loop.Add(claim.Name)
	}
}

func (c *Controller) sync(ctx context.Context, name string) (time.Duration, error) {
	claim := c.env.Writer.NewestClaim(c.env.Cache.Claim(name))
	if claim == nil {
		return 0, nil
	}
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	again, err := c.advance(ctx, claim)
	return again, kube.IgnoreNotFound(err)
}

func (c *Controller) advance(ctx context.Context, claim *karpv1.NodeClaim) (time.Duration, error) {
	if claim.DeletionTimestamp != nil {
		if claim.Status.ProviderID != "" {
			return 0, c.noteFailedInstance(ctx, claim)
		}
		return 0, c.abandonLaunch(ctx, claim)
	}
	// Without its conditions or its expireAfter, say, a healthy node would seem to have run out of time.
	if errs := claim.Unread.Errors(); len(errs) > 0 {
		c.env.Events.Warning(claim, "UnsupportedField", "The NodeClaim is left as it is: %v", errs.ToAggregate())
		return kube.RemindAfter, nil
	}
	untilExpiry := time.Duration(0)
	if life, finite := claim.Spec.ExpireAfter.Get(); finite {
		if untilExpiry = time.Until(claim.CreationTimestamp.Add(life)); untilExpiry <= 0 {
			c.env.Events.Normal(claim, "Expired", "The node has reached its expireAfter of %s", claim.Spec.ExpireAfter)
			return 0, c.env.Writer.DeleteClaim(ctx, claim, "expired")
		}
	}
	claim, err := c.env.Writer.EditClaim(ctx, claim, provisioner.AddFinalizer)
	if err != nil || claim.DeletionTimestamp != nil {
		return 0, err
	}
	var again time.Duration
	switch {
	case claim.Status.ProviderID == "":
		again, err = c.launch(ctx, claim)
	case !condition.IsTrue(claim, karpv1.ConditionRegistered):
		again, err = c.register(ctx, claim)
	default:
		again, err = c.syncRegistered(ctx, claim)
	}
	// This comes last, so that a refused write holds up no node.
	err = cmp.Or(err, c.restoreOwner(ctx, c.env.Writer.NewestClaim(claim)))
	return reconcile.Soonest(again, min(untilExpiry, maxSleep)), err
}

// syncRegistered looks after a claim whose node has registered.
func (c *Controller) syncRegistered(ctx context.Context, claim *karpv1.NodeClaim) (time.Duration, error) {
	node := c.env.Writer.NewestNode(c.env.Cache.NodeOf(claim))
	if node == nil {
		return 0, c.deleteIfNodeGone(ctx, claim)
	}
	c.env.Cloud.Observe(claim, node)
	// A kubelet that finds its Node gone registers a new one, which lacks our labels, taints and finalizer.
	if node.Labels[karpv1.LabelRegistered] != "true" {
		_, err := c.adopt(ctx, claim, node)
		return 0, err
	}
	if c.starting(ctx, claim, node) {
		return c.awaitInitialization(ctx, claim, node)
	}
	claim, err := c.initialize(ctx, claim, node)
	if err != nil {
		return 0, err
	}
	return 0, c.tag(ctx, claim)
}

// deleteIfNodeGone deletes a claim whose Node was removed in spite of its finalizer.
func (c *Controller) deleteIfNodeGone(ctx context.Context, claim *karpv1.NodeClaim) error {
	node, err := c.env.Kube.CoreV1().Nodes().Get(ctx, claim.Status.NodeName, metav1.GetOptions{})
	if kube.IgnoreNotFound(err) != nil {
		return fmt.Errorf("looking for Node %s: %w", claim.Status.NodeName, err)
	}
	if err == nil && node.Spec.ProviderID == claim.Status.ProviderID {
		return nil
	}
	return c.env.Writer.DeleteClaim(ctx, claim, "node_deleted")
}

// tag comes last, so that a slow or refused call delays no pod.
func (c *Controller) tag(ctx context.Context, claim *karpv1.NodeClaim) error {
	if c.annotator.IsAnnotating(claim) {
		return nil
	}
	annotations, err := c.env.Cloud.Tag(ctx, c.env.Writer.NewestClaim(claim))
	if err != nil || len(annotations) == 0 {
		return ignoreNoInstance(err)
	}
	return c.annotator.AnnotateLater(ctx, claim, annotations)
}

// giveUp deletes a claim that has run out of time, and holds that against its pool.
func (c *Controller) giveUp(ctx context.Context, claim *karpv1.NodeClaim, step, reason, message string) error {
	var first bool
	claim, err := c.env.Writer.EditClaimStatus(ctx, claim, func(claim *karpv1.NodeClaim) {
		first = !condition.IsFalse(claim, step)
		condition.SetFalse(claim, step, "TimedOut", message, time.Now())
	})
	if err != nil {
		return err
	}
	if first {
		c.env.Events.Warning(claim, step, "%s", message)
		c.holdAgainstPool(claim)
	}
	return c.env.Writer.DeleteClaim(ctx, claim, reason)
}

func merged(base, over map[string]string) map[string]string {
	if base == nil {
		return maps.Clone(over)
	}
	maps.Copy(base, over)
	return base
}
