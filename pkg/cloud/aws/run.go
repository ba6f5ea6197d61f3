package aws

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
)

// refreshTimeout bounds one run of a refresh.
const refreshTimeout = 5 * time.Minute

// refresh fetches something from AWS for one of the parts.
type refresh func(context.Context, *api.Client) error

// Run implements cloud.Provider.
func (p *Provider) Run(ctx context.Context) {
	if !cache.WaitForCacheSync(ctx.Done(), p.synced...) {
		return
	}
	var running sync.WaitGroup
	every := func(period time.Duration, name string, work refresh) {
		running.Go(func() { repeat(ctx, period, name, p.connect, work) })
	}
	// Node classes are resolved from what these refreshes fetch, and report their errors.
	thenSyncClasses := func(work refresh) refresh {
		return func(ctx context.Context, client *api.Client) error {
			defer p.classController.SyncAll()
			return work(ctx, client)
		}
	}
	p.catalog.StartPriceWait()
	every(5*time.Minute, "cluster", thenSyncClasses(p.controlPlane.Refresh))
	every(12*time.Hour, "instance-types", thenSyncClasses(p.catalog.RefreshInstanceTypes))
	every(12*time.Hour, "on-demand-prices", thenSyncClasses(p.catalog.RefreshOnDemandPrices))
	every(time.Hour, "spot-prices", thenSyncClasses(p.catalog.RefreshSpotPrices))
	every(5*time.Minute, "launch-templates", p.templates.DeleteIdle)
	every(time.Minute, "instances", p.refreshInstances)
	if p.options.ZonalShift {
		every(30*time.Second, "zonal-shift", p.refreshZonalShifts)
	}
	running.Go(func() {
		for reconcile.Sleep(ctx, time.Second) {
			if err := reconcile.Safely(func() error { p.catalog.Expire(); return nil }); err != nil {
				klog.FromContext(ctx).Error(err, "Failed to expire shortages")
			}
		}
	})
	p.classController.Run(ctx)
	running.Wait()
}

// repeat does the work at once and then after each period, or sooner after a failure.
func repeat(ctx context.Context, period time.Duration, name string, connect api.Connector, work refresh) {
	logger := klog.FromContext(ctx).WithName("aws").WithName(name)
	ctx = klog.NewContext(ctx, logger)
	backoff := api.NewBackoff()
	for ctx.Err() == nil {
		err := reconcile.Safely(func() error {
			ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
			defer cancel()
			client, err := connect(ctx)
			if err != nil {
				return err
			}
			return work(ctx, client)
		})
		delay := period
		if err == nil {
			backoff = api.NewBackoff()
		} else if ctx.Err() == nil {
			delay = min(period, backoff.Step())
			logger.Error(err, "Will retry", "after", delay)
		}
		reconcile.Sleep(ctx, delay)
	}
}

// refreshInstances keeps the instance cache current, since drift is judged by it, and notices capacity
// reservations that have ended.
func (p *Provider) refreshInstances(ctx context.Context, _ *api.Client) error {
	if p.instanceCache.Stale() {
		if _, err := p.List(ctx); err != nil {
			return err
		}
	}
	return p.instances.RelabelEndedReservations(ctx)
}

// refreshZonalShifts keeps launches out of the zones that the cluster has been shifted away from, and
// reports each change on every class.
func (p *Provider) refreshZonalShifts(ctx context.Context, client *api.Client) error {
	arn, err := p.controlPlane.ARN(ctx, client)
	if err != nil {
		return err
	}
	shifted, err := client.ShiftedZones(ctx, arn)
	if err != nil {
		return err
	}
	began, ended := p.catalog.SetShiftedZones(shifted)
	for _, class := range p.kube.Classes() {
		for zone := range began {
			p.kube.Events.Event(class, corev1.EventTypeWarning, "ZonalShiftActive", "Nothing is launched in "+zone+" while a zonal shift lasts")
		}
		for zone := range ended {
			p.kube.Events.Event(class, corev1.EventTypeNormal, "ZonalShiftCleared", "The zonal shift away from "+zone+" has ended")
		}
	}
	return nil
}
