package app

import (
	"cmp"
	"context"
	"sync/atomic"

	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/scheduler"
)

// run runs the scheduler and, while this replica leads, the provisioner. It returns when the context ends.
func run(ctx context.Context, s *settings) error {
	s.process.limitMemory()
	log, err := s.process.logs.open()
	if err != nil {
		return err
	}
	s.scheduler.LogTo(log, s.process.logs.level == "error")
	// The probes answer from the start, so that a wait for the API server is no reason for a restart.
	var running atomic.Pointer[scheduler.Scheduler]
	ready := func() bool {
		sched := running.Load()
		return sched != nil && sched.Ready()
	}
	if err := s.serveMetricsAndProbes(ctx, ready); err != nil {
		return err
	}
	sched, err := scheduler.New(ctx, s.scheduler, s.policy)
	if err != nil {
		return ignoreIfDone(ctx, err)
	}
	klog.FromContext(ctx).Info("Starting karpenter-scheduler", "version", version())
	if names := s.process.ignoredFlagsInUse(); len(names) > 0 {
		klog.FromContext(ctx).Info("These settings of Karpenter's have no effect here", "flags", names)
	}
	if s.dryRun {
		running.Store(sched)
		return ignoreIfDone(ctx, s.runDry(ctx, sched))
	}
	provision, err := s.setUpProvisioning(ctx, sched)
	if err != nil {
		return ignoreIfDone(ctx, err)
	}
	running.Store(sched)
	return runScheduler(ctx, sched, provision)
}

// runScheduler runs the scheduler, which calls provision once it leads. If that fails the scheduler stops too, and
// the process with it, since the provisioner's loops cannot be started twice.
func runScheduler(ctx context.Context, sched *scheduler.Scheduler, provision func(context.Context) error) error {
	scheduling, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	err := sched.Run(scheduling, func(ctx context.Context) {
		if err := provision(ctx); err != nil {
			klog.FromContext(ctx).Error(err, "Exiting, because the provisioner may no longer act")
			stop(err)
		}
	})
	return cmp.Or(err, ignoreIfDone(ctx, context.Cause(scheduling)))
}

// ignoreIfDone drops an error that comes of shutting down.
func ignoreIfDone(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}
