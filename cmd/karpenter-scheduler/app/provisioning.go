package app

import (
	"context"
	"fmt"

	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/scheduler"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/buffer"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/metrics"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/provision"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/takeover"
)

// setUpProvisioning joins the provisioner to a scheduler that is not running yet, and returns what
// the leader is to run. It waits for neither the CRDs nor the cloud, so that scheduling never does.
func (s *settings) setUpProvisioning(ctx context.Context, sched *scheduler.Scheduler) (lead func(context.Context) error, err error) {
	clients, err := kube.Connect(sched.RESTConfig, float32(s.clientQPS), s.clientBurst)
	if err != nil {
		return nil, err
	}
	connection, err := kube.NewCluster(clients, sched.Informers)
	if err != nil {
		return nil, err
	}
	sched.UsePools(connection.Cache.NodePools)
	provider, err := s.newProvider(connection)
	if err != nil {
		return nil, fmt.Errorf("setting up the cloud provider: %w", err)
	}
	env := provisioner.NewEnv(connection, metrics.Cloud(provider, connection.Cache))
	filters, err := sched.Filters(ctx)
	if err != nil {
		return nil, err
	}
	buyer, err := provision.New(env, sched.Ledger, sched, filters, s.provision)
	if err != nil {
		return nil, err
	}
	searchFilters, err := sched.Filters(ctx)
	if err != nil {
		return nil, err
	}
	all, err := s.newLoops(env, buyer, searchFilters)
	if err != nil {
		return nil, err
	}
	all = append(all, env.Cloud, buyer)
	if s.gates.enabled[gateCapacityBuffer] {
		buffers, err := keepSpareRoom(ctx, sched, env, buyer)
		if err != nil {
			return nil, fmt.Errorf("setting up CapacityBuffers: %w", err)
		}
		all = append(all, buffers)
	}
	guard, err := s.newGuard(sched, env)
	if err != nil {
		return nil, err
	}
	// A standby keeps its caches full, so that it can take over at once.
	env.Start(ctx)
	return func(ctx context.Context) error {
		metrics.Lead()
		if !env.Cache.WaitForSync(ctx) {
			return nil
		}
		metrics.CachesFull()
		go func() {
			takeover.WarnOfGates(klog.FromContext(ctx), takeover.GatesInUse(ctx, connection, s.gates.enabled))
		}()
		return guard.Run(ctx, all.Run)
	}, nil
}

func keepSpareRoom(ctx context.Context, sched *scheduler.Scheduler, env *provisioner.Env, buyer *provision.Provisioner) (*buffer.Controller, error) {
	buffers, err := buffer.New(env.Cluster, func(name string) bool {
		return sched.HasProfile(name) || sched.Ledger.BuysFor(name)
	})
	if err != nil {
		return nil, err
	}
	filters, err := sched.Filters(ctx)
	if err != nil {
		return nil, err
	}
	return buffers, buyer.KeepSpareRoom(buffers, filters)
}
