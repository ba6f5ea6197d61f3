package termination

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/surge"
)

const (
	// A worker waits while the cloud merges its call with others.
	workers        = 500
	requestsAtOnce = 16
	syncTimeout    = 2 * time.Minute
	// progressTimeout is apart from syncTimeout, so that a sync that runs out of time still says how far it has come.
	progressTimeout = 15 * time.Second
)

// Room says when the pods of a node have been planned for.
type Room interface {
	DrainPlanned(claim *karpv1.NodeClaim) bool
	PodPlanned(claim *karpv1.NodeClaim, pod *corev1.Pod) bool
}

// Controller is the loop over machines that are to go. Its keys are provider IDs.
type Controller struct {
	env          *provisioner.Env
	room         Room
	surge        *surge.Controller
	loop         *reconcile.Loop
	attachments  cache.Indexer
	volumeClaims corelisters.PersistentVolumeClaimLister
	// evictions keeps to evictionsAtOnce.
	evictions *semaphore.Weighted

	mu       sync.Mutex
	machines map[string]*machine
	// awaited has, by provider ID, the workloads whose successors each drain waits for.
	awaited map[string]sets.Set[workload.ID]
}

// machine is an instance on its way out. Only the sync of its provider ID touches it.
type machine struct {
	providerID string
	// claim and node are as last read or written. One of them may be nil.
	claim *karpv1.NodeClaim
	node  *corev1.Node
	// drain is why the machine goes, and by when. Its deadline is zero if the drain may take for ever.
	drain workload.Drain
	// progress is the conditions that this sync has found, which it writes together as it ends.
	progress []metav1.Condition

	// The rest only paces the work, and starts afresh in a new process.
	firstSeen, tainted, checked, asked, terminated time.Time
	attempts                                       attempts
	withoutRoom                                    map[types.UID]time.Time
	deletedNode                                    types.UID
	released, instanceDead                         bool
}

// New registers the loop's informers and handlers.
func New(env *provisioner.Env, room Room, surger *surge.Controller) (*Controller, error) {
	c := &Controller{
		env:          env,
		room:         room,
		surge:        surger,
		volumeClaims: env.Cache.Informers.Core().V1().PersistentVolumeClaims().Lister(),
		evictions:    semaphore.NewWeighted(evictionsAtOnce),
		machines:     map[string]*machine{},
		awaited:      map[string]sets.Set[workload.ID]{},
	}
	c.loop = reconcile.NewLoop("termination", c.sync).PruneWith(func(providerID string) bool {
		return env.Cache.ClaimWithProviderID(providerID) != nil || len(env.Cache.NodesWithProviderID(providerID)) > 0
	})
	return c, errors.Join(
		env.Cache.WatchClaims(func(old, claim *karpv1.NodeClaim) {
			c.claimChanged(old)
			c.claimChanged(claim)
		}),
		env.Cache.WatchNodes(func(old, node *corev1.Node) {
			c.nodeChanged(old)
			c.nodeChanged(node)
		}),
		env.Cache.WatchPods(func(old, pod *corev1.Pod) {
			c.wake(cmp.Or(pod, old).Spec.NodeName)
			if pod != nil && (old == nil || workload.Serves(pod) && !workload.Serves(old)) {
				c.successorChanged(pod)
			}
		}),
		kube.Watch(env.Cache.Informers.Policy().V1().PodDisruptionBudgets().Informer(), c.pdbChanged),
		c.watchAttachments(),
	)
}

// Run works until the context ends.
func (c *Controller) Run(ctx context.Context) {
	c.loop.Run(kube.WithConcurrencyLimit(ctx, requestsAtOnce), workers)
}

func (c *Controller) claimChanged(claim *karpv1.NodeClaim) {
	if claim != nil && claim.DeletionTimestamp != nil && claim.Status.ProviderID != "" {
		c.loop.Add(claim.Status.ProviderID)
	}
}

func (c *Controller) nodeChanged(node *corev1.Node) {
	if node == nil || node.Spec.ProviderID == "" {
		return
	}
	if node.DeletionTimestamp != nil {
		c.loop.Add(node.Spec.ProviderID)
		return
	}
	c.claimChanged(c.env.Cache.ClaimOf(node))
}

