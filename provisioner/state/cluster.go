package state

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

const syncRetry = time.Second

// SchedulerCache is the scheduler's view of the nodes, which includes the pods that it is binding.
type SchedulerCache interface {
	Nodes() map[string]cluster.Node
	Node(name string) (cluster.Node, bool)
}

// Options are passed on to the planner in every snapshot.
type Options struct {
	Filters planner.Filters
	Planner planner.Options
}

// Cluster is the state of all nodes. Its methods take the locks that they need. Those that need the
// caller to hold the state lock belong to Locked.
type Cluster struct {
	Options
	*Signals
	// PendingPods is shared with the scheduler's plugin, which reports pods to it and reads slots from it.
	PendingPods *slot.PendingPods
	PoolBackoff *PoolBackoff

	env       *provisioner.Env
	scheduler SchedulerCache
	listers   cluster.Listers
	// csiNodes is read without a lister, which would build an error for each node that has none.
	csiNodes cache.Store
	daemons  *daemonTracker

	synced       chan struct{}
	changedNodes changedNodes

	planning reconcile.Mutex

	mu sync.Mutex
	// syncedAt is zero until synced is closed, and does not change afterwards.
	syncedAt     time.Time
	nodes        map[NodeID]*NodeState
	createErrors map[string]createError
	// classesPendingSince has when each node class that is being resolved was first seen to be.
	classesPendingSince map[classGeneration]time.Time
	headroom            Headroom
	// active has the nodes that ActiveNodes listed last, and nextResync is when it next looks at all nodes.
	active     sets.Set[NodeID]
	nextResync time.Time
	// lastBootTime saves the result of BootTime. It is zero once the initialised claims have changed.
	lastBootTime time.Duration
}

// New registers with the informers. It starts nothing.
func New(env *provisioner.Env, pending *slot.PendingPods, scheduler SchedulerCache, options Options) (*Cluster, error) {
	registerMetrics()
	core, storage := env.Cache.Informers.Core().V1(), env.Cache.Informers.Storage().V1()
	backoff := &PoolBackoff{cache: env.Cache, key: pending.Key, byGroup: map[nodeless.Key]map[string]poolFailures{}}
	c := &Cluster{
		Options:     options,
		Signals:     &Signals{changed: make(chan struct{}, 1), nodeInitialized: make(chan struct{}, 1)},
		PendingPods: pending,
		PoolBackoff: backoff,
		env:         env,
		scheduler:   scheduler,
		listers: cluster.Listers{
			Namespaces:        core.Namespaces().Lister(),
			VolumeClaims:      core.PersistentVolumeClaims().Lister(),
			Volumes:           core.PersistentVolumes().Lister(),
			StorageClasses:    storage.StorageClasses().Lister(),
			CSIDrivers:        storage.CSIDrivers().Lister(),
			StorageCapacities: storage.CSIStorageCapacities().Lister(),
			PoolRefusals:      backoff,
		},
		csiNodes:     storage.CSINodes().Informer().GetStore(),
		daemons:      &daemonTracker{lister: env.Cache.Informers.Apps().V1().DaemonSets().Lister()},
		synced:       make(chan struct{}),
		nodes:        map[NodeID]*NodeState{},
		createErrors: map[string]createError{},
	}
	backoff.awaitsLocalVolume = c.listers.AwaitsLocalVolume
	pending.ReadVolumesFrom(c.listers, func(name string) bool {
		_, err := env.Cache.Nodes.Get(name)
		return err == nil
	})
	if err := errors.Join(
		env.Cache.WatchPods(c.daemons.onPod),
		env.Cache.WatchPods(backoff.onPod),
		kube.Watch(core.Nodes().Informer(), c.onNode),
		kube.Watch(core.PersistentVolumeClaims().Informer(), pending.Nominations.ObserveVolumeClaim),
		kube.Watch(env.Cache.KarpenterInformers.Karpenter().V1().NodeClaims().Informer(), c.onClaim),
		kube.Watch(env.Cache.Informers.Apps().V1().DaemonSets().Informer(), c.onDaemonSet),
		c.watchInputs(env),
	); err != nil {
		return nil, fmt.Errorf("watching the cluster: %w", err)
	}
	return c, nil
}

func (c *Cluster) onNode(old, node *corev1.Node) {
	c.changedNodes.addNode(c.env.Cache, old)
	c.changedNodes.addNode(c.env.Cache, node)
	// Admission policies and extenders mostly go by labels, so a node with other labels may answer differently.
	if old != nil && (node == nil || old.UID != node.UID || !maps.Equal(old.Labels, node.Labels)) {
		c.PendingPods.Refusals.ForgetNode(old.Name)
	}
	if old != nil && node != nil && old.Labels[karpv1.LabelInitialized] != node.Labels[karpv1.LabelInitialized] {
		signal(c.nodeInitialized)
	}
	c.NotifyChanged()
}

