package plugin

import (
	"context"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/podtopologyspread"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
)

// Weight keeps the score below that of a PreferNoSchedule taint, and level with default spreading.
const Weight = 2

const (
	// nearlyEmptyPercent is the utilization under which a node is better emptied than filled.
	nearlyEmptyPercent = 25
	// minStayingScore is the lowest score of a node that is expected to stay.
	minStayingScore = fwk.MaxScore / 2
	// maxEmptyingScore is the highest score of a node that is being left to become empty.
	maxEmptyingScore = 10
	// overfullScore is the score of a node that has room only because some of its pods request nothing.
	overfullScore = 5

	// For a pod that is spread by default, the nodes that spread it best score from bestSpreadScore up, by how
	// well they pack, and the others score worseSpreadScore. Both are high, so that spreading does not draw the
	// pod to a node that is due for replacement.
	bestSpreadScore, worseSpreadScore = 70, 60
)

const preScoreKey fwk.StateKey = "PreScore" + Name

// preScoreState is what Score needs to know of the pod being placed. It does not change while nodes are scored.
type preScoreState struct {
	// milliCPU and memory are its requests, with the scheduler's defaults for the containers that state none.
	milliCPU, memory int64
	// requestsNothing is set if the pod requests neither of them.
	requestsNothing bool
	// spread has PodTopologySpread's raw score of each node on which the default spread comes before packing.
	// Lower is better, and minSpread is the lowest.
	spread    map[string]int64
	minSpread int64
	// emptying are the nodes that the pod is to keep off, so that they become empty.
	emptying sets.Set[string]
}

func (pre *preScoreState) Clone() fwk.StateData { return pre }

func newPreScoreState(pod *corev1.Pod) *preScoreState {
	counted := (&framework.PodInfo{Pod: pod}).CalculateResource()
	return &preScoreState{
		milliCPU: counted.Non0CPU, memory: counted.Non0Mem,
		requestsNothing: counted.Resource.GetMilliCPU() == 0 && counted.Resource.GetMemory() == 0,
	}
}

func preScoreStateOf(state fwk.CycleState, pod *corev1.Pod) *preScoreState {
	if data, err := state.Read(preScoreKey); err == nil {
		return data.(*preScoreState)
	}
	return newPreScoreState(pod) // The profile has turned our PreScore off.
}

// PreScore finds the nodes that the stock default spread likes best. Its own score cannot be relied on to pick
// them, because the difference that one replica makes to that score shrinks as the workload grows.
func (p *Plugin) PreScore(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, nodes []fwk.NodeInfo) *fwk.Status {
	pre, s := newPreScoreState(pod), searchOf(state)
	state.Write(preScoreKey, pre)
	if s != nil && s.slotsOnly {
		return nil
	}
	if pre.emptying = p.pending.Emptying.Names(); !mayBeSpreadByDefault(pod) {
		return nil
	}
	if !othersSpanZones(nodes, pre.emptying) {
		pre.emptying = nil
	}
	// The stock Score reads nothing but what the profile's own instance has left in the state, so it follows that profile's arguments.
	var stock podtopologyspread.PodTopologySpread
	pre.spread, pre.minSpread = map[string]int64{}, math.MaxInt64
	for _, info := range nodes {
		if p.avoids(s, info.Node()) || pre.emptying.Has(info.Node().Name) || !p.spreadsByDefault(info.Node()) {
			continue
		}
		score, status := stock.Score(ctx, state, pod, info)
		if !status.IsSuccess() {
			break // It has left nothing, so the profile does not spread this pod.
		}
		pre.spread[info.Node().Name], pre.minSpread = score, min(pre.minSpread, score)
	}
	return nil
}

// othersSpanZones reports whether two of the nodes that are not emptying are as far apart as any two nodes: in
// different zones, if there are several. A workload can then keep off the emptying ones and still be spread.
func othersSpanZones(nodes []fwk.NodeInfo, emptying sets.Set[string]) bool {
	if len(emptying) == 0 {
		return true
	}
	all, others, otherNodes := sets.New[string](), sets.New[string](), 0
	for _, info := range nodes {
		zone := info.Node().Labels[corev1.LabelTopologyZone]
		if all.Insert(zone); !emptying.Has(info.Node().Name) {
			others.Insert(zone)
			otherNodes++
		}
	}
	return otherNodes >= 2 && len(others) >= min(len(all), 2)
}

