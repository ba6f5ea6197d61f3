// Package provision buys nodes for pods that have none, and keeps the slots that say where those
// pods belong.
//
// Two loops share a book of slots. The keeper is quick: it weighs each group's pods against its open
// slots, closes slots, and publishes the result to the scheduler. What is left over, it hands to the
// buyer, which may take its time: it plans, creates NodeClaims, and adds slots to the book.
package provision

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	appslisters "k8s.io/client-go/listers/apps/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	"k8s.io/klog/v2"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

const (
	// The keeper looks at the clock every keepEvery, or every idleEvery while nothing is wanted or held.
	keepEvery, idleEvery = 500 * time.Millisecond, 5 * time.Second
	idlePerClaim         = 20 * time.Millisecond
	// restFactor bounds the keeper's share of a core on a large and busy cluster.
	restFactor = 4
	leastRest  = 10 * time.Millisecond
	retryAfter = time.Second
	writers    = 16
)

// Options are the user's settings.
type Options struct {
	// A batch closes when no pod has joined it for BatchIdle, or after BatchMax.
	BatchIdle, BatchMax time.Duration
	// Reservation is how long a new node that is Ready may be kept from other schedulers. Zero is never.
	Reservation time.Duration
	Planner     planner.Options
}

// Cache is the scheduler's view of the nodes, which includes the pods that it is binding.
type Cache interface {
	Nodes() map[string]cluster.Node
	Node(name string) (cluster.Node, bool)
}

// Provisioner implements provisioner.Room.
type Provisioner struct {
	Options
	env     *provisioner.Env
	ledger  *slot.PendingPods
	cache   Cache
	filters planner.Filters

	listers    cluster.Listers
	daemonSets appslisters.DaemonSetLister
	csiNodes   storagelisters.CSINodeLister
	// poolRefusals has a lock of its own, because plans read it while they are made.
	poolRefusals *poolRefusals

	storing, lifting  *reconcile.Loop
	wakeKeeper        chan struct{}
	hurryKeeper       chan struct{}
	wakeBuyer         chan struct{}
	loaded            chan struct{}
	daemonsAreChanged atomic.Bool
	inBurst           atomic.Bool
	someUnneeded      atomic.Bool
	// daemonSamples maps a cluster.Owner to one of its pods.
	daemonSamples sync.Map
	// changes counts the events that may give hope to a hopeless group.
	changes atomic.Int64

	// planning is held from a plan's snapshot until it is in the book, so that no two plans count on
	// the same room. It is taken before mu.
	planning sync.Mutex
	// buying has the rounds whose claims are being created.
	buying sync.WaitGroup

	mu       sync.Mutex
	started  time.Time
	book     map[holder]*entry
	daemons  *daemons
	verdicts map[nodeless.Key]*verdict
	misfits  map[nodeless.Key]misfits
	// surplusSince is since when a group has had more open places than pods.
	surplusSince map[nodeless.Key]time.Time
	refusals     map[string]refusal
	batch        batch

	spare  spareRoom
	triage triage
}

var _ provisioner.Room = (*Provisioner)(nil)

// New registers with the informers, and starts nothing.
func New(env *provisioner.Env, ledger *slot.PendingPods, cache Cache, filters planner.Filters, options Options) (*Provisioner, error) {
	registerMetrics()
	core, storage := env.Cache.Informers.Core().V1(), env.Cache.Informers.Storage().V1()
	p := &Provisioner{
		Options: options, env: env, ledger: ledger, cache: cache, filters: filters,
		listers: cluster.Listers{
			Namespaces:     core.Namespaces().Lister(),
			VolumeClaims:   core.PersistentVolumeClaims().Lister(),
			Volumes:        core.PersistentVolumes().Lister(),
			StorageClasses: storage.StorageClasses().Lister(),
		},
		daemonSets:   env.Cache.Informers.Apps().V1().DaemonSets().Lister(),
		csiNodes:     storage.CSINodes().Lister(),
		wakeKeeper:   make(chan struct{}, 1),
		hurryKeeper:  make(chan struct{}, 1),
		wakeBuyer:    make(chan struct{}, 1),
		loaded:       make(chan struct{}),
		book:         map[holder]*entry{},
		verdicts:     map[nodeless.Key]*verdict{},
		misfits:      map[nodeless.Key]misfits{},
		surplusSince: map[nodeless.Key]time.Time{},
		refusals:     map[string]refusal{},
	}
	p.poolRefusals = &poolRefusals{env: env, byGroup: map[nodeless.Key]map[string]poolRefusal{}}
	p.listers.PoolRefusals = p.poolRefusals
	p.storing = reconcile.NewLoop("slots", p.storeKey)
	p.lifting = reconcile.NewLoop("reservations", p.liftReservation)
	if err := p.watch(); err != nil {
		return nil, fmt.Errorf("watching for provisioning: %w", err)
	}
	return p, nil
}

