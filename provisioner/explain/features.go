package explain

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/forecast"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/headroom"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/overlay"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/static"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/buffer"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/takeover"
)

// Features are those that the provisioner has only if a gate or a flag turns them on.
type Features struct {
	NodeOverlay, CapacityBuffer, StaticCapacity, Surge bool
}

func (f Features) gates() map[string]bool {
	return map[string]bool{takeover.GateCapacityBuffer: f.CapacityBuffer, takeover.GateNodeOverlay: f.NodeOverlay, takeover.GateStaticCapacity: f.StaticCapacity}
}

// Gates are those that the cluster's objects called for when it was loaded, as the answers take them to be.
func (e *Explainer) Gates() []takeover.Gate { return e.gates }

// Notes say what the answers leave out.
func (e *Explainer) Notes() (notes []string) {
	for _, resource := range e.env.Cache.Gated.Forbidden() {
		notes = append(notes, fmt.Sprintf("you may not list and watch %s, so they are left out", resource))
	}
	if e.buffersUnread != nil {
		notes = append(notes, fmt.Sprintf("CapacityBuffers are left out: %v", e.buffersUnread))
	}
	for _, status := range e.env.Offerings.OverlayStatuses() {
		if status.State != overlay.Applied {
			notes = append(notes, fmt.Sprintf("NodeOverlay %s is not applied: %s", status.Name, status.Message))
		}
	}
	return notes
}

func (e *Explainer) readBuffers(ctx context.Context) error {
	if !e.features.CapacityBuffer {
		return nil
	}
	buffers, err := buffer.Read(ctx, e.env.Cluster)
	if err != nil && !apierrors.IsForbidden(err) {
		return err
	}
	e.buffers, e.buffersUnread = buffers, err
	e.state.SetBuffers(buffers)
	return nil
}

// placeRemainingSparePods gives the spare pods that have no stored headroom the room that there is for them. None
// is stored where Karpenter keeps the buffers, and their nodes would seem empty.
func (e *Explainer) placeRemainingSparePods(ctx context.Context, in planner.Input) ([]cluster.Node, error) {
	remaining := slices.Clone(e.buffers)
	named := headroom.ByName(remaining)
	for _, view := range in.Cluster.Nodes {
		for name, pods := range spareAmong(view.Pods) {
			named[name].Replicas -= pods
		}
	}
	in.Pools = nil
	plan, err := headroom.Extend(ctx, in, &planner.Plan{}, remaining)
	if err != nil {
		return nil, fmt.Errorf("finding room for CapacityBuffers: %w", err)
	}
	found := map[string]map[string]int{}
	for _, placement := range plan.Existing {
		_, found[placement.NodeName] = forecast.Split(placement.Pods)
	}
	nodes := slices.Clone(in.Cluster.Nodes)
	for i := range nodes {
		view := &nodes[i]
		for _, b := range remaining {
			if more := found[view.Node.Name][b.Name]; more > 0 {
				had := spareAmong(view.Pods)[b.Name]
				view.Pods, view.Requested = slices.Concat(view.Pods, b.Bound(view.Node.Name, had+more)[had:]), nil
			}
		}
	}
	return nodes, nil
}

// spareAmong counts spare pods by buffer.
func spareAmong(pods []*corev1.Pod) (spare map[string]int) {
	for _, pod := range pods {
		if name, isSpare := headroom.Of(pod); isSpare {
			if spare == nil {
				spare = map[string]int{}
			}
			spare[name]++
		}
	}
	return spare
}

// staticCounts reports false for a pool that is not kept at a number of replicas.
func (e *Explainer) staticCounts(pool *karpv1.NodePool) (static.Counts, bool) {
	if !e.features.StaticCapacity || pool == nil || pool.Spec.Replicas == nil || pool.DeletionTimestamp != nil {
		return static.Counts{}, false
	}
	claims := slices.DeleteFunc(e.env.Cache.Claims(), func(claim *karpv1.NodeClaim) bool { return claim.Labels[karpv1.LabelNodePool] != pool.Name })
	return static.Count(pool, claims), true
}

// growths are the nodes that static pools lack.
func (e *Explainer) growths() (growths []forecast.Growth) {
	for _, pool := range byName(e.env.Cache.Pools()) {
		counts, isStatic := e.staticCounts(pool)
		if !isStatic || counts.Missing() == 0 {
			continue
		}
		types, err := e.env.Offerings.TypesOfPool(pool)
		growth := forecast.Growth{Pool: planner.Pool{NodePool: pool, InstanceTypes: types}, Nodes: counts.Missing()}
		if faults := pool.Validate(); len(faults) > 0 {
			growth.Pool.Unusable = "it is invalid: " + faults.ToAggregate().Error()
		} else if err != nil {
			growth.Pool.Unusable = err.Error()
		}
		growths = append(growths, growth)
	}
	return growths
}
