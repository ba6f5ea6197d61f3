package app

import (
	"context"
	"fmt"

	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/dra"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/scheduler"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/buffer"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/gangs"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/metrics"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/nodepool"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/provisioning"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/slots"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/takeover"
)

// setUpProvisioning joins the provisioner to a scheduler that is not running yet, and returns what
// the leader is to run. It waits for neither the CRDs nor the cloud, so that scheduling never does.
func (s *settings) setUpProvisioning(ctx context.Context, sched *scheduler.Scheduler) (provision func(context.Context) error, err error) {
	clients, err := kube.Connect(sched.RESTConfig, float32(s.clientQPS), s.clientBurst)
	if err != nil {
		return nil, err
	}
	connection, err := kube.NewCluster(clients, sched.Informers)
	if err != nil {
		return nil, err
	}
	sched.UsePools(connection.Cache.NodePools)
	if err := connection.Cache.UseDevices(sched.Informers, dra.HasTaintRules()); err != nil {
		return nil, fmt.Errorf("watching devices: %w", err)
	}
	sched.UseDevices(connection.Cache.Devices)
	provider, err := s.newProvider(connection)
	if err != nil {
		return nil, fmt.Errorf("setting up the cloud provider: %w", err)
	}
	env := provisioner.NewEnv(connection, metrics.Cloud(provider, connection.Cache))
	core, err := s.newCore(ctx, sched, env)
	if err != nil {
		return nil, err
	}
	searchFilters, err := sched.Filters(ctx)
	if err != nil {
		return nil, err
	}
	pools, err := nodepool.New(env, nodepool.Options{StaticCapacity: s.gates.enabled[takeover.GateStaticCapacity]})
	if err != nil {
		return nil, fmt.Errorf("setting up NodePools: %w", err)
	}
	all, err := s.newNodeLoops(env, core, pools, searchFilters)
	if err != nil {
		return nil, err
	}
	gangLoop, err := gangs.New(gangs.Config{Options: s.gangs, Kube: connection, State: core.state, Launcher: core.provisioner, Slots: core.slots,
		Launches: pools, BuysFor: buysFor(sched), PlacesPodGroups: sched.PlacesPodGroups()})
	if err != nil {
		return nil, fmt.Errorf("setting up gangs: %w", err)
	}
	all = append(all, env.Cloud, core.state, core.slots, core.provisioner, gangLoop)
	if s.gates.enabled[takeover.GateCapacityBuffer] {
		headroomLoops, err := newHeadroomLoops(ctx, sched, connection, core)
		if err != nil {
			return nil, fmt.Errorf("setting up CapacityBuffers: %w", err)
		}
		all = append(all, headroomLoops...)
	}
	guard, err := s.newGuard(sched, env)
	if err != nil {
		return nil, err
	}
	// A standby keeps its caches synced, so that it can take over at once.
	env.Start(ctx)
	return func(ctx context.Context) error {
		metrics.SetLeading()
		if !env.Cache.WaitForSync(ctx) {
			return nil
		}
		metrics.SetCachesSynced()
		// The scheduler now waits for the slots, also while Karpenter's lease is slow to answer.
		sched.PendingPods.Expect()
		go func() {
			takeover.WarnOfGates(klog.FromContext(ctx), takeover.GatesInUse(ctx, connection, s.gates.enabled))
		}()
		return guard.Run(ctx, all.Run)
	}, nil
}

// core is the state of the nodes, and the loops that hold room on them for pods. The other loops build on it.
type core struct {
	state       *state.Cluster
	queue       *provisioning.Queue
	slots       *slots.Controller
	provisioner *provisioning.Provisioner
	replacer    *provisioning.Replacer
}

func (s *settings) newCore(ctx context.Context, sched *scheduler.Scheduler, env *provisioner.Env) (c core, err error) {
	filters, err := sched.Filters(ctx)
	if err != nil {
		return c, err
	}
	if c.state, err = state.New(env, sched.PendingPods, sched, state.Options{Filters: filters, Planner: s.provision.Planner}); err != nil {
		return c, err
	}
	c.queue = provisioning.NewQueue(env.Cache, c.state, s.provision.Options)
	c.slots = slots.New(env.Cluster, c.state, env.Cloud, c.queue, s.provision.Reservation)
	c.provisioner = provisioning.New(env.Cluster, c.state, c.queue, c.slots)
	c.replacer = provisioning.NewReplacer(c.provisioner.Launcher)
	c.provisioner.UrgentFilters, err = sched.Filters(ctx)
	return c, err
}

// buysFor returns the test for the schedulers whose pods get nodes.
func buysFor(sched *scheduler.Scheduler) func(schedulerName string) bool {
	return func(name string) bool { return sched.HasProfile(name) || sched.PendingPods.BuysFor(name) }
}

// newHeadroomLoops returns the loop that reads the CapacityBuffers, and the one that keeps their room.
func newHeadroomLoops(ctx context.Context, sched *scheduler.Scheduler, connection *kube.Cluster, core core) (loops, error) {
	buffers, err := buffer.New(connection, buysFor(sched))
	if err != nil {
		return nil, err
	}
	filters, err := sched.Filters(ctx)
	if err != nil {
		return nil, err
	}
	controller, err := headroom.New(headroom.Config{Kube: connection, State: core.state, Buffers: buffers, Provisioner: core.provisioner, Queue: core.queue, Filters: filters})
	return loops{buffers, controller}, err
}
