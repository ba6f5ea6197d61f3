// Package headroom keeps the spare room that CapacityBuffers ask for. It finds room on the nodes for each
// buffer's spare pods, which never exist, and buys nodes for those that fit nowhere. The room is not held
// against real pods: they take it, and the next pass restores it. The deciding is pkg/headroom's.
package headroom

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

const (
	passKey = "cluster"
	// A pass follows a change after passDelay, which gathers a burst, and the last pass after passPeriod at most.
	passDelay, passPeriod = time.Second, 10 * time.Second
	// A pass is followed by a pause pauseFactor times as long, which bounds the loop's share of a core.
	pauseFactor  = 4
	solveTimeout = 30 * time.Second
)

// Buffers is where the CapacityBuffers come from.
type Buffers interface {
	// Wanted returns those that are usable, in order of name.
	Wanted() []headroom.Buffer
	// Report says, by name, what has become of those last returned.
	Report(statuses map[string]headroom.Status)
	// OnChange asks for a call whenever Wanted may answer differently.
	OnChange(changed func())
}

// Provisioner plans for pods, and creates the claims of a plan.
type Provisioner interface {
	// SolveBatch leaves unplaced the pods that the planner fails on.
	SolveBatch(ctx context.Context, input planner.Input) *planner.Plan
	// Commit adds the plan to the state. The caller holds the planning lock.
	Commit(request *state.Request, plan *planner.Plan, annotations map[string]string) (*state.CommittedPlan, error)
	// Launch creates the plan's claims.
	Launch(ctx context.Context, committed *state.CommittedPlan) error
}

// Queue knows what has become of the real pods that wait for a node.
type Queue interface {
	// Unschedulable reports whether the last plan left the group's pods unplaced, and whether the group
	// is backing off. The caller holds the state lock.
	Unschedulable(key nodeless.Key, now time.Time) (unplaced, backingOff bool)
}

// Config is what a Controller works with.
type Config struct {
	Kube        *kube.Cluster
	State       *state.Cluster
	Buffers     Buffers
	Provisioner Provisioner
	Queue       Queue
	// Filters are the loop's own, so that real pods never wait for it.
	Filters planner.Filters
}

// Controller makes one pass over the buffers at a time.
type Controller struct {
	config Config
	loop   *reconcile.Loop
	// notBefore is when the pause after the last pass ends.
	notBefore time.Time
	// nodesInUse names the nodes that had headroom after the last pass. It is nil until the first, as on a standby.
	nodesInUse atomic.Pointer[sets.Set[string]]
	failures   failures
	vacater    vacater
}

// New registers with the informers. It starts nothing.
func New(config Config) (*Controller, error) {
	c := &Controller{config: config, failures: failures{}, vacater: vacater{cache: config.Kube.Cache}}
	c.loop = reconcile.NewLoop("headroom", c.reconcile)
	c.wake()
	config.State.EnableHeadroom(c.wake)
	config.Buffers.OnChange(c.wake)
	cache := config.Kube.Cache
	return c, errors.Join(
		cache.WatchPods(c.onPod),
		cache.WatchClaims(func(old, claim *karpv1.NodeClaim) {
			if old == nil || claim == nil || provisioner.Leaving(old) != provisioner.Leaving(claim) ||
				!old.DeletionTimestamp.Equal(claim.DeletionTimestamp) || provisioner.Initialized(old) != provisioner.Initialized(claim) {
				c.wake()
			}
		}),
		cache.WatchPools(func(old, pool *karpv1.NodePool) {
			if old == nil || pool == nil || old.Generation != pool.Generation {
				c.wake()
			}
		}))
}

func (c *Controller) onPod(old, pod *corev1.Pod) {
	switch inUse := c.nodesInUse.Load(); {
	case inUse == nil:
	case pod == nil:
		c.vacater.lastDeparture.Store(old.Spec.NodeName, time.Now())
	case inUse.Has(pod.Spec.NodeName) && (old == nil || old.Spec.NodeName == ""):
		c.wake()
	}
}

func (c *Controller) wake() { c.loop.AddAfter(passKey, passDelay) }

// Run works until the context ends. Only the leader calls it.
func (c *Controller) Run(ctx context.Context) {
	if c.config.State.WaitForSync(ctx) == nil {
		c.loop.Run(klog.NewContext(ctx, klog.FromContext(ctx).WithName("provision")), 1)
	}
}

// reconcile checks the headroom, and finds or buys what is missing. It plans without the planning lock, so
// that real pods never wait for it. That is safe because its plan holds nothing against them, and because
// what it buys is checked against the pools' limits again.
func (c *Controller) reconcile(ctx context.Context, _ string) (time.Duration, error) {
	began := time.Now()
	if wait := c.notBefore.Sub(began); wait > 0 {
		return wait, nil
	}
	buffers := c.config.Buffers.Wanted()
	c.config.State.SetBuffers(buffers)
	p := c.beginPass(buffers, began)
	if p == nil {
		return passDelay, nil
	}
	result := &headroom.Result{}
	if len(buffers) > 0 {
		solving, cancel := context.WithTimeout(ctx, solveTimeout)
		defer cancel()
		var err error
		result, err = headroom.Place(solving, p.placement)
		c.notBefore = time.Now().Add(pauseFactor * time.Since(began))
		if err != nil {
			return 0, err
		}
	}
	committed, err := c.commit(p, result)
	if committed == nil {
		return passDelay, err
	}
	err = c.config.Provisioner.Launch(ctx, committed)
	for _, name := range result.Yielded {
		c.config.Kube.Events.Normal(p.request.Nodes[name].Claim, "SpareRoomYielded", "The node keeps no spare room, because pending pods need its share of the NodePool's limits")
	}
	c.config.Buffers.Report(c.statuses(committed, result))
	if result.Unfinished || len(committed.NewNodes) < len(result.Purchases) {
		return passDelay, err
	}
	return passPeriod, err
}
