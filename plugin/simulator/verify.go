package simulator

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// verification replays a plan. A PreFilter for each pod over the whole cluster would take an hour
// on a large plan, so each run of equal pods shares one, over only the pods that concern it.
// Every single pod still passes Filter against its full node.
type verification struct {
	*Filters
	nodes []cluster.Node
	// full has a NodeInfo for each node that a pod was moved to.
	full      []*framework.NodeInfo
	podInfos  map[*corev1.Pod]fwk.PodInfo
	twins     map[int]*corev1.Node
	relations *relations
	// claims counts the users of each volume claim, once anyone asks.
	claims map[string]int
}

// Verify makes the moves in order on a copy of the nodes, and returns those that a filter refused.
func (f *Filters) Verify(ctx context.Context, nodes []cluster.Node, moves []planner.Assignment) ([]planner.Refusal, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	defer f.world.reset()
	v := &verification{Filters: f, nodes: nodes, full: make([]*framework.NodeInfo, len(nodes)),
		podInfos: map[*corev1.Pod]fwk.PodInfo{}, twins: map[int]*corev1.Node{}}
	v.relations = newRelations(nodes, moves, func(pod *corev1.Pod) *corev1.Pod { return f.profileOf(pod).constrained(pod) })
	f.world.targets = map[string]*cluster.Node{}
	for _, move := range moves {
		f.world.targets[nodes[move.Node].Node.Name] = &nodes[move.Node]
	}
	f.world.claimInUse = v.claimInUse

	var refusals []planner.Refusal
	for start, end := 0, 0; start < len(moves); start = end {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		for end < len(moves) && moves[end].Pod == moves[start].Pod {
			end++
		}
		for _, r := range v.run(ctx, moves[start:end]) {
			r.Assignment += start
			refusals = append(refusals, r)
		}
	}
	return refusals, nil
}

// run makes moves of one pod.
func (v *verification) run(ctx context.Context, moves []planner.Assignment) []planner.Refusal {
	pod := moves[0].Pod
	info := v.podInfo(pod)
	var refusals []planner.Refusal
	var c *cycle
	var probes []fwk.NodeInfo
	fresh := false
	prepare := func() {
		v.world.nodes, probes = v.project(pod, moves)
		c, fresh = v.startCycle(ctx, pod), true
	}
	// A pod with a claim of its own may exclude its like, which only a new PreFilter notices.
	hasClaims := slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil })
	prepare()
	for n, move := range moves {
		node := v.nodeInfo(move.Node)
		for left := move.Count; left > 0; left-- {
			if !fresh {
				c.refreshMinimum(ctx, info, probes)
			}
			objection := c.objection(ctx, node)
			if objection != "" && !fresh {
				prepare()
				objection = c.objection(ctx, node)
			}
			if objection != "" {
				refusals = append(refusals, planner.Refusal{Assignment: n, Count: left, Reason: objection})
				break
			}
			v.place(info, move.Node)
			if hasClaims && (left > 1 || n+1 < len(moves)) {
				hasClaims = false
				prepare()
				continue
			}
			c.RunPreFilterExtensionAddPod(ctx, c.state, pod, info, node)
			fresh = false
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
	v.full[node].AddPodInfo(info)
	v.relations.add(info.GetPod(), node)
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

func (v *verification) nodeInfo(n int) *framework.NodeInfo {
	if v.full[n] == nil {
		v.full[n] = framework.NewNodeInfo()
		v.full[n].SetNode(v.nodes[n].Node)
		for i, pod := range v.nodes[n].Pods {
			// The scheduler's own record has the pod's requests summed already.
			info, recorded := v.nodes[n].PodInfo(i).(fwk.PodInfo)
			if !recorded {
				info = v.podInfo(pod)
				v.world.addFreshClaims(pod)
			}
			v.full[n].AddPodInfo(info)
		}
	}
	return v.full[n]
}

func (v *verification) claimInUse(key string) bool {
	if v.claims == nil {
		v.claims = map[string]int{}
		for n, node := range v.nodes {
			if v.full[n] == nil {
				for _, pod := range node.Pods {
					v.countClaims(pod)
				}
				continue
			}
			for _, info := range v.full[n].Pods {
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
