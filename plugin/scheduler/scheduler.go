package scheduler

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kube-scheduler/app"
	appconfig "k8s.io/kubernetes/cmd/kube-scheduler/app/config"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/device"
	karplisters "github.com/karpenter-scheduler/karpenter-scheduler/pkg/generated/listers/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/contention"

	// As in the stock binary: JSON logs, and the metrics of client-go and the build.
	_ "k8s.io/component-base/logs/json/register"
	_ "k8s.io/component-base/metrics/prometheus/clientgo"
	_ "k8s.io/component-base/metrics/prometheus/version"
)

// A new leader binds no pod until the slots that its predecessor stored are loaded. It waits for the
// provisioner to start, which it never does while the CRDs are missing, and then for it to publish.
const (
	provisionerStartTimeout = 3 * time.Second
	slotsLoadTimeout        = 30 * time.Second
)

// Scheduler is a scheduler that is set up and not yet running.
type Scheduler struct {
	*Cache
	// PendingPods is what the plugin shares with the provisioner.
	PendingPods *slot.PendingPods
	// Informers are started by Run, so register with them before that.
	Informers  informers.SharedInformerFactory
	RESTConfig *rest.Config

	config     *appconfig.CompletedConfig
	scheduler  *scheduler.Scheduler
	plugin     *plugin.Plugin
	podHandler cache.ResourceEventHandlerRegistration
	parked     *parkedPods
	contention *contention.Tracker
	leading    atomic.Bool
	// outOfTree names the plugins that a user has added. They are not simulated, because a second
	// instance may have effects of its own, and the first may be called only in a scheduling cycle.
	outOfTree []string
	// stockLease is nil unless a profile is named default-scheduler and needs the stock lease for it.
	stockLease *stockLease
	devices    *device.Inventory
}

// New sets up the scheduler from parsed flags. It waits for the API server, to learn its version.
func New(ctx context.Context, o *Options, policy slot.Policy) (*Scheduler, error) {
	if err := o.apply(ctx); err != nil {
		return nil, err
	}
	s := &Scheduler{outOfTree: o.addedNames, plugin: &plugin.Plugin{Unsimulated: o.addedNames}}
	s.contention = contention.New(s.Serves)
	var err error
	o.withDefaults(func() {
		s.config, s.scheduler, err = app.Setup(ctx, o.scheduler, append(slices.Clip(o.added), app.WithPlugin(plugin.Name, s.plugin.Factory))...)
	})
	if err != nil {
		return nil, fmt.Errorf("setting up the scheduler: %w", err)
	}
	for _, profile := range s.config.ComponentConfig.Profiles {
		if slices.ContainsFunc(profile.Plugins.MultiPoint.Disabled, func(p config.Plugin) bool { return p.Name == plugin.Name }) {
			return nil, fmt.Errorf("profile %s: plugins.multiPoint.disabled: %s is part of every profile", profile.SchedulerName, plugin.Name)
		}
	}
	s.Informers, s.RESTConfig = s.config.InformerFactory, s.config.KubeConfig
	if err := s.Informers.Core().V1().Pods().Informer().SetTransform(SharingAmongReplicas()); err != nil {
		return nil, fmt.Errorf("setting up the pod informer: %w", err)
	}
	pods := s.Informers.Core().V1().Pods().Lister()
	s.PendingPods = slot.NewPendingPods(policy, s, pods)
	s.parked = &parkedPods{queue: s.scheduler.SchedulingQueue, pods: pods, route: s.PendingPods.Route, ours: s.HasProfile, outOfQueue: sets.New[cache.ObjectName]()}
	s.wrapCache(ctx)
	for name, profile := range s.scheduler.Profiles {
		s.scheduler.Profiles[name] = confirmingBinder{recheckingBinder{profile, s.Node, s.plugin.NominatedByOthers, s.Serves, s.contention}}
	}
	s.plugin.Attach(s.scheduler, s.PendingPods, s.contention)
	if s.podHandler, err = s.watchPods(); err != nil {
		return nil, err
	}

	election := s.config.ComponentConfig.LeaderElection
	leadsByStockLease := election.LeaderElect && election.ResourceName == stockLeaseName && election.ResourceNamespace == metav1.NamespaceSystem
	if s.scheduler.Profiles.HandlesSchedulerName(corev1.DefaultSchedulerName) && !leadsByStockLease {
		if err := s.setUpStockLease(election); err != nil {
			return nil, fmt.Errorf("contending for the lease %s: %w", stockLeaseName, err)
		}
	}
	return s, nil
}