func (c *Cluster) onClaim(old, claim *karpv1.NodeClaim) {
	if claim == nil {
		c.mu.Lock()
		if s := c.nodes[ClaimID(old.Name)]; s != nil {
			s.assumed = nil
		}
		c.mu.Unlock()
	}
	if wasInitialized := old != nil && provisioner.Initialized(old); wasInitialized != (claim != nil && provisioner.Initialized(claim)) {
		c.mu.Lock()
		c.lastBootTime = 0
		c.mu.Unlock()
	}
	c.changedNodes.addClaim(c.env.Cache, old)
	c.changedNodes.addClaim(c.env.Cache, claim)
	// Each of these may free some of a pool's limits.
	if old != nil && (claim == nil || !old.DeletionTimestamp.Equal(claim.DeletionTimestamp) ||
		provisioner.Leaving(old) != provisioner.Leaving(claim) || old.Status.ProviderID != claim.Status.ProviderID) {
		c.inputsChanged()
	}
	c.NotifyChanged()
}

func (c *Cluster) onDaemonSet(old, set *appsv1.DaemonSet) {
	if set == nil {
		c.daemons.samples.Delete(ownerOf(old))
	}
	if old == nil || set == nil || old.Generation != set.Generation {
		c.daemons.stale.Store(true)
		c.inputsChanged()
	}
}

// Run waits until the informers have the last writes of the previous leader, and then returns. Room that
// the previous leader bought must not be bought again, nor its budgets spent twice. Only the leader
// calls it, once the caches have synced.
func (c *Cluster) Run(ctx context.Context) {
	if wait.PollUntilContextCancel(ctx, syncRetry, true, c.cacheIsCurrent) != nil {
		return
	}
	c.mu.Lock()
	c.syncedAt = time.Now()
	c.mu.Unlock()
	close(c.synced)
}

func (c *Cluster) cacheIsCurrent(ctx context.Context) (bool, error) {
	list, err := c.env.Karpenter.KarpenterV1().NodeClaims().List(ctx, metav1.ListOptions{})
	if err != nil {
		klog.FromContext(ctx).Error(err, "Cannot list NodeClaims; will retry")
		return false, nil
	}
	for i := range list.Items {
		live := &list.Items[i]
		cached, err := c.env.Cache.NodeClaims.Get(live.Name)
		if err != nil || provisioner.Leaving(cached) != provisioner.Leaving(live) ||
			cached.Annotations[slot.Annotation] != live.Annotations[slot.Annotation] ||
			cached.Annotations[slot.GangAnnotation] != live.Annotations[slot.GangAnnotation] ||
			cached.Annotations[slot.HeadroomAnnotation] != live.Annotations[slot.HeadroomAnnotation] {
			return false, nil
		}
	}
	return true, nil
}

// WaitForSync returns once Run has, or with the context's error.
func (c *Cluster) WaitForSync(ctx context.Context) error {
	select {
	case <-c.synced:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// LockPlanning takes the planning lock, and returns the function that releases it.
func (c *Cluster) LockPlanning() (unlock func()) {
	c.planning.Lock()
	return c.planning.Unlock
}

// Locked is the cluster while the state lock is held.
type Locked struct{ c *Cluster }

// Lock takes the state lock.
func (c *Cluster) Lock() Locked {
	c.mu.Lock()
	return Locked{c}
}

// Unlock releases the state lock.
func (l Locked) Unlock() { l.c.mu.Unlock() }

// SyncedAt is when this process began to lead, or zero if it has not.
func (l Locked) SyncedAt() time.Time { return l.c.syncedAt }

// AwaitsPods implements provisioner.Room.
func (c *Cluster) AwaitsPods(claim *karpv1.NodeClaim) bool {
	if !isClosed(c.synced) {
		return true
	}
	if node := c.env.Cache.NodeOf(claim); node != nil {
		cached, _ := c.scheduler.Node(node.Name)
		if len(c.PendingPods.Nominations.ByNode()[node.Name]) > 0 || slices.ContainsFunc(cached.Pods, c.PendingPods.Binding) {
			return true
		}
	}
	l := c.Lock()
	defer l.Unlock()
	return len(l.stateOf(ClaimID(claim.Name), claim).PodSlots()) > 0
}

// DrainPlanned implements provisioner.Room.
func (c *Cluster) DrainPlanned(claim *karpv1.NodeClaim) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.nodes[ClaimID(claim.Name)]
	return s != nil && s.DrainPlanned
}

// PodPlanned implements provisioner.Room.
func (c *Cluster) PodPlanned(claim *karpv1.NodeClaim, pod *corev1.Pod) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.nodes[ClaimID(claim.Name)]
	return s != nil && s.PlannedPods.Has(pod.UID)
}
