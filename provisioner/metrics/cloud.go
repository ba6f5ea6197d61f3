package metrics

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/overlay"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

const providerName = "aws"

var (
	cloudDuration = register(prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "karpenter_cloudprovider_duration_seconds",
		Help:    "How long the cloud provider takes to Create, Delete, Get or List instances, the wait for a batch included.",
		Buckets: prometheus.ExponentialBuckets(0.025, 2, 14),
	}, []string{"controller", "method", "provider"}))
	cloudErrors = counter("karpenter_cloudprovider_errors_total",
		"Calls to the cloud provider that failed. NodeClaimNotFoundError is how each termination ends.", "controller", "method", "provider", "error", labelPool)
	terminationFailures = counter("karpenter_cloudprovider_instance_termination_failures_total", "Requests to terminate an instance that failed.", labelZone, "zone_id")
	unhealthyInstances  = counter("karpenter_interruption_instance_status_unhealthy_total",
		"Instances that status checks found impaired (InstanceStatus) or due for maintenance (EventStatus).", "category")
)

// Cloud returns the provider with its calls measured.
func Cloud(provider cloud.Provider, cached *kube.Cache) cloud.Provider {
	return &measuredCloud{Provider: provider, cache: cached}
}

type measuredCloud struct {
	cloud.Provider
	cache *kube.Cache

	mu sync.Mutex
	// lastStatusChecks is the latest answer to StatusChecks, which repeats itself until the instances are gone.
	lastStatusChecks sets.Set[cloud.Interruption]
}

// measure is deferred. The controllers are named as the Karpenter controllers that make such calls.
func measure(controller, method string, claim *karpv1.NodeClaim, began time.Time, err *error) {
	cloudDuration.WithLabelValues(controller, method, providerName).Observe(time.Since(began).Seconds())
	if *err == nil {
		return
	}
	var pool string
	if claim != nil {
		pool = claim.Labels[karpv1.LabelNodePool]
	}
	cloudErrors.WithLabelValues(controller, method, providerName, errorLabel(*err), pool).Inc()
}

func errorLabel(err error) string {
	if _, is := errors.AsType[*cloud.CapacityError](err); is {
		return "InsufficientCapacityError"
	}
	if _, is := errors.AsType[*cloud.ClassNotReadyError](err); is {
		return "NodeClassNotReadyError"
	}
	if errors.Is(err, cloud.ErrInstanceNotFound) {
		return "NodeClaimNotFoundError"
	}
	return "unknown"
}

func (c *measuredCloud) Launch(ctx context.Context, claim *karpv1.NodeClaim, overlays *overlay.Layer) (_ *cloud.Launched, err error) {
	defer measure("nodeclaim.lifecycle", "Create", claim, time.Now(), &err)
	return c.Provider.Launch(ctx, claim, overlays)
}

func (c *measuredCloud) Find(ctx context.Context, claim *karpv1.NodeClaim) (_ cloud.Instance, err error) {
	defer measure("node.termination", "Get", claim, time.Now(), &err)
	return c.Provider.Find(ctx, claim)
}

func (c *measuredCloud) List(ctx context.Context) (_ []cloud.Instance, err error) {
	defer measure("nodeclaim.garbagecollection", "List", nil, time.Now(), &err)
	return c.Provider.List(ctx)
}

func (c *measuredCloud) Terminate(ctx context.Context, providerID string) (err error) {
	claim := c.cache.ClaimWithProviderID(providerID)
	defer measure("node.termination", "Delete", claim, time.Now(), &err)
	if err = c.Provider.Terminate(ctx, providerID); err != nil && !errors.Is(err, cloud.ErrInstanceNotFound) {
		var claimLabels map[string]string
		if claim != nil {
			claimLabels = claim.Labels
		}
		terminationFailures.WithLabelValues(claimLabels[corev1.LabelTopologyZone], claimLabels[awsv1.LabelZoneID]).Inc()
	}
	return err
}

func (c *measuredCloud) StatusChecks(ctx context.Context) ([]cloud.Interruption, error) {
	found, err := c.Provider.StatusChecks(ctx)
	if err != nil {
		return found, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	earlier := c.lastStatusChecks
	c.lastStatusChecks = sets.New(found...)
	for check := range c.lastStatusChecks.Difference(earlier) {
		switch check.Kind {
		case cloud.StatusCheckFailed:
			unhealthyInstances.WithLabelValues("InstanceStatus").Inc()
		case cloud.ScheduledChange:
			unhealthyInstances.WithLabelValues("EventStatus").Inc()
		}
	}
	return found, nil
}
