package simulator

import (
	"context"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// spreadStateKey is where PodTopologySpread keeps its counts in a cycle's state. If it ever keeps them
// elsewhere, none are found, and every cycle counts anew.
const spreadStateKey fwk.StateKey = "PreFilter" + names.PodTopologySpread

// spreadCounts is what PodTopologySpread counted in the latest cycle, kept up to date as pods are placed.
// The next pod takes it over if it spreads in the same way. The pods of a StatefulSet are each a group, and
// counting all the others for each would take time in the square.
type spreadCounts struct {
	// owner is the pod that they were counted for.
	owner  *assignedPod
	state  fwk.StateData
	probes []fwk.NodeInfo
	// reused is set once a later cycle has taken them over.
	reused bool
}

// prepare starts a cycle for the pod of the assignments, and returns with it the probes for refreshMinimum.
func (v *verification) prepare(ctx context.Context, assignments []planner.Assignment) (*cycle, []fwk.NodeInfo) {
	pod := assignments[0].Pod
	assigned := v.related.assigned[pod]
	if last := &v.spread; last.state != nil && assigned.spreadsLike(last.owner) {
		v.snapshot.nodes = v.partialNodes(v.related.affecting(pod, assigned.affinities, assignments))
		c := v.startCycle(ctx, pod)
		c.state.Write(spreadStateKey, last.state)
		c.refreshMinimum(ctx, v.podInfo(pod), last.probes)
		last.reused = true
		return c, last.probes
	}
	v.spread = spreadCounts{owner: assigned}
	v.snapshot.nodes, v.spread.probes = v.project(pod, assignments)
	c := v.startCycle(ctx, pod)
	if assigned.spreadsBeyondHosts {
		v.spread.state, _ = c.state.Read(spreadStateKey) // A PreFilter that rejects the pod may leave none.
	}
	return c, v.spread.probes
}

// forgetSpreadCounts drops counts that were taken over, if they are the cause of a rejection, and reports
// whether it did.
func (v *verification) forgetSpreadCounts(rejection string) bool {
	if !v.spread.reused || !strings.Contains(rejection, names.PodTopologySpread) {
		return false
	}
	v.spread = spreadCounts{}
	return true
}

// spreadsLike reports whether PodTopologySpread counts the same pods on the same nodes for both.
func (a *assignedPod) spreadsLike(other *assignedPod) bool {
	x, y := &a.constrained.Spec, &other.constrained.Spec
	return slices.Equal(a.spreads, other.spreads) && x.SchedulerName == y.SchedulerName &&
		reflect.DeepEqual(x.TopologySpreadConstraints, y.TopologySpreadConstraints) && reflect.DeepEqual(x.NodeSelector, y.NodeSelector) &&
		reflect.DeepEqual(x.Tolerations, y.Tolerations) && reflect.DeepEqual(nodeAffinityOf(x), nodeAffinityOf(y))
}

func nodeAffinityOf(spec *corev1.PodSpec) *corev1.NodeAffinity {
	if spec.Affinity == nil {
		return nil
	}
	return spec.Affinity.NodeAffinity
}
