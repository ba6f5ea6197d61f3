// Package explain reads a live cluster for package report, which says why a pod waits, why a node stays and what
// consolidation would save. It runs no loop, so it needs only the right to read and works whoever manages the nodes.
package explain

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/overlay"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/buffer"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/gangs"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/provisioning"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/takeover"
)

// Options are those settings of the provisioner that affect the reports.
type Options struct {
	// Serves reports whether karpenter-scheduler binds the pods of this scheduler name.
	Serves func(schedulerName string) bool
	// Others are the further schedulers whose pods get nodes.
	Others     []string
	Planner    planner.Options
	SpotToSpot bool
	report.Features
}

// Explainer makes reports from the informers' caches. It is not safe for concurrent use.
type Explainer struct {
	env     *provisioner.Env
	options Options
	state   *state.Cluster
	// disrupter is never run. It is asked what would keep a node or a pod, so that those rules exist only once.
	disrupter  *disruption.Controller
	podHandler cache.ResourceEventHandlerRegistration

	buffers []headroom.Buffer
	// buffersErr is set if the user may not read them.
	buffersErr error
	gangs      []gangs.Asked
	// gangsErr is set if the user may not read them all.
	gangsErr error
	gates    []takeover.Gate
}

// New registers with the informers. It starts nothing.
func New(connection *kube.Cluster, classes cloud.Classes, filters planner.Filters, options Options) (e *Explainer, err error) {
	env := provisioner.NewEnv(connection, readOnlyCloud{classes})
	e = &Explainer{env: env, options: options}
	if options.NodeOverlay {
		if err := env.Offerings.UseOverlays(); err != nil {
			return nil, err
		}
	}
	if options.CapacityBuffer {
		// buffer.Read finds a Deployment's pods through its ReplicaSets.
		env.Cache.Informers.Apps().V1().ReplicaSets().Informer()
	}
	scheduler := readOnlyScheduler{cache: env.Cache, serves: options.Serves}
	pending := slot.NewPendingPods(slot.Policy{Others: options.Others}, scheduler, env.Cache.Pods)
	if e.state, err = state.New(env, pending, scheduler, state.Options{Filters: filters, Planner: options.Planner}); err != nil {
		return nil, err
	}
	room := readOnlyRoom{e.state, provisioning.Previewer{Kube: connection, State: e.state}}
	if e.disrupter, err = disruption.New(env, room, disruption.Options{Surge: options.Surge, StaticCapacity: options.StaticCapacity}); err != nil {
		return nil, err
	}
	e.podHandler, err = env.Cache.Informers.Core().V1().Pods().Informer().AddEventHandler(reconcile.Handler(func(old, pod *corev1.Pod) {
		if old != nil {
			pending.Forget(old)
		}
		if pod != nil {
			pending.Observe(pod)
		}
	}))
	return e, err
}

// Load starts the informers, which run until the context ends, and waits until they have synced.
// It does not start the event recorder, so no event is ever written.
func (e *Explainer) Load(ctx context.Context) error {
	e.env.Cache.Informers.Start(ctx.Done())
	e.env.Cache.Start(ctx)
	if !e.env.Cache.WaitForSync(ctx) || !cache.WaitForCacheSync(ctx.Done(), e.podHandler.HasSynced) {
		return fmt.Errorf("reading the cluster: %w", context.Cause(ctx))
	}
	e.gates = takeover.GatesInUse(ctx, e.env.Cluster, map[string]bool{
		takeover.GateCapacityBuffer: e.options.CapacityBuffer,
		takeover.GateNodeOverlay:    e.options.NodeOverlay,
		takeover.GateStaticCapacity: e.options.StaticCapacity,
	})
	return errors.Join(e.readBuffers(ctx), e.readGangs(ctx))
}

func (e *Explainer) readBuffers(ctx context.Context) error {
	if !e.options.CapacityBuffer {
		return nil
	}
	buffers, err := buffer.Read(ctx, e.env.Cluster)
	if err != nil && !apierrors.IsForbidden(err) {
		return err
	}
	e.buffers, e.buffersErr = buffers, err
	e.state.SetBuffers(buffers)
	return nil
}

// Gates are the feature gates that the cluster's objects called for when it was loaded.
func (e *Explainer) Gates() []takeover.Gate { return e.gates }

// Notes say what the reports leave out.
func (e *Explainer) Notes() (notes []string) {
	for _, resource := range e.env.Cache.Optional.Forbidden() {
		notes = append(notes, fmt.Sprintf("you may not list and watch %s, so they are left out", resource))
	}
	if e.buffersErr != nil {
		notes = append(notes, fmt.Sprintf("CapacityBuffers are left out: %v", e.buffersErr))
	}
	if e.gangsErr != nil {
		notes = append(notes, fmt.Sprintf("gangs are left out: %v", e.gangsErr))
	}
	for _, status := range e.env.Offerings.OverlayStatuses() {
		if status.State != overlay.Applied {
			notes = append(notes, report.DescribeOverlay(status))
		}
	}
	return notes
}
