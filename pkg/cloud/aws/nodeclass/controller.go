package nodeclass

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
)

const (
	workers     = 8
	syncTimeout = 2 * time.Minute
	// recheckDelay lets one round of lookups serve the many fleets that fail for the same reason.
	recheckDelay = 5 * time.Second
)

// Catalog knows the region's instance types, and what can be launched just now.
type Catalog interface {
	Region() Region
	// SetFreeCount records a subnet's free addresses, or a capacity reservation's free instances.
	SetFreeCount(id string, free int, fetchedAt time.Time)
	// ClearShortagesOf makes the offerings available again that failed for this class alone.
	ClearShortagesOf(class string)
}

// Templates manages the launch templates that are made from classes.
type Templates interface {
	// CheckUserData reports whether the class's user data can be merged with ours.
	CheckUserData(class *Resolved) error
	// DeleteAllOf deletes a class's launch templates.
	DeleteAllOf(ctx context.Context, client *api.Client, class string) error
}

// DryRunner asks EC2 whether a launch from a class would be accepted.
type DryRunner interface {
	DryRun(ctx context.Context, client *api.Client, class *Resolved) error
}

// Dependencies are what a Controller works with.
type Dependencies struct {
	Kube         *kube.Client
	Connect      api.Connector
	Store        *Store
	ControlPlane *ControlPlane
	Catalog      Catalog
	Templates    Templates
	DryRunner    DryRunner
}

// Controller is the loop that resolves each EC2NodeClass into the Store, and writes its status.
type Controller struct {
	Dependencies
	options  Options
	profiles profiles
	loop     *reconcile.Loop
}

// NewController does no I/O.
func NewController(options Options, dependencies Dependencies) *Controller {
	c := &Controller{Dependencies: dependencies, options: options, profiles: profiles{options.ClusterName, dependencies.Kube}}
	c.loop = reconcile.NewLoop("nodeclass", c.sync)
	return c
}

// Run works until the context ends.
func (c *Controller) Run(ctx context.Context) { c.loop.Run(ctx, workers) }

func (c *Controller) sync(ctx context.Context, name string) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	object, err := c.Kube.ClassLister.Get(name)
	if err != nil {
		c.Store.remove(name)
		return 0, nil
	}
	if object.DeletionTimestamp != nil {
		again, err := c.finalize(ctx, object)
		return again, kube.IgnoreNotFound(err)
	}
	// The finalizer comes before the first instance profile or launch template is made.
	if object, err = patchClass(ctx, c.Kube, object, addFinalizer); err != nil {
		return afterWrite(err)
	}

	old := c.Store.beginSync(object)
	next := old
	results, err := c.resolve(ctx, &next)
	if err != nil {
		return 0, err
	}
	again := c.publish(&old, next, results)

	if object, err = writeStatus(ctx, c.Kube, object, &next.resources, results); err == nil && next.resolved != nil {
		err = writeHash(ctx, c.Kube, object, next.resolved.Hash)
	}
	if err != nil {
		return afterWrite(err)
	}
	return again, nil
}

// resolve brings a copy of a class's state up to date, and returns the conditions that follow from it.
func (c *Controller) resolve(ctx context.Context, class *state) (checks, error) {
	// Nothing is looked up, made or deleted for a class that is known only in part.
	if result := checkReadable(class.object); result != passed {
		return checks{awsv1.ConditionValidationSucceeded: result}, nil
	}
	region, controlPlane := c.Catalog.Region(), c.ControlPlane.get()
	client, err := c.Connect(ctx)
	if err != nil {
		class.resources.failAll(err)
	} else if err := c.lookUp(ctx, client, class, controlPlane); err != nil {
		return nil, err
	}
	class.resources.fallBackOnStatus(class.object)

	results := class.resources.checks(class.object, controlPlane.value.Version, c.options)
	validation := c.validate(class, region, controlPlane, results)
	if validation == passed && !c.options.DisableDryRun {
		validation = c.dryRun(ctx, client, class)
	}
	if validation == passed {
		validation.message = ineffectiveSettings(class.resolved)
	}
	results[awsv1.ConditionValidationSucceeded] = validation
	results[awsv1.ConditionFieldsHonored] = checkFieldsHonored(class.object)
	if client != nil {
		results[awsv1.ConditionPermissionsGranted] = checkPermissions(client, c.options)
	}
	return results, nil
}

// publish hands the outcome of a sync to the catalog and the store, and says when to sync next.
func (c *Controller) publish(old *state, next state, results checks) time.Duration {
	// The catalog comes first. Once the store calls the class ready, a launch would take a subnet
	// that the catalog has no count for to be full, and give up on its claim.
	if next.improvesOn(old) {
		c.Catalog.ClearShortagesOf(next.object.Name)
	}
	subnets, reservations := next.resources.subnets, next.resources.reservations
	for _, subnet := range subnets.value {
		c.Catalog.SetFreeCount(subnet.ID, subnet.FreeAddresses, subnets.fetchedAt)
	}
	for _, reservation := range reservations.value {
		c.Catalog.SetFreeCount(reservation.ID, reservation.Available, reservations.fetchedAt)
	}

	again := min(selectorRefresh, c.options.AMIRefresh, c.options.SubnetRefresh, c.options.SecurityGroupRefresh)
	if next.failing() {
		next.failures++
		again = min(again, next.backoff.Step())
	} else {
		next.failures, next.backoff = 0, api.NewBackoff()
	}
	status, rejectedFor := c.Store.endSync(next, results)
	switch {
	case rejectedFor > 0:
		return min(again, rejectedFor)
	case status.Pending && !next.failing():
		return time.Second
	default:
		return again
	}
}

// afterWrite turns the error of a write into a sync's result. A conflict is not reported, since it
// only means that the cache is a moment behind.
func afterWrite(err error) (time.Duration, error) {
	if apierrors.IsConflict(err) {
		return 100 * time.Millisecond, nil
	}
	return 0, kube.IgnoreNotFound(err)
}