// mayBeSpreadByDefault is false for a pod that says itself where it wants to be, and for a Job's,
// which the stock plugin would spread if a Service selected it.
func mayBeSpreadByDefault(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return len(pod.Spec.TopologySpreadConstraints) == 0 && !hasPreferences(pod) && (owner == nil || owner.Kind != "Job")
}

// spreadsByDefault is false for a node whose pool has turned the default spread off.
func (p *Plugin) spreadsByDefault(node *corev1.Node) bool {
	name, pooled := node.Labels[karpv1.LabelNodePool]
	if !pooled || p.Pools == nil {
		return true
	}
	pool, err := p.Pools.Get(name)
	return err != nil || pool.SpreadsByDefault()
}

// Score ranks the nodes that will stay by the pod's default spread, if it has one, and then by how well they pack.
func (p *Plugin) Score(_ context.Context, state fwk.CycleState, pod *corev1.Pod, info fwk.NodeInfo) (int64, *fwk.Status) {
	s := searchOf(state)
	if p.avoids(s, info.Node()) {
		return 0, nil
	}
	if s != nil && s.slotsOnly {
		// All of these nodes will be filled, so one that has just come need not wait for the others.
		return fwk.MaxScore - utilization(info), nil
	}
	pre := preScoreStateOf(state, pod)
	packing := pre.packing(info)
	switch spread, spreads := pre.spread[info.Node().Name]; {
	case pre.emptying.Has(info.Node().Name) && hasPreferences(pod):
		return 0, nil
	case pre.emptying.Has(info.Node().Name):
		return 1 + utilization(info)*(maxEmptyingScore-1)/100, nil
	case hasPreferences(pod):
		// One point can only break a tie between nodes that the pod's own wishes rank alike.
		return min(packing/minStayingScore, 1), nil
	case !spreads:
		return packing, nil
	case spread > pre.minSpread:
		return worseSpreadScore, nil
	default:
		return bestSpreadScore + packing*(fwk.MaxScore-bestSpreadScore)/fwk.MaxScore, nil
	}
}

// avoids reports whether the node is due for replacement, or is not of the capacity type that the
// pod's spot share lacks.
func (p *Plugin) avoids(s *search, node *corev1.Node) bool {
	return p.pending.Slots().DueForReplacement[node.Name] || s != nil && s.capacityType != "" && s.capacityType != spotshare.CapacityTypeOf(node)
}

// packing prefers the fullest node, then the nearly empty, then the overfull.
func (pre *preScoreState) packing(info fwk.NodeInfo) int64 {
	all, used := info.GetAllocatable(), info.GetNonZeroRequested()
	_, removable := info.Node().Labels[karpv1.LabelNodePool]
	switch percentUsed := utilization(info); {
	case used.GetMilliCPU()+pre.milliCPU > all.GetMilliCPU() || used.GetMemory()+pre.memory > all.GetMemory():
		return overfullScore
	case pre.requestsNothing:
		// No filter limits how many of these share a node, and they run on what the other pods leave. So they
		// go to the emptiest node, as with the stock scheduler.
		return fwk.MaxScore - percentUsed/2
	case removable && percentUsed < nearlyEmptyPercent:
		return 10 + percentUsed
	default:
		return minStayingScore + percentUsed/2
	}
}

// utilization is the percentage of the node's CPU or memory that is requested, whichever is higher. As in the stock
// scores, a container that requests none counts with the scheduler's default.
func utilization(info fwk.NodeInfo) int64 {
	all, used := info.GetAllocatable(), info.GetNonZeroRequested()
	return max(percent(used.GetMilliCPU(), all.GetMilliCPU()), percent(used.GetMemory(), all.GetMemory()))
}

// ScoreExtensions implements fwk.ScorePlugin. The scores need no normalising.
func (*Plugin) ScoreExtensions() fwk.ScoreExtensions { return nil }

func percent(part, whole int64) int64 {
	if whole <= 0 {
		return 0
	}
	return int64(min(100*float64(part)/float64(whole), 100))
}

func hasPreferences(pod *corev1.Pod) bool {
	if affinity := pod.Spec.Affinity; affinity != nil {
		if affinity.NodeAffinity != nil && len(affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 ||
			affinity.PodAffinity != nil && len(affinity.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 ||
			affinity.PodAntiAffinity != nil && len(affinity.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 {
			return true
		}
	}
	return slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable == corev1.ScheduleAnyway
	})
}
