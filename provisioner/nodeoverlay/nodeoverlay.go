// Package nodeoverlay reports on each NodeOverlay whether it is applied. provisioner.Offerings
// applies them, and does not wait for this.
package nodeoverlay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1alpha1"
	overlaylisters "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/listers/karpenter/v1alpha1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/overlay"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/patch"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

const (
	// Overlays are resolved together, so there is one key.
	allKey = "all"
	// debounce turns a burst of changes into one pass.
	debounce = 250 * time.Millisecond
	// classWait is how long a new process waits for the node classes, without whose types it would miss conflicts.
	classWait = time.Minute
)

var (
	states = prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "karpenter_scheduler_node_overlays",
		Help: "NodeOverlays by state: applied, unused (it selects nothing), conflict or invalid.",
	}, []string{"state"})

	registerMetrics = sync.OnceFunc(func() { legacyregistry.Registerer().MustRegister(states) })
)

// Controller writes the overlays' status.
type Controller struct {
	env      *provisioner.Env
	overlays overlaylisters.NodeOverlayLister
	loop     *reconcile.Loop
	started  time.Time
}

// New has env.Offerings apply overlays, and registers the loop's handlers. It starts nothing.
func New(env *provisioner.Env) (*Controller, error) {
	registerMetrics()
	informer := env.Cache.Optional.Custom.Karpenter().V1alpha1().NodeOverlays()
	c := &Controller{env: env, overlays: informer.Lister()}
	c.loop = reconcile.NewLoop("nodeoverlay", c.sync)
	wake := func() { c.loop.AddAfter(allKey, debounce) }
	env.Offerings.OnOverlayChange(wake)
	env.Cloud.OnChange(func(string) { wake() })
	return c, errors.Join(env.Offerings.UseOverlays(), kube.Watch(informer.Informer(), func(_, _ *v1alpha1.NodeOverlay) { wake() }))
}

// Run works until the context ends.
func (c *Controller) Run(ctx context.Context) {
	c.started = time.Now()
	c.loop.Add(allKey)
	c.loop.Run(ctx, 1)
}

func (c *Controller) sync(ctx context.Context, _ string) (time.Duration, error) {
	if time.Since(c.started) < classWait && slices.ContainsFunc(c.env.Cache.Pools(), func(pool *karpv1.NodePool) bool {
		return c.env.Cloud.Class(pool.Spec.Template.Spec.NodeClassRef.Name).Pending
	}) {
		return debounce, nil
	}
	var errs []error
	counts := map[overlay.State]float64{overlay.Applied: 0, overlay.Unused: 0, overlay.Conflict: 0, overlay.Invalid: 0}
	for _, resolved := range c.env.Offerings.OverlayStatuses() {
		counts[resolved.State]++
		// An overlay that has changed since has woken the loop again.
		if current, err := c.overlays.Get(resolved.Name); err == nil && current.Generation == resolved.Generation {
			errs = append(errs, c.report(ctx, current, resolved))
		}
	}
	for state, count := range counts {
		states.WithLabelValues(string(state)).Set(count)
	}
	return 0, errors.Join(errs...)
}

func (c *Controller) report(ctx context.Context, current *v1alpha1.NodeOverlay, resolved overlay.Status) error {
	status, reason := metav1.ConditionTrue, ""
	switch resolved.State {
	case overlay.Conflict:
		status, reason = metav1.ConditionFalse, v1alpha1.ReasonConflict
	case overlay.Invalid:
		status, reason = metav1.ConditionFalse, v1alpha1.ReasonRuntimeValidation
	}
	updated := current.DeepCopy()
	if !condition.Set(updated, karpv1.ConditionValidationSucceeded, status, reason, resolved.Message, time.Now()) {
		return nil
	}
	switch _, err := patch.Status(ctx, c.env.Karpenter.KarpenterV1alpha1().NodeOverlays(), current, updated, patch.OptimisticLock); {
	case kube.IsGone(err):
		// The cache is behind, and will wake the loop when it catches up.
	case err != nil:
		return fmt.Errorf("writing the status of NodeOverlay %s: %w", current.Name, err)
	case status == metav1.ConditionFalse:
		c.env.Events.Warning(updated, reason, "The overlay is not applied: %s", resolved.Message)
	}
	return nil
}
