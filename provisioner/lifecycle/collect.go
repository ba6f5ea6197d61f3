package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
)

const (
	collectEvery = 2 * time.Minute
	// youngest is the age below which an instance may belong to a launch that is still being recorded.
	youngest         = 30 * time.Second
	collectorsAtOnce = 100
)

// Collector deletes claims that have lost their instance, and terminates instances that have no claim.
type Collector struct {
	env *provisioner.Env
}

// NewCollector returns a collector that does nothing until it is run.
func NewCollector(env *provisioner.Env) *Collector { return &Collector{env: env} }

// Run collects at once and then every two minutes, until the context ends.
func (c *Collector) Run(ctx context.Context) {
	reconcile.Every(ctx, "collect", collectEvery, c.collect)
}

func (c *Collector) collect(ctx context.Context) error {
	// Read first, so that no claim is newer than the list of instances.
	claims := c.env.Cache.Claims()
	instances, err := c.env.Cloud.List(ctx)
	if err != nil {
		return fmt.Errorf("listing instances: %w", err)
	}
	return errors.Join(c.collectClaims(ctx, claims, instances), c.collectInstances(ctx, instances))
}

func (c *Collector) collectClaims(ctx context.Context, claims []*karpv1.NodeClaim, instances []cloud.Instance) error {
	live := sets.New[string]()
	for _, instance := range instances {
		live.Insert(instance.ProviderID)
	}
	claims = slices.DeleteFunc(claims, func(claim *karpv1.NodeClaim) bool {
		// A Ready node proves that its instance runs, whatever the cloud's list says.
		return claim.DeletionTimestamp != nil || !condition.IsTrue(claim, karpv1.ConditionLaunched) ||
			live.Has(claim.Status.ProviderID) || provisioner.NodeReady(c.env.Cache.NodeOf(claim))
	})
	return forEach(ctx, claims, func(claim *karpv1.NodeClaim) error {
		if _, err := c.env.Cloud.Find(ctx, claim); !errors.Is(err, cloud.ErrInstanceNotFound) {
			return err
		}
		c.env.Events.Warning(claim, "InstanceNotFound", "Instance %s no longer exists", claim.Status.ProviderID)
		return c.env.Writer.DeleteClaim(ctx, claim, "garbage_collected")
	})
}

func (c *Collector) collectInstances(ctx context.Context, instances []cloud.Instance) error {
	strays := sets.New[string]()
	for _, instance := range instances {
		if !instance.Awaited && instance.State != cloud.InstanceTerminating &&
			time.Since(instance.LaunchTime) > youngest && c.env.Cache.ClaimWithProviderID(instance.ProviderID) == nil {
			strays.Insert(instance.ProviderID)
		}
	}
	if len(strays) == 0 {
		return nil
	}
	// No instance is terminated on the word of a cache.
	claims, err := c.env.Karpenter.KarpenterV1().NodeClaims().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("listing NodeClaims: %w", err)
	}
	for i := range claims.Items {
		strays.Delete(claims.Items[i].Status.ProviderID)
	}
	return forEach(ctx, sets.List(strays), func(providerID string) error { return c.remove(ctx, providerID) })
}

func (c *Collector) remove(ctx context.Context, providerID string) error {
	klog.FromContext(ctx).Info("Removing an instance that has no NodeClaim", "providerID", providerID)
	drains := false
	for _, node := range c.env.Cache.NodesWithProviderID(providerID) {
		if err := c.env.Writer.DeleteNode(ctx, node); err != nil {
			return err
		}
		drains = drains || c.env.HasOurFinalizer(node)
	}
	if drains {
		// It may well run pods, so package termination drains it before it ends the instance.
		return nil
	}
	return ignoreNoInstance(c.env.Cloud.Terminate(ctx, providerID))
}

func forEach[T any](ctx context.Context, items []T, work func(T) error) error {
	errs := make([]error, len(items))
	workqueue.ParallelizeUntil(ctx, collectorsAtOnce, len(items), func(i int) {
		errs[i] = reconcile.Safely(func() error { return work(items[i]) })
	})
	return errors.Join(errs...)
}
