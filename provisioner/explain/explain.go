// Package explain says why a pod waits, why a node stays and what consolidation would save. It puts a
// snapshot of the state to the provisioner's own disruption checks, planner and search. It runs no loop,
// so it needs only the right to read and works whoever manages the nodes.
package explain

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/consolidation"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/takeover"
)

// Options are those settings of the provisioner that bear on the answers.
type Options struct {
	// Serves reports whether karpenter-scheduler binds the pods of this scheduler name.
	Serves func(schedulerName string) bool
	// Others are the further schedulers whose pods get nodes.
	Others     []string
	Planner    planner.Options
	SpotToSpot bool
	Features
}

// Explainer answers from the caches, one question at a time.
type Explainer struct {
	env           *provisioner.Env
	pending       *slot.PendingPods
	state         *state.Cluster
	disrupter     *disruption.Controller
	consolidation consolidation.Reader
	podHandler    cache.ResourceEventHandlerRegistration

	features Features
	buffers  []headroom.Buffer
	// buffersUnread is set if they may not be read.
	buffersUnread error
	gates         []takeover.Gate
}

// onlyClasses is a cloud in which nothing can be launched, found or ended.
type onlyClasses struct {
	cloud.Classes
	cloud.Instances
	cloud.Health
}

func (onlyClasses) Run(context.Context) {}

// readOnlyRoom answers questions about the nodes, and holds no room for a move.
type readOnlyRoom struct{ *state.Cluster }

func (readOnlyRoom) PlanWithout(context.Context, karpv1.DisruptionReason, []*karpv1.NodeClaim) (provisioner.Replacement, error) {
	return nil, errors.ErrUnsupported
}

// New registers with the informers. It starts nothing.
func New(connection *kube.Cluster, classes cloud.Classes, filters planner.Filters, options Options) (e *Explainer, err error) {
	env := provisioner.NewEnv(connection, onlyClasses{Classes: classes})
	e = &Explainer{env: env, features: options.Features, pending: slot.NewPendingPods(slot.Policy{Others: options.Others}, readOnlyScheduler{boundPods{env}, options.Serves}, env.Cache.Pods)}
	if options.NodeOverlay {
		if err := env.Offerings.UseOverlays(); err != nil {
			return nil, err
		}
	}
	if options.CapacityBuffer {
		// They lead from a Deployment to its pods.
		env.Cache.Informers.Apps().V1().ReplicaSets().Informer()
	}
	if e.state, err = state.New(env, e.pending, boundPods{env}, state.Options{Filters: filters, Planner: options.Planner}); err != nil {
		return nil, err
	}
	if e.disrupter, err = disruption.New(env, readOnlyRoom{e.state}, disruption.Options{Surge: options.Surge, StaticCapacity: options.StaticCapacity}); err != nil {
		return nil, err
	}
	e.consolidation = consolidation.Reader{Env: env, State: e.state, Disrupter: e.disrupter, Filters: filters, SpotToSpot: options.SpotToSpot}
	e.podHandler, err = env.Cache.Informers.Core().V1().Pods().Informer().AddEventHandler(reconcile.Handler(func(old, pod *corev1.Pod) {
		if old != nil {
			e.pending.Forget(old)
		}
		if pod != nil {
			e.pending.Observe(pod)
		}
	}))
	return e, err
}

// Load starts the informers, which run until the context ends, and waits until they are full.
// The environment's events are never written.
func (e *Explainer) Load(ctx context.Context) error {
	e.env.Cache.Informers.Start(ctx.Done())
	e.env.Cache.Start(ctx)
	if !e.env.Cache.WaitForSync(ctx) || !cache.WaitForCacheSync(ctx.Done(), e.podHandler.HasSynced) {
		return fmt.Errorf("reading the cluster: %w", context.Cause(ctx))
	}
	e.gates = takeover.GatesInUse(ctx, e.env.Cluster, e.features.gates())
	return e.readBuffers(ctx)
}

// Zones returns the zone of each NodeClaim that has one.
func (e *Explainer) Zones() (zones []string) {
	for _, claim := range e.env.Cache.Claims() {
		if zone := claim.Labels[corev1.LabelTopologyZone]; zone != "" {
			zones = append(zones, zone)
		}
	}
	return zones
}

// readOnlyScheduler is a scheduler that binds nothing.
type readOnlyScheduler struct {
	boundPods
	serves func(schedulerName string) bool
}

func (b readOnlyScheduler) Serves(schedulerName string) bool { return b.serves(schedulerName) }
func (readOnlyScheduler) Wake([]*corev1.Pod)                 {}

// boundPods stands in for the scheduler's cache.
type boundPods struct{ env *provisioner.Env }

func (b boundPods) Nodes() map[string]cluster.Node {
	nodes, _ := b.env.Cache.Nodes.List(labels.Everything()) // Listers return no errors.
	views := make(map[string]cluster.Node, len(nodes))
	for _, node := range nodes {
		views[node.Name] = b.view(node)
	}
	return views
}

func (b boundPods) Node(name string) (cluster.Node, bool) {
	node, err := b.env.Cache.Nodes.Get(name)
	if err != nil {
		return cluster.Node{}, false
	}
	return b.view(node), true
}

func (b boundPods) view(node *corev1.Node) cluster.Node {
	return cluster.Node{Node: node, Pods: byName(b.env.Cache.PodsOn(node.Name))}
}
