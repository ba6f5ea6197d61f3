// Package gangs finds, holds and gives back the room of gangs, by the rules of package gang.
//
//	            enough pods exist,        all of the nodes            enough members
//	            or are announced          take pods                   are bound
//	Waiting ──────────────────▶ Starting ────────────────▶ Ready ──────────────────▶ running
//	   │                          ▲  │  ▲                    │                          │
//	   │ there is no whole plan   │  │  └── room is lost ────┘      a member is lost    │
//	   ▼                          │  │  ◀───────────────────────────────────────────────┘
//	Unplaceable ──────────────────┘  │ it is not whole in time, and gives its room back
//	   ▲                             ▼
//	   └──────────────────────── BackingOff
//
// Each pass compares what a gang needs with the slots that are held for it. Those are stored on the claims, and a
// request's stage in its status, so a new leader goes on where the last one stopped. It loses only the backoffs, the
// refused fleets, and how long a gang has had part of its room. Nodes that never start, which are the costly
// failure, also pause their pool, and that is stored.
//
// A gang that runs has no slots and no pending pods, and costs the loop nothing.
package gangs

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	autoscalingv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/gang"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
)

const (
	passKey = "gangs"
	// passDelay lets the events that come together share a pass.
	passDelay = 50 * time.Millisecond
	// passPeriod is the time between passes while any gang does not run yet. It is how ready nodes and deadlines are noticed.
	passPeriod = 500 * time.Millisecond
	// callTimeout bounds each call to the API server, so that one which hangs does not stop all gangs.
	callTimeout = 15 * time.Second
)

// Options are the user's settings.
type Options struct {
	// Timeout is how long a gang may hold room without all of it being ready.
	Timeout time.Duration
	// Booking is how long a provisioned request's room is held for pods that have not come.
	Booking time.Duration
	// MaxRequestPods bounds a request's size. With zero, requests are left to another controller.
	MaxRequestPods int
}

// Launcher carries plans out.
type Launcher interface {
	// Commit adds the plan to the state. The caller holds the planning lock.
	Commit(request *state.Request, plan *planner.Plan, annotations map[string]string) (*state.CommittedPlan, error)
	// Launch creates the plan's claims.
	Launch(ctx context.Context, committed *state.CommittedPlan) error
}

// SlotController publishes the slots to the scheduler before Sync returns.
type SlotController interface {
	Sync(ctx context.Context)
}

// LaunchHistory pauses the pools whose nodes do not start.
type LaunchHistory interface {
	LaunchEnded(claim *karpv1.NodeClaim, timedOut bool)
}

// Config is what a Controller works with.
type Config struct {
	Options
	Kube     *kube.Cluster
	State    *state.Cluster
	Launcher Launcher
	Slots    SlotController
	Launches LaunchHistory
	// BuysFor reports whether a scheduler's pods get nodes.
	BuysFor func(schedulerName string) bool
	// PlacesPodGroups is set if kube-scheduler places Kubernetes' own gangs as a whole, and preempts for them so.
	PlacesPodGroups bool
}

// Controller makes one pass over the gangs at a time. Only that pass touches the records.
type Controller struct {
	config  Config
	loop    *reconcile.Loop
	sources sources
	records map[cluster.GangID]*record
	// roomVersion counts the changes to nodes and pods that may have freed room.
	roomVersion atomic.Int64
	// retryAfter is when gangs that were unplaceable may be planned for again.
	retryAfter time.Time
}

// New registers with the informers. It starts nothing.
func New(config Config) (*Controller, error) {
	registerMetrics()
	c := &Controller{config: config, records: map[cluster.GangID]*record{}}
	c.loop = reconcile.NewLoop("gangs", c.pass)
	c.wake()
	config.State.PendingPods.Gangs.Enable(c.wake)
	var err error
	c.sources, err = newSources(config.Kube.Clients, c.wake)
	return c, errors.Join(err,
		config.Kube.Cache.WatchClaims(func(old, claim *karpv1.NodeClaim) {
			if cmp.Or(claim, old).Annotations[cluster.AnnotationGang] != "" {
				c.wake()
			}
		}),
		config.Kube.Cache.WatchPods(func(old, pod *corev1.Pod) {
			if pod == nil && old.Spec.NodeName != "" {
				c.roomVersion.Add(1)
			}
		}),
		config.Kube.Cache.WatchNodes(func(old, node *corev1.Node) {
			if node != nil && (old == nil || len(old.Spec.Taints) != len(node.Spec.Taints) || !maps.Equal(old.Labels, node.Labels)) {
				c.roomVersion.Add(1)
			}
		}))
}

func (c *Controller) wake() { c.loop.AddAfter(passKey, passDelay) }

// Run works until the context ends. Only the leader calls it.
func (c *Controller) Run(ctx context.Context) {
	if c.config.State.WaitForSync(ctx) == nil {
		defer c.sources.wait()
		c.loop.Run(ctx, 1)
	}
}

// pass looks at every gang that has a pending pod, holds room, or is asked for by an unfinished request.
func (c *Controller) pass(ctx context.Context, _ string) (time.Duration, error) {
	servesRequests := c.config.MaxRequestPods > 0
	if servesRequests {
		// No pod announces a request, so its CRD has to be looked for.
		c.sources.requests.start(ctx)
	}
	gangs := c.read(ctx, c.activeIDs())
	c.observe(gangs...)
	slices.SortFunc(gangs, func(a, b *subject) int { return a.rank.Compare(b.rank) })

	// The gangs that need no plan go first, so that none waits for the planner to be bound.
	toPlan := c.dueForPlanning(gangs)
	for _, s := range gangs {
		if !slices.Contains(toPlan, s) {
			c.try(ctx, s, c.advance)
		}
	}
	for _, s := range toPlan {
		c.try(ctx, s, c.plan)
		c.try(ctx, s, c.advance)
	}
	c.breakDeadlocks(ctx, gangs)
	measure(gangs)

	switch {
	case len(gangs) > 0:
		return passPeriod, nil
	case servesRequests && !c.sources.requests.started:
		return probePeriod, nil
	default:
		return 0, nil
	}
}

// try keeps one gang's failure from holding up the others. The next pass repeats the step.
func (c *Controller) try(ctx context.Context, s *subject, step func(context.Context, *subject) error) {
	if err := reconcile.Safely(func() error { return step(ctx, s) }); err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Will retry", "gang", s.id.String())
	}
}

// activeIDs returns the gangs of this pass, and forgets all others.
func (c *Controller) activeIDs() sets.Set[cluster.GangID] {
	ids := sets.New(c.config.State.PendingPods.Gangs.Pending()...)
	for _, object := range c.sources.requests.informer.GetStore().List() {
		request := object.(*autoscalingv1.ProvisioningRequest)
		if stage := gang.StageOf(request); stage == gang.Open || stage == gang.Booked {
			ids.Insert(gang.FromRequest(request).ID)
		}
	}
	locked := c.config.State.Lock()
	defer locked.Unlock()
	for _, n := range locked.ActiveNodes(time.Now()) {
		for _, held := range n.GangSlots() {
			ids.Insert(held.Gang)
		}
	}
	maps.DeleteFunc(c.records, func(id cluster.GangID, _ *record) bool { return !ids.Has(id) })
	return ids
}
