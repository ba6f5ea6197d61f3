// Package scheduler runs the real kube-scheduler with the plugin in it, and lends the provisioner its
// informers, its cache and its leadership.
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
	"k8s.io/client-go/informers"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-base/compatibility"
	"k8s.io/component-base/featuregate"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kube-scheduler/app"
	appconfig "k8s.io/kubernetes/cmd/kube-scheduler/app/config"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/contention"

	// As in the stock binary: JSON logs, and the metrics of client-go and the build.
	_ "k8s.io/component-base/logs/json/register"
	_ "k8s.io/component-base/metrics/prometheus/clientgo"
	_ "k8s.io/component-base/metrics/prometheus/version"
)

// A new leader holds back pods until its predecessor's slots are loaded: for startWait if the
// provisioner does not start, as it never does while the CRDs are missing, and for loadWait more if it does.
const (
	startWait = 3 * time.Second
	loadWait  = 30 * time.Second
)

// Scheduler is a scheduler that is set up and not yet running.
type Scheduler struct {
	*Cache
	Ledger *slot.PendingPods
	// Informers are started by Run, so register with them before that.
	Informers  informers.SharedInformerFactory
	RESTConfig *rest.Config

	config    *appconfig.CompletedConfig
	scheduler *scheduler.Scheduler
	plugin    *plugin.Plugin
	podsFed   cache.ResourceEventHandlerRegistration
	lobby     *lobby
	others    *contention.Tracker
	leading   atomic.Bool
	// outOfTree names the plugins that a user has added. They are not simulated, because a second
	// instance may have effects of its own, and the first may be called only in a scheduling cycle.
	outOfTree []string
	// seat is nil unless a profile is named default-scheduler and needs the stock lease for it.
	seat *seat
}

// New sets up the scheduler from parsed flags. It waits for the API server, to learn its version.
func New(ctx context.Context, o *Options, policy slot.Policy) (*Scheduler, error) {
	if err := o.apply(ctx); err != nil {
		return nil, err
	}
	h, karpenter := &Scheduler{outOfTree: o.addedNames}, &plugin.Plugin{Unsimulated: o.addedNames}
	h.others, h.plugin = contention.New(h.Serves), karpenter
	var err error
	o.withDefaults(func() {
		h.config, h.scheduler, err = app.Setup(ctx, o.scheduler, append(slices.Clip(o.added), app.WithPlugin(plugin.Name, karpenter.Factory))...)
	})
	if err != nil {
		return nil, fmt.Errorf("setting up the scheduler: %w", err)
	}
	for _, profile := range h.config.ComponentConfig.Profiles {
		if slices.ContainsFunc(profile.Plugins.MultiPoint.Disabled, func(p config.Plugin) bool { return p.Name == plugin.Name }) {
			return nil, fmt.Errorf("profile %s: plugins.multiPoint.disabled: %s is part of every profile", profile.SchedulerName, plugin.Name)
		}
	}
	for name, profile := range h.scheduler.Profiles {
		h.scheduler.Profiles[name] = sureBinder{profile}
	}
	h.scheduler.Cache = namesakeCache{freedCache{h.scheduler.Cache, h.others, h.Serves}, func(pod *corev1.Pod) {
		if h.HasProfile(pod.Spec.SchedulerName) {
			h.scheduler.SchedulingQueue.Add(ctx, pod)
		}
	}}
	h.Cache, h.Informers, h.RESTConfig = CacheOf(h.scheduler.Cache), h.config.InformerFactory, h.config.KubeConfig
	h.Ledger = slot.NewPendingPods(policy, h, h.Informers.Core().V1().Pods().Lister())
	h.lobby = &lobby{queue: h.scheduler.SchedulingQueue, pods: h.Informers.Core().V1().Pods().Lister(),
		route: h.Ledger.Route, ours: h.HasProfile, waiting: sets.New[cache.ObjectName]()}
	karpenter.Attach(h.scheduler, h.Ledger, h.others)
	if h.podsFed, err = h.watchPods(); err != nil {
		return nil, err
	}

	election := h.config.ComponentConfig.LeaderElection
	leadsByStockLease := election.LeaderElect && election.ResourceName == stockLease && election.ResourceNamespace == metav1.NamespaceSystem
	if h.scheduler.Profiles.HandlesSchedulerName(corev1.DefaultSchedulerName) && !leadsByStockLease {
		if err := h.contendForSeat(election); err != nil {
			return nil, fmt.Errorf("contending for the lease %s: %w", stockLease, err)
		}
	}
	return h, nil
}