// pdbChanged has the drains try again as soon as a budget that was spent allows an eviction.
func (c *Controller) pdbChanged(old, pdb *policyv1.PodDisruptionBudget) {
	if old == nil || old.Status.DisruptionsAllowed > 0 || pdb != nil && pdb.Status.DisruptionsAllowed <= 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for providerID := range c.machines {
		c.loop.Add(providerID)
	}
}

// successorChanged has the drains try again that the brake holds for the pod's workload.
func (c *Controller) successorChanged(pod *corev1.Pod) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.awaited) == 0 {
		return
	}
	id := c.env.Workloads.Of(pod)
	for providerID, workloads := range c.awaited {
		if workloads.Has(id) {
			c.loop.Add(providerID)
		}
	}
}

func (c *Controller) await(m *machine, pod *corev1.Pod) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.awaited[m.providerID] == nil {
		c.awaited[m.providerID] = sets.New[workload.ID]()
	}
	c.awaited[m.providerID].Insert(c.env.Workloads.Of(pod))
}

func (c *Controller) wake(nodeName string) {
	if node, err := c.env.Cache.Nodes.Get(nodeName); err == nil {
		c.nodeChanged(node)
	}
}

// find returns the machine if it is ours and is to go, and otherwise forgets it.
func (c *Controller) find(providerID string) *machine {
	claim := c.env.Cache.ClaimWithProviderID(providerID)
	var node *corev1.Node
	for _, other := range c.env.Cache.NodesWithProviderID(providerID) {
		if node == nil || provisioner.HasFinalizer(other) {
			node = other
		}
	}
	nodeGoes := node != nil && node.DeletionTimestamp != nil
	goes := nodeGoes && c.env.HasOurFinalizer(node)
	if claim != nil {
		goes = claim.Spec.NodeClassRef.IsEC2NodeClass() && (nodeGoes || claim.DeletionTimestamp != nil)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if !goes {
		delete(c.machines, providerID)
		delete(c.awaited, providerID)
		return nil
	}
	m := c.machines[providerID]
	if m == nil {
		m = &machine{providerID: providerID, firstSeen: time.Now(), withoutRoom: map[types.UID]time.Time{}}
		c.machines[providerID] = m
	}
	m.claim, m.node, m.progress = c.env.Writer.NewestClaim(claim), c.env.Writer.NewestNode(node), nil
	return m
}

func (c *Controller) sync(ctx context.Context, providerID string) (time.Duration, error) {
	m := c.find(providerID)
	if m == nil || m.released && m.node == nil {
		return 0, nil
	}
	work, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	if m.claim != nil && m.claim.DeletionTimestamp == nil {
		// Someone has deleted the node. If a move had chosen it, its drain is by choice no longer.
		if _, err := c.env.Writer.ClearDisruptionReason(work, m.claim); err != nil {
			return 0, kube.IgnoreNotFound(err)
		}
		return 0, c.env.Writer.DeleteClaim(work, m.claim, "node_deleted")
	}
	again, err := c.advance(work, m)
	return again, errors.Join(kube.IgnoreNotFound(err), kube.IgnoreNotFound(c.recordProgress(ctx, m)))
}

func (c *Controller) advance(ctx context.Context, m *machine) (time.Duration, error) {
	if err := c.forceIfPoolGoes(ctx, m); err != nil {
		return 0, err
	}
	if err := c.recordDeadline(ctx, m); err != nil {
		return 0, err
	}
	if m.node != nil {
		if err := c.taintAndDeleteNode(ctx, m); err != nil {
			return 0, err
		}
		if !m.terminating() {
			if wait, err := c.empty(ctx, m); wait > 0 || err != nil {
				return wait, err
			}
		}
	}
	return c.terminate(ctx, m)
}

// forceIfPoolGoes turns a drain by choice into a forced one when the user deletes the node's pool.
func (c *Controller) forceIfPoolGoes(ctx context.Context, m *machine) error {
	if m.claim == nil || provisioner.DisruptionReasonOf(m.claim) == "" {
		return nil
	}
	if pool := c.env.Cache.PoolOf(m.claim); pool != nil && pool.DeletionTimestamp == nil {
		return nil
	}
	claim, err := c.env.Writer.ClearDisruptionReason(ctx, m.claim)
	if err == nil {
		m.claim = claim
	}
	return err
}

func (c *Controller) recordDeadline(ctx context.Context, m *machine) error {
	if m.claim == nil {
		m.drain = workload.Drain{Began: m.node.DeletionTimestamp.Time, ForcedAt: m.node.DeletionTimestamp.Time}
		return nil
	}
	if m.drain = provisioner.DrainOf(m.claim, time.Now()); m.drain.Deadline.IsZero() {
		return nil
	}
	claim, err := c.env.Writer.EditClaim(ctx, m.claim, func(claim *karpv1.NodeClaim) {
		if deadline, bounded := provisioner.Deadline(claim); bounded {
			metav1.SetMetaDataAnnotation(&claim.ObjectMeta, karpv1.AnnotationTerminationTimestamp, deadline.UTC().Format(time.RFC3339))
		}
	})
	if err == nil {
		m.claim = claim
	}
	return err
}

// taintAndDeleteNode keeps new pods off the node. Once no pod there depends on the node's load balancers, it also keeps
// new connections off: the taint karpenter.sh/disrupted, the label and the Node's deletion each take it out of load balancers.
func (c *Controller) taintAndDeleteNode(ctx context.Context, m *machine) error {
	serves := c.mustKeepServing(m)
	node, err := c.env.Writer.EditNode(ctx, m.node, func(node *corev1.Node) {
		if serves && !cluster.MarkedForRemoval(node) {
			provisioner.AddTaint(node, cluster.TaintSurging)
		}
		if !serves {
			provisioner.AddTaint(node, karpv1.TaintDisrupted)
			provisioner.RemoveTaint(node, cluster.TaintSurging)
			metav1.SetMetaDataLabel(&node.ObjectMeta, corev1.LabelNodeExcludeBalancers, karpv1.ExcludeBalancersValue)
		}
		// A node that never registered has none, and would be gone before its pods.
		if m.terminated.IsZero() {
			provisioner.AddFinalizer(node)
		}
	})
	if err != nil {
		return err
	}
	if m.node = node; m.tainted.IsZero() {
		m.tainted = time.Now()
	}
	if serves || m.deletedNode == node.UID {
		return nil
	}
	if err = c.env.Writer.DeleteNode(ctx, node); err == nil {
		m.deletedNode = node.UID
	}
	return err
}

// mustKeepServing reports whether the node has to stay in its load balancers for now.
func (c *Controller) mustKeepServing(m *machine) bool {
	if m.deletedNode == m.node.UID || m.terminating() || m.pastDeadline(time.Now()) || c.cannotWait(m) {
		return false
	}
	return c.surge.KeepsInLoadBalancers(m.node.Name)
}

func (m *machine) terminating() bool {
	return !m.terminated.IsZero() || m.claim != nil && condition.IsTrue(m.claim, karpv1.ConditionInstanceTerminating)
}

func (m *machine) pastDeadline(now time.Time) bool {
	return !m.drain.Deadline.IsZero() && !now.Before(m.drain.Deadline)
}

func (m *machine) note(conditionType string, status metav1.ConditionStatus, reason, message string) {
	m.progress = append(m.progress, metav1.Condition{Type: conditionType, Status: status, Reason: reason, Message: message})
}

func (c *Controller) recordProgress(ctx context.Context, m *machine) error {
	if m.claim == nil || len(m.progress) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, progressTimeout)
	defer cancel()
	claim, err := c.env.Writer.EditClaimStatus(ctx, m.claim, func(claim *karpv1.NodeClaim) {
		for _, found := range m.progress {
			condition.Set(claim, found.Type, found.Status, found.Reason, found.Message, time.Now())
		}
	})
	if err == nil {
		m.claim = claim
	}
	return err
}

func (c *Controller) warn(m *machine, reason, format string, args ...any) {
	if m.claim != nil {
		c.env.Events.Warning(m.claim, reason, format, args...)
	}
	if m.node != nil {
		c.env.Events.Warning(m.node, reason, format, args...)
	}
}
