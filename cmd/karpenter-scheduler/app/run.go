package app

import (
	"cmp"
	"context"
	"sync/atomic"

	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/scheduler"
)

// run is the scheduler, the plugin and the provisioner.
func run(ctx context.Context, s *settings) error {
	s.process.limitMemory()
	log, err := s.process.logs.open()
	if err != nil {
		return err
	}
	s.scheduler.LogTo(log, s.process.logs.level == "error")
	// The probes answer from the start, so that a wait for the API server is no reason for a restart.
	var running atomic.Pointer[scheduler.Scheduler]
	if err := s.serveProbes(ctx, func() bool { h := running.Load(); return h != nil && h.Ready() }); err != nil {
		return err
	}
	sched, err := scheduler.New(ctx, s.scheduler, s.policy)
	if err != nil {
		return unlessEnded(ctx, err)
	}
	klog.FromContext(ctx).Info("Starting karpenter-scheduler", "version", version())
	if names := s.process.ineffective(); len(names) > 0 {
		klog.FromContext(ctx).Info("These settings of Karpenter's have no effect here", "flags", names)
	}
	if s.dryRun {
		running.Store(sched)
		return unlessEnded(ctx, s.runDry(ctx, sched))
	}
	lead, err := s.setUpProvisioning(ctx, sched)
	if err != nil {
		return unlessEnded(ctx, err)
	}
	running.Store(sched)
	return schedule(ctx, sched, lead)
}

// schedule ends the process if the provisioner has to stop, since its loops cannot be started twice.
func schedule(ctx context.Context, sched *scheduler.Scheduler, lead func(context.Context) error) error {
	scheduling, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	err := sched.Run(scheduling, func(ctx context.Context) {
		if err := lead(ctx); err != nil {
			klog.FromContext(ctx).Error(err, "Exiting, because the provisioner may no longer act")
			stop(err)
		}
	})
	return cmp.Or(err, unlessEnded(ctx, context.Cause(scheduling)))
}

func unlessEnded(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}