// wrapCache puts our layers around the scheduler's cache. The event handlers and the scheduling cycle
// all reach it through that field.
func (s *Scheduler) wrapCache(ctx context.Context) {
	s.Cache, s.scheduler.Cache = TrackCache(s.scheduler.Cache)
	s.scheduler.Cache = recreatedPodCache{
		Cache: freedRoomCache{Cache: s.scheduler.Cache, contention: s.contention, serves: s.Serves, podLeaves: s.plugin.PodLeaves},
		enqueue: func(pod *corev1.Pod) {
			if s.HasProfile(pod.Spec.SchedulerName) {
				s.scheduler.SchedulingQueue.Add(ctx, pod)
			}
		},
	}
}

// UsePools lets scoring read the NodePools. Call it before Run. Scheduling does not wait for the lister's cache to fill.
func (s *Scheduler) UsePools(pools karplisters.NodePoolLister) { s.plugin.Pools = pools }

// UseDevices tells the filters that are built from now on of the cluster's devices.
func (s *Scheduler) UseDevices(inventory *device.Inventory) { s.devices = inventory }

// Serves implements slot.Scheduler.
func (s *Scheduler) Serves(schedulerName string) bool {
	if schedulerName == corev1.DefaultSchedulerName && s.stockLease != nil {
		return s.stockLease.held.Load()
	}
	return s.scheduler.Profiles.HandlesSchedulerName(schedulerName)
}

// HasProfile reports whether pods of this scheduler name are ours to bind, given the leases for it.
func (s *Scheduler) HasProfile(schedulerName string) bool {
	return s.scheduler.Profiles.HandlesSchedulerName(schedulerName)
}

// PlacesPodGroups reports whether kube-scheduler places Kubernetes' own PodGroups as a whole, and preempts for them so.
func (*Scheduler) PlacesPodGroups() bool {
	return utilfeature.DefaultFeatureGate.Enabled(features.GenericWorkload)
}

// Lease names the lease by which the replicas choose their leader.
func (s *Scheduler) Lease() cache.ObjectName {
	election := s.config.ComponentConfig.LeaderElection
	return cache.NewObjectName(election.ResourceNamespace, election.ResourceName)
}

// Ready reports whether this replica leads or could take over.
func (s *Scheduler) Ready() bool {
	return s.podHandler.HasSynced() || s.config.ComponentConfig.DelayCacheUntilActive && !s.leading.Load()
}

// Run schedules until the context ends, and calls lead in a goroutine if this replica becomes the
// leader. With leader election it does not return: losing or giving up the lease ends the process.
func (s *Scheduler) Run(ctx context.Context, lead func(context.Context)) error {
	// The process ends with the scheduler, which therefore outlasts the release of the stock lease.
	schedulerCtx, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	go func() {
		if s.stockLease != nil {
			s.stockLease.contend(ctx)
		}
		<-ctx.Done()
		stop()
	}()

	go wait.UntilWithContext(ctx, func(context.Context) { s.contention.Expire(time.Now()) }, time.Minute)

	// app.Run keeps the election's callbacks to itself, but only a leader asks for a pod.
	startLeading := sync.OnceFunc(func() {
		s.leading.Store(true)
		cache.WaitForCacheSync(ctx.Done(), s.podHandler.HasSynced)
		go s.PendingPods.Run(ctx)
		go s.parked.run(ctx)
		go lead(ctx)
		if !awaitSlots(ctx, s.PendingPods) {
			klog.FromContext(ctx).Info("Scheduling without the provisioner, which has not started: are its CRDs and permissions installed?")
		}
	})
	next := s.scheduler.NextEntity
	s.scheduler.NextEntity = func(logger klog.Logger) (framework.QueuedEntityInfo, error) {
		startLeading()
		return next(logger)
	}
	if err := app.Run(schedulerCtx, s.config, s.scheduler); ctx.Err() == nil {
		return err
	}
	return nil
}

// awaitSlots keeps a new leader from giving away planned room. It reports false if it has timed out.
func awaitSlots(ctx context.Context, pending *slot.PendingPods) bool {
	loaded := func(within time.Duration) bool {
		select {
		case <-pending.Published():
		case <-ctx.Done():
		case <-time.After(within):
			return false
		}
		return true
	}
	return loaded(provisionerStartTimeout) || pending.Expected() && loaded(slotsLoadTimeout)
}
