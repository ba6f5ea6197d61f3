package app

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/scheduler"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/explain"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/takeover"
)

const repriceEvery = time.Hour

// runDry reports what the provisioner would do, until the context ends. It uses the scheduler's informers and
// profiles but never runs it, so no lease is taken and no pod is bound.
func (s *settings) runDry(ctx context.Context, sched *scheduler.Scheduler) error {
	logger := klog.FromContext(ctx)
	logger.Info("This is a dry run: no pod is bound, and nothing is changed in the cluster or in AWS")
	takeover.Report(takeover.DryRun)
	clients, err := kube.Connect(sched.RESTConfig, float32(s.clientQPS), s.clientBurst)
	if err != nil {
		return err
	}
	filters, err := sched.Filters(ctx)
	if err != nil {
		return err
	}
	view, err := newClusterView(clients, sched.Informers, filters, explain.Options{
		Serves: sched.HasProfile, Others: s.policy.Others, Planner: s.provision.Planner, SpotToSpot: s.gates.enabled[gateSpotToSpot], Features: s.features()})
	if err != nil {
		return err
	}
	if err := view.Load(ctx); err != nil {
		return err
	}
	takeover.WarnOfGates(logger, view.Gates())
	refreshPrices := func(kind string) {
		notes, err := view.loadPrices(ctx, priceSource{kind: kind, isolated: s.aws.IsolatedVPC})
		if err != nil && ctx.Err() == nil {
			logger.Error(err, "Keeping the last prices")
		}
		for _, note := range notes {
			logger.Info("Prices are not exact", "note", note)
		}
		if err := view.readScoring(ctx, s.aws.ClusterName); err != nil && ctx.Err() == nil {
			logger.Info("EKS did not say how default-scheduler scores nodes", "err", err)
		}
	}
	refreshPrices(pricesAuto)
	// From now on, old prices from the account are better than the built-in table.
	go func() {
		_ = wait.PollUntilContextCancel(ctx, repriceEvery, false, func(context.Context) (bool, error) {
			refreshPrices(pricesAccount)
			return false, nil
		})
	}()
	view.DryRun(ctx)
	return nil
}