// apply settles what is global to the process: the emulated version, feature gates and logging.
func (o *Options) apply(ctx context.Context) error {
	warning, err := o.emulateServer(ctx)
	if err != nil {
		return err
	}
	registry := o.scheduler.ComponentGlobalsRegistry
	if err := registry.Set(); err != nil {
		return fmt.Errorf("--feature-gates or --emulated-version: %w", err)
	}
	gates := registry.FeatureGateFor(compatibility.DefaultKubeComponent)
	if err := o.applyLogging(gates); err != nil {
		return err
	}
	if warning != "" {
		klog.Warning(warning)
	}
	klog.FromContext(ctx).Info("Scheduling as Kubernetes", "version", registry.EffectiveVersionFor(compatibility.DefaultKubeComponent).EmulationVersion().String())
	if m := o.scheduler.Metrics; m.AllowListMapping == nil && m.AllowListMappingManifest == "" {
		// With neither, the stock set-up logs an error about an empty manifest.
		m.AllowListMapping = map[string]string{}
	}
	gates.(featuregate.MutableFeatureGate).AddMetrics()
	registry.AddMetrics()
	o.scheduler.InformerName, err = cache.NewInformerName("kube-scheduler")
	return err
}

// Serves implements slot.Scheduler.
func (h *Scheduler) Serves(schedulerName string) bool {
	if schedulerName == corev1.DefaultSchedulerName && h.seat != nil {
		return h.seat.held.Load()
	}
	return h.scheduler.Profiles.HandlesSchedulerName(schedulerName)
}

// HasProfile reports whether pods of this scheduler name are ours to bind, given the leases for it.
func (h *Scheduler) HasProfile(schedulerName string) bool {
	return h.scheduler.Profiles.HandlesSchedulerName(schedulerName)
}

// Lease names the lease by which the replicas choose their leader.
func (h *Scheduler) Lease() cache.ObjectName {
	election := h.config.ComponentConfig.LeaderElection
	return cache.NewObjectName(election.ResourceNamespace, election.ResourceName)
}

// Ready reports whether this replica leads or could take over.
func (h *Scheduler) Ready() bool {
	return h.podsFed.HasSynced() || h.config.ComponentConfig.DelayCacheUntilActive && !h.leading.Load()
}

// Run schedules until the context ends, and calls lead in a goroutine if this replica becomes the
// leader. With leader election it does not return: losing or giving up the lease ends the process.
func (h *Scheduler) Run(ctx context.Context, lead func(context.Context)) error {
	// The process ends with the scheduler, which therefore outlasts the release of the seat.
	schedulerCtx, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	go func() {
		if h.seat != nil {
			h.seat.contend(ctx)
		}
		<-ctx.Done()
		stop()
	}()

	go wait.UntilWithContext(ctx, func(context.Context) { h.others.Expire(time.Now()) }, time.Minute)

	// app.Run keeps the election's callbacks to itself, but only a leader asks for a pod.
	takeOver := sync.OnceFunc(func() {
		h.leading.Store(true)
		cache.WaitForCacheSync(ctx.Done(), h.podsFed.HasSynced)
		go h.Ledger.Run(ctx)
		go h.lobby.run(ctx)
		go lead(ctx)
		if !awaitSlots(ctx, h.Ledger) {
			klog.FromContext(ctx).Info("Scheduling without the provisioner, which has not started: are its CRDs and permissions installed?")
		}
	})
	next := h.scheduler.NextEntity
	h.scheduler.NextEntity = func(logger klog.Logger) (framework.QueuedEntityInfo, error) {
		takeOver()
		return next(logger)
	}
	if err := app.Run(schedulerCtx, h.config, h.scheduler); ctx.Err() == nil {
		return err
	}
	return nil
}

// awaitSlots keeps a new leader from giving away planned room. It reports false if the slots are not to be waited for any longer.
func awaitSlots(ctx context.Context, ledger *slot.PendingPods) bool {
	loaded := func(within time.Duration) bool {
		select {
		case <-ledger.Published():
		case <-ctx.Done():
		case <-time.After(within):
			return false
		}
		return true
	}
	return loaded(startWait) || ledger.Expected() && loaded(loadWait)
}