func (p *Provisioner) watch() error {
	core, karpenter := p.env.Cache.Informers.Core().V1(), p.env.Cache.KarpenterInformers.Karpenter().V1()
	p.env.Cloud.OnChange(func(string) { p.giveHope() })
	p.env.Offerings.OnOverlayChange(p.giveHope)
	return errors.Join(
		p.env.Cache.WatchPods(p.sampleDaemon),
		p.env.Cache.WatchPods(p.poolRefusals.forgetOnBinding),
		kube.Watch(core.Nodes().Informer(), func(old, node *corev1.Node) {
			p.forgetRefusalsOfChangedNode(old, node)
			if old != nil && node != nil && old.Labels[karpv1.LabelInitialized] != node.Labels[karpv1.LabelInitialized] {
				signal(p.hurryKeeper)
			}
			signal(p.wakeKeeper)
		}),
		kube.Watch(karpenter.NodeClaims().Informer(), func(old, claim *karpv1.NodeClaim) {
			if claim == nil {
				p.claimIsGone(old)
			}
			// Each of these may free some of a pool's limit.
			if old != nil && (claim == nil || !old.DeletionTimestamp.Equal(claim.DeletionTimestamp) ||
				provisioner.Leaving(old) != provisioner.Leaving(claim) || old.Status.ProviderID != claim.Status.ProviderID) {
				p.giveHope()
			}
			signal(p.wakeKeeper)
		}),
		kube.Watch(karpenter.NodePools().Informer(), func(old, pool *karpv1.NodePool) {
			if old == nil || pool == nil || old.Generation != pool.Generation || !maps.Equal(old.Annotations, pool.Annotations) {
				p.giveHope()
			}
		}),
		kube.Watch(p.env.Cache.Informers.Apps().V1().DaemonSets().Informer(), func(old, set *appsv1.DaemonSet) {
			if set == nil {
				p.daemonSamples.Delete(idOf(old))
			}
			if old == nil || set == nil || old.Generation != set.Generation {
				p.daemonsAreChanged.Store(true)
				p.giveHope()
			}
		}),
		kube.Watch(core.PersistentVolumeClaims().Informer(), func(_, _ *corev1.PersistentVolumeClaim) { p.giveHope() }),
		kube.Watch(core.PersistentVolumes().Informer(), func(_, _ *corev1.PersistentVolume) { p.giveHope() }),
		kube.Watch(p.env.Cache.Informers.Storage().V1().StorageClasses().Informer(), func(_, _ *storagev1.StorageClass) { p.giveHope() }),
	)
}

func (p *Provisioner) giveHope() {
	p.changes.Add(1)
	signal(p.wakeKeeper)
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Run works until the context ends. Only the leader calls it, once the caches are full.
func (p *Provisioner) Run(ctx context.Context) {
	ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithName("provision"))
	p.ledger.Expect()
	if p.catchUp(ctx) != nil {
		return
	}
	p.mu.Lock()
	p.started = time.Now()
	p.mu.Unlock()
	close(p.loaded)

	var running sync.WaitGroup
	running.Go(func() { p.storing.Run(ctx, writers) })
	running.Go(func() { p.lifting.Run(ctx, writers) })
	running.Go(func() { p.runKeeper(ctx) })
	running.Go(func() { p.runBuyer(ctx) })
	if p.spare.source != nil {
		running.Go(func() { p.spare.loop.Run(ctx, 1) })
	}
	running.Wait()
}

// catchUp waits until the cache has the last writes of the previous leader, whose room must not be
// bought, nor its budgets spent, a second time.
func (p *Provisioner) catchUp(ctx context.Context) error {
	return wait.PollUntilContextCancel(ctx, retryAfter, true, func(ctx context.Context) (bool, error) {
		list, err := p.env.Karpenter.KarpenterV1().NodeClaims().List(ctx, metav1.ListOptions{})
		if err != nil {
			klog.FromContext(ctx).Error(err, "Cannot list NodeClaims; will retry")
			return false, nil
		}
		for i := range list.Items {
			live := &list.Items[i]
			cached, err := p.env.Cache.NodeClaims.Get(live.Name)
			if err != nil || provisioner.Leaving(cached) != provisioner.Leaving(live) || cached.Annotations[slot.Annotation] != live.Annotations[slot.Annotation] ||
				cached.Annotations[headroom.Annotation] != live.Annotations[headroom.Annotation] {
				return false, nil
			}
		}
		return true, nil
	})
}

func (p *Provisioner) runKeeper(ctx context.Context) {
	for ctx.Err() == nil {
		began, idle := time.Now(), false
		if err := reconcile.Safely(func() error { idle = p.keep(ctx); return nil }); err != nil {
			klog.FromContext(ctx).Error(err, "Could not review the slots")
			reconcile.Sleep(ctx, retryAfter)
		}
		p.rest(ctx, time.Since(began), idle)
	}
}

// rest returns when the keeper is due again. A node that pods are waiting for cuts it short.
func (p *Provisioner) rest(ctx context.Context, worked time.Duration, idle bool) {
	longest := keepEvery
	if idle {
		longest = p.env.Cache.Pace(idleEvery, idlePerClaim)
	}
	least := min(max(leastRest, worked), keepEvery/2)
	reconcile.Sleep(ctx, least)
	select {
	case <-ctx.Done():
	case <-p.hurryKeeper:
		return
	case <-time.After(min(restFactor*worked, keepEvery/2) - least):
	}
	select {
	case <-ctx.Done():
	case <-p.hurryKeeper:
	case <-p.wakeKeeper:
	case <-p.ledger.Changed():
	case <-time.After(longest):
	}
}

func (p *Provisioner) runBuyer(ctx context.Context) {
	defer p.buying.Wait()
	for ctx.Err() == nil {
		var next <-chan time.Time
		err := reconcile.Safely(func() error {
			recheckErr := p.recheck(ctx)
			closes, open := p.batchCloses()
			switch remaining := time.Until(closes); {
			case !open:
				return errors.Join(recheckErr, p.cancelUnneeded(ctx))
			case remaining > 0:
				next = time.After(remaining)
				return recheckErr
			default:
				return errors.Join(recheckErr, p.round(ctx))
			}
		})
		if err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Could not provision; will retry")
			reconcile.Sleep(ctx, retryAfter)
		}
		select {
		case <-ctx.Done():
		case <-p.wakeBuyer:
		case <-next:
		}
	}
}
