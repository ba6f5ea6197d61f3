package simulator

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/dra"
)

// verification replays a plan. A PreFilter for each pod over the whole cluster would take an hour on a
// large plan. So consecutive assignments of one group share a PreFilter, which sees only the pods that
// can affect that group. Every single pod still passes Filter against its whole node.
type verification struct {
	*Filters
	nodes []cluster.Node
	// nodeInfos has a NodeInfo for each node that a pod was assigned to.
	nodeInfos   []*framework.NodeInfo
	podInfos    map[*corev1.Pod]fwk.PodInfo
	emptyCopies map[int]*corev1.Node
	related     *relatedPods
	devices     *dra.Simulation
	spread      spreadCounts
	// lastInfo is that of the pod of the latest run.
	lastInfo fwk.PodInfo
	// claims counts the users of each volume claim, once anyone asks.
	claims map[string]int
}

// Verify applies the assignments in order to a copy of the nodes, and returns those that a filter refused.
func (f *Filters) Verify(ctx context.Context, nodes []cluster.Node, assignments []planner.Assignment) ([]planner.Refusal, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	defer f.snapshot.reset()
	v := &verification{Filters: f, nodes: nodes, nodeInfos: make([]*framework.NodeInfo, len(nodes)),
		podInfos: map[*corev1.Pod]fwk.PodInfo{}, emptyCopies: map[int]*corev1.Node{}}
	v.devices = f.allocator.Begin(nodes)
	v.related = newRelatedPods(nodes, assignments, func(pod *corev1.Pod) *corev1.Pod { return f.profileOf(pod).constrained(pod) })
	f.snapshot.targets = map[string]*cluster.Node{}
	for _, assignment := range assignments {
		f.snapshot.targets[nodes[assignment.Node].Node.Name] = &nodes[assignment.Node]
	}
	f.snapshot.claimInUse = v.claimInUse

	var refusals []planner.Refusal
	for start, end := 0, 0; start < len(assignments); start = end {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		for end < len(assignments) && assignments[end].Pod == assignments[start].Pod {
			end++
		}
		for _, r := range v.verifyRun(ctx, assignments[start:end]) {
			r.Assignment += start
			refusals = append(refusals, r)
		}
	}
	return refusals, nil
}

// verifyRun applies assignments that all have the same pod. A rejection counts only if it comes from a
// fresh PreFilter, since one that has been updated pod by pod may be too strict.
func (v *verification) verifyRun(ctx context.Context, assignments []planner.Assignment) []planner.Refusal {
	pod := assignments[0].Pod
	info := withRequestsOf(v.lastInfo, v.podInfo(pod))
	v.lastInfo = info
	var refusals []planner.Refusal
	var c *cycle
	var probes []fwk.NodeInfo
	fresh := false
	prepare := func() {
		c, probes = v.prepare(ctx, assignments)
		fresh = true
	}
	// A ReadWriteOncePod claim rules out the group's second pod, which only a fresh PreFilter notices.
	hasClaims := slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil })
	prepare()
	for n, assignment := range assignments {
		node := v.nodeInfo(ctx, assignment.Node)
		for left := assignment.Count; left > 0; left-- {
			if !fresh {
				c.refreshMinimum(ctx, info, probes)
			}
			reason := c.rejection(ctx, node)
			for reason != "" && (!fresh || v.forgetSpreadCounts(reason)) {
				prepare()
				reason = c.rejection(ctx, node)
			}
			if reason == "" {
				reason = v.devices.Allocate(ctx, pod, assignment.Node)
			}
			if reason != "" {
				refusals = append(refusals, planner.Refusal{Assignment: n, Count: left, Reason: reason})
				break
			}
			v.place(info, assignment.Node)
			if last := left == 1 && n+1 == len(assignments); !last || v.spread.state != nil {
				c.RunPreFilterExtensionAddPod(ctx, c.state, pod, info, node)
			}
			fresh = false
			if hasClaims && (left > 1 || n+1 < len(assignments)) {
				hasClaims = false
				prepare()
			}
		}
	}
	return refusals
}

// refreshMinimum adds and removes a pod in every domain. The spread plugin remembers only the two
// emptiest domains, so after a few additions its minimum would otherwise drift upwards.
func (c *cycle) refreshMinimum(ctx context.Context, info fwk.PodInfo, probes []fwk.NodeInfo) {
	for _, node := range probes {
		c.RunPreFilterExtensionAddPod(ctx, c.state, c.pod, info, node)
		c.RunPreFilterExtensionRemovePod(ctx, c.state, c.pod, info, node)
	}
}

func (v *verification) place(info fwk.PodInfo, node int) {
	v.nodeInfos[node].AddPodInfo(info)
	v.related.add(info.GetPod(), node)
	if v.claims != nil {
		v.countClaims(info.GetPod())
	}
}

func (v *verification) podInfo(pod *corev1.Pod) fwk.PodInfo {
	if v.podInfos[pod] == nil {
		v.podInfos[pod], _ = framework.NewPodInfo(pod) // It is usable despite a broken term, which PreFilter reports.
	}
	return v.podInfos[pod]
}

func (v *verification) nodeInfo(ctx context.Context, n int) *framework.NodeInfo {
	if v.nodeInfos[n] == nil {
		v.nodeInfos[n] = framework.NewNodeInfo()
		v.nodeInfos[n].SetNode(v.devices.Node(ctx, n))
		for i, pod := range v.nodes[n].Pods {
			// The scheduler's own record has the pod's requests summed already.
			info, recorded := v.nodes[n].PodInfo(i).(fwk.PodInfo)
			if !recorded {
				info = v.podInfo(pod)
				v.snapshot.addFreshClaims(pod)
			}
			v.nodeInfos[n].AddPodInfo(info)
		}
	}
	return v.nodeInfos[n]
}

func (v *verification) claimInUse(key string) bool {
	if v.claims == nil {
		v.claims = map[string]int{}
		for n, node := range v.nodes {
			if v.nodeInfos[n] == nil {
				for _, pod := range node.Pods {
					v.countClaims(pod)
				}
				continue
			}
			for _, info := range v.nodeInfos[n].Pods {
				v.countClaims(info.GetPod())
			}
		}
	}
	return v.claims[key] > 0
}

func (v *verification) countClaims(pod *corev1.Pod) {
	for key := range framework.PodPVCKeys(pod) {
		v.claims[key]++
	}
}
