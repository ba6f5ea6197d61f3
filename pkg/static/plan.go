package static

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/snapshot"
)

// maxNodesPerPlan bounds the nodes of one plan, whatever a pool's replicas say.
const maxNodesPerPlan = 10000

// Plan returns up to count nodes for a static pool, each the cheapest that holds its DaemonSets and
// one pod more. If they are fewer, the error says why. The input's groups, pools and nodes are not read.
func Plan(ctx context.Context, in planner.Input, pool planner.Pool, count int) ([]planner.Node, error) {
	if count <= 0 {
		return nil, nil
	}
	in.Groups, in.Cluster.Nodes = []nodeless.Group{dummyPods(min(count, maxNodesPerPlan))}, nil
	plan, err := solveWithin(ctx, in, pool, nil)
	if err != nil {
		return nil, err
	}
	for i := range plan.Nodes {
		node := &plan.Nodes[i]
		// Take the dummy pod off again.
		node.Pods = nil
		node.Requests[corev1.ResourcePods] = *resource.NewQuantity(max(node.Requests.Pods().Value()-1, 0), resource.DecimalSI)
	}
	switch {
	case len(plan.Unplaced) > 0 && len(plan.Unplaced[0].Pools) > 0:
		err = errors.New(plan.Unplaced[0].Pools[0].Reason)
	case len(plan.Unplaced) > 0:
		err = errors.New(plan.Unplaced[0].Reason)
	case count > maxNodesPerPlan:
		err = fmt.Errorf("no more than %d nodes are planned at once", maxNodesPerPlan)
	}
	return plan.Nodes, err
}

// dummyPods returns pods that request nothing and must each have a node of their own, so that the planner buys count nodes.
func dummyPods(count int) nodeless.Group {
	own := map[string]string{"karpenter-scheduler/static": "true"}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "0", Labels: own},
		Spec: corev1.PodSpec{
			Containers:  []corev1.Container{{}},
			Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			Affinity: &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
				{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: own}},
			}}},
		},
	}
	names := make([]string, count)
	for i := range names {
		names[i] = strconv.Itoa(i)
	}
	return nodeless.Group{Key: nodeless.KeyOf(pod), Pod: pod, Names: names}
}

// solveWithin plans as though the pool were the only one, and grew for pods up to these limits.
func solveWithin(ctx context.Context, in planner.Input, pool planner.Pool, limits corev1.ResourceList) (*planner.Plan, error) {
	original, growing := pool.NodePool, *pool.NodePool
	growing.Spec.Replicas, growing.Spec.Limits = nil, limits
	pool.NodePool, pool.Used = &growing, nil
	in.Pools = []planner.Pool{pool}
	plan, err := planner.Solve(ctx, in)
	if err != nil {
		return nil, err
	}
	for i := range plan.Nodes {
		plan.Nodes[i].Pool = original
	}
	return plan, nil
}

// ErrNoReplacement is in the error of Replace if the pool has no offering to launch.
var ErrNoReplacement = errors.New("can launch no replacement")

// Replace plans for the pods of a static pool's node, which are the input's groups. The plan has
// exactly one node of the pool, the cheapest that holds them; those that it cannot hold go where any pod would.
func Replace(ctx context.Context, in planner.Input, pool planner.Pool) (*planner.Plan, error) {
	s := snapshot.New(in)
	closed := s.Fork()
	closed.CloseAll()
	plan, err := solveWithin(ctx, closed.Input, pool, corev1.ResourceList{karpv1.ResourceNodes: *resource.NewQuantity(1, resource.DecimalSI)})
	if err != nil {
		return nil, err
	}
	if len(plan.Nodes) == 0 {
		if plan.Nodes, err = Plan(ctx, in, pool, 1); err != nil {
			return nil, fmt.Errorf("static NodePool %s %w: %w", pool.NodePool.Name, ErrNoReplacement, err)
		}
	}
	if len(plan.Unplaced) == 0 {
		return plan, nil
	}

	// The new node is there only so that its pods count for the others' affinities and spread.
	replacement := s.Node(s.Apply(plan, "Replacement")[0])
	replacement.Closed, replacement.AwaitsDaemons = true, false
	s.Groups = nil
	for _, left := range plan.Unplaced {
		s.Groups = append(s.Groups, nodeless.Group{Key: left.Group.Key, Pod: left.Group.Pod, Names: left.Names})
	}
	remaining, err := planner.Solve(ctx, s.Input)
	if err != nil {
		return nil, err
	}
	remaining.Nodes = append(plan.Nodes, remaining.Nodes...)
	return remaining, nil
}
