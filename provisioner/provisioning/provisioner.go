package provisioning

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

const retryDelay = time.Second

// Options are the user's settings.
type Options struct {
	// A batch closes when no pod has joined it for BatchIdle, or after BatchMax.
	BatchIdle, BatchMax time.Duration
	// Reservation is how long a new node that is Ready may be kept from other schedulers. Zero is never.
	Reservation time.Duration
}

// SlotController is the loop that looks after the slots once they exist.
type SlotController interface {
	// Sync publishes the slots to the scheduler before it returns.
	Sync(ctx context.Context)
	// PersistSoon has a node's slots written in the background.
	PersistSoon(id state.NodeID)
	// ReleaseSurplus frees the room that no pod needs, and says when more of it can be freed, if ever.
	// The caller holds the state lock.
	ReleaseSurplus(groups state.Groups, now time.Time) time.Time
	// Revalidate has the solver check the slots that are in doubt.
	Revalidate(ctx context.Context, solve Solver) error
}

// Provisioner is the provisioning loop.
type Provisioner struct {
	*Launcher
	*BatchSolver
	// UrgentFilters judge the plans that are made ahead of a slow batch, which may be keeping the state's busy. They are optional.
	UrgentFilters planner.Filters
	trends        trendRecorder
	// launching has the batches whose claims are being created.
	launching sync.WaitGroup
}

// New starts nothing.
func New(connection *kube.Cluster, cluster *state.Cluster, queue *Queue, slots SlotController) *Provisioner {
	return &Provisioner{
		Launcher:    &Launcher{kube: connection, state: cluster, queue: queue, slots: slots},
		trends:      trendRecorder{connection.Cache, &connection.Trends},
		BatchSolver: &BatchSolver{throttles: map[string]throttle{}},
	}
}

// Run works until the context ends. Only the leader calls it.
func (p *Provisioner) Run(ctx context.Context) {
	ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithName("provision"))
	if p.state.WaitForSync(ctx) != nil {
		return
	}
	if err := p.trends.watch(); err != nil {
		klog.FromContext(ctx).Error(err, "Could not watch pods; nodes will be sized for pending pods alone")
	}
	defer p.launching.Wait()
	for ctx.Err() == nil {
		var batchCloses <-chan time.Time
		err := reconcile.Safely(func() error {
			revalidateErr := p.slots.Revalidate(ctx, solve)
			closes, open := p.queue.batchCloses()
			switch remaining := time.Until(closes); {
			case !open:
				// While a batch is open, its pods may yet use those nodes.
				return errors.Join(revalidateErr, p.cancelUnneeded(ctx))
			case remaining > 0:
				batchCloses = time.After(remaining)
				return revalidateErr
			default:
				return errors.Join(revalidateErr, p.provision(ctx))
			}
		})
		if err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Could not provision; will retry")
			reconcile.Sleep(ctx, retryDelay)
		}
		select {
		case <-ctx.Done():
		case <-p.queue.wake:
		case <-batchCloses:
		}
	}
}

// provision plans for the batch, and starts to create its claims. A thousand claims take a while to
// create, and the next batch need not wait for that, since the state counts on them already.
func (p *Provisioner) provision(ctx context.Context) error {
	committed, err := p.planBatch(ctx)
	if committed != nil {
		p.launchInBackground(ctx, committed)
	}
	return err
}

func (p *Provisioner) launchInBackground(ctx context.Context, committed *state.CommittedPlan) {
	p.launching.Go(func() {
		err := reconcile.Safely(func() error {
			defer p.state.NotifyHeadroom()
			return p.Launch(ctx, committed)
		})
		if err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Could not provision; will retry")
		}
	})
}

// planBatch returns nil if there is nothing to plan for yet.
func (p *Provisioner) planBatch(ctx context.Context) (*state.CommittedPlan, error) {
	defer p.state.LockPlanning()()
	defer p.state.PendingPods.EndPlanning()
	b := p.closeBatch(time.Now())
	if b == nil {
		return nil, nil
	}
	p.trends.addGrowth(b.request, p.state.PendingPods.Serves, time.Now())
	p.startSolving(ctx, b)
	defer b.stop()
	p.awaitPlan(ctx, b)
	return p.commitBatch(ctx, b)
}

// commitBatch takes a batch that is solved.
func (p *Provisioner) commitBatch(ctx context.Context, b *closedBatch) (*state.CommittedPlan, error) {
	if b.err != nil {
		return nil, b.err
	}
	if len(b.plan.Nodes) > 0 {
		klog.FromContext(ctx).Info("Planned new nodes", "groups", len(b.request.Groups), "nodes", len(b.plan.Nodes), "dollarsPerHour", fmt.Sprintf("%.4f", b.plan.HourlyCost()))
	}
	committed, err := p.Commit(b.request, b.plan, nil)
	if err != nil {
		return nil, err
	}
	p.trends.recordPlan(b.request, b.plan, time.Now())
	p.queue.recordResults(b.request, b.plan, b.inputsVersion)
	p.slots.Sync(ctx)
	return committed, nil
}

// closeBatch asks for room for exactly those pods that have neither a node nor a slot: all of them or, while
// a slow batch is being solved, the more urgent ones. It returns nil if there are none, or the batch has to stay open.
func (p *Provisioner) closeBatch(now time.Time) *closedBatch {
	locked := p.state.Lock()
	defer locked.Unlock()
	if locked.ClassesPending(now) {
		return nil
	}

	// The pods are read before the nodes, and those that have found a node in between are left out.
	demand := p.state.PendingPods.Demand()
	pending := p.state.PendingPods.BeginPlanning(slices.Collect(maps.Keys(demand)))
	nodes := locked.AllNodes(now)
	removePlaced(pending, nodes)
	for key, d := range demand {
		d.Count = len(pending[key])
		demand[key] = d
	}
	groups := locked.Groups(nodes, demand)
	if moreRoomAt := p.slots.ReleaseSurplus(groups, now); !p.queue.closeBatch(moreRoomAt) {
		return nil
	}

	inputsVersion := p.state.InputsVersion()
	request := locked.NewRequest(nodes)
	request.RemoveTerminating()
	request.Pools = locked.Pools(nodes, now)
	due := p.queue.next(groups, now)
	if len(due) == 0 {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(due)) {
		request.AddGroup(key, due[key].UnservedPods(pending[key]))
		if unplaced, _ := p.queue.Unschedulable(key, now); unplaced {
			request.PutBeforeNewReplicas(due[key].Example())
		}
	}
	request.StayNearLeavingReplicas()
	request.KeepTurnsOfOrdinals()
	return &closedBatch{request: request, inputsVersion: inputsVersion, urgency: minUrgency(due)}
}

// removePlaced drops the pending pods that are on one of the nodes.
func removePlaced(pending map[nodeless.Key][]*corev1.Pod, nodes []*state.Node) {
	placed := map[types.UID]bool{}
	for _, pods := range pending {
		for _, pod := range pods {
			placed[pod.UID] = false
		}
	}
	for _, n := range nodes {
		for _, pod := range n.Pods {
			if _, wasPending := placed[pod.UID]; wasPending {
				placed[pod.UID] = true
			}
		}
	}
	for key, pods := range pending {
		pending[key] = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return placed[pod.UID] })
	}
}
