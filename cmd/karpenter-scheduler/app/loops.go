package app

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/consolidation"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/interruption"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/lifecycle"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/makeroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/metrics"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/nodeoverlay"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/nodepool"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/staticpool"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/takeover"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/termination"
)

// loops are controllers that only the leader runs.
type loops []interface{ Run(ctx context.Context) }

// newNodeLoops returns the loops that look after a node from its launch to its termination. It registers
// their informers and handlers, and starts nothing.
func (s *settings) newNodeLoops(env *provisioner.Env, core core, pools *nodepool.Controller, searchFilters planner.Filters) (loops, error) {
	static, room := s.gates.enabled[takeover.GateStaticCapacity], core.replacer.Room()
	claims, claimsErr := lifecycle.New(env, pools, core.state)
	disrupter, disrupterErr := disruption.New(env, room, disruption.Options{
		NodeRepair: s.gates.enabled[gateNodeRepair], RebootForRepair: s.process.awsGates.rebootForRepair,
		TerminateFirstDrift: s.gates.enabled[gateTerminateFirstDrift], TerminateFirstRepair: s.gates.enabled[gateTerminateFirstRepair],
		Surge: s.surge, StaticCapacity: static,
	})
	terminator, terminatorErr := termination.New(env, room, disrupter.Surge())
	consolidator, consolidatorErr := consolidation.New(
		consolidation.Reader{Env: env, State: core.state, Disrupter: disrupter, Filters: searchFilters, SpotToSpot: s.gates.enabled[gateSpotToSpot]},
		core.replacer, core.slots, s.consolidationOptions(core.state.PendingPods))
	if err := errors.Join(claimsErr, terminatorErr, disrupterErr, consolidatorErr); err != nil {
		return nil, fmt.Errorf("setting up the node loops: %w", err)
	}
	reporter, err := metrics.New(env, disrupter.Executor(), s.process.metrics)
	if err != nil {
		return nil, err
	}
	all := loops{reporter, pools, claims, terminator, disrupter, consolidator, lifecycle.NewCollector(env), interruption.New(env)}
	all = append(all, makeroom.New(makeroom.Reader{Env: env, State: core.state, Executor: disrupter.Executor(), Filters: searchFilters}, core.replacer))
	if static {
		scaler, err := staticpool.New(env, core.provisioner)
		if err != nil {
			return nil, fmt.Errorf("setting up static pools: %w", err)
		}
		all = append(all, scaler)
	}
	if s.gates.enabled[takeover.GateNodeOverlay] {
		overlays, err := nodeoverlay.New(env)
		if err != nil {
			return nil, fmt.Errorf("setting up NodeOverlays: %w", err)
		}
		all = append(all, overlays)
	}
	return all, nil
}

func (s *settings) consolidationOptions(pending *slot.PendingPods) consolidation.Options {
	options := consolidation.Options{Emptying: &pending.Emptying}
	if s.gates.enabled[gateDeletionCosts] {
		options.SteersScaleDown = func(string) bool { return true }
	} else if s.steerScaleDown {
		options.SteersScaleDown = pending.Serves
	}
	return options
}

// Run works until the context ends. Only the leader calls it, and only once the caches have synced.
func (l loops) Run(ctx context.Context) {
	var running sync.WaitGroup
	for _, loop := range l {
		running.Go(func() {
			if err := reconcile.Safely(func() error { loop.Run(ctx); return nil }); err != nil {
				klog.FromContext(ctx).Error(err, "A loop has ended; scheduling goes on without it", "loop", fmt.Sprintf("%T", loop))
			}
		})
	}
	running.Wait()
}
